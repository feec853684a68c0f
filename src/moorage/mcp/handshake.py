"""Answering a client's opening requests without the `mcp` package, whose import takes a second or more.

An agent starts the server with every session, waits for its list of tools, and often never calls one. So those first
answers come from here, and the package takes over at the first message that needs it. Tests check that both give the
same answers. `tools.json` is the package's list of the tools in `server.py`; its test says how to write it again.
"""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

INSTRUCTIONS = (
    "Earlier sessions of this person's coding agents. Search for words, then read around a hit, or read a digest."
)
TOOLS_FILE = Path(__file__).with_name("tools.json")

# A client that asks for any other version of the protocol is answered by the package.
_HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS_VERSION = "2026-07-28"  # it has no `initialize`; each request states the version instead
_META = "io.modelcontextprotocol/"
_CAPABILITIES = {
    "prompts": {"listChanged": False},
    "resources": {"listChanged": False, "subscribe": False},
    "tools": {"listChanged": False},
}
_EMPTY_LISTS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_INTERNAL_ERROR = -32603

_Json = dict[str, Any]


class Handshake:
    """The start of a connection on standard input and output."""

    def __init__(self) -> None:
        self._input, self._output = sys.stdin.buffer, sys.stdout.buffer
        self._identity = {"name": "moorage", "version": version("moorage")}
        self._has_answered = False
        self._replay = b""  # `initialize` and its notification, which the package has to see too
        self._pending = b""  # the first line that was not answered here

    def answer_opening_requests(self) -> bool:
        """Answer until a message needs the package. Return False if the client has what it wanted, and has left."""
        while line := self._input.readline():
            message = _decode(line)
            if self._replay and message.get("method") == "notifications/initialized" and "id" not in message:
                self._replay += line
            elif (result := self._result(message)) is not None:
                self._send({"id": message["id"], "result": result})
                self._has_answered = True
                if message["method"] == "initialize":
                    self._replay = line
            else:
                self._pending = line
                return True
        return not self._has_answered

    def refuse(self, reason: str) -> None:
        """Tell the client why the request that it is waiting for cannot be served."""
        if (request_id := _decode(self._pending).get("id")) is not None:
            self._send({"id": request_id, "error": {"code": _INTERNAL_ERROR, "message": reason}})

    @contextmanager
    def handing_over(self) -> Iterator[None]:
        """Set the standard streams up so that the package continues the connection."""
        streams = sys.stdin, sys.stdout
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_Input(self._replay + self._pending, self._input)))
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(_Output(self._output, skips_a_line=bool(self._replay))))
        try:
            yield
        finally:
            sys.stdin, sys.stdout = streams

    def _result(self, message: _Json) -> _Json | None:
        """Return the result of a well-formed opening request, or None for any other message."""
        method, parameters = message.get("method"), message.get("params", {})
        is_request = message.get("jsonrpc") == "2.0" and type(message.get("id")) in (int, str)
        if not (is_request and isinstance(method, str) and isinstance(parameters, dict)):
            return None
        meta = parameters.get("_meta", {})
        if not isinstance(meta, dict) or parameters.get("cursor") is not None:
            return None
        if method == "initialize":
            return None if self._replay else self._initialize(parameters)
        if f"{_META}protocolVersion" in meta:
            return None if self._replay else self._stateless(method, meta)
        if not self._replay:
            return None
        return {} if method == "ping" else _list(method)

    def _initialize(self, parameters: _Json) -> _Json | None:
        client, wanted = parameters.get("clientInfo"), parameters.get("protocolVersion")
        is_named = isinstance(client, dict) and all(isinstance(client.get(key), str) for key in ("name", "version"))
        if not (is_named and wanted in _HANDSHAKE_VERSIONS and isinstance(parameters.get("capabilities"), dict)):
            return None
        return {
            "protocolVersion": wanted,
            "capabilities": _CAPABILITIES,
            "instructions": INSTRUCTIONS,
            "serverInfo": self._identity,
        }

    def _stateless(self, method: str, meta: _Json) -> _Json | None:
        is_known = meta[f"{_META}protocolVersion"] == _STATELESS_VERSION
        if not (is_known and isinstance(meta.get(f"{_META}clientCapabilities"), dict)):
            return None
        result = _list(method)
        if method == "server/discover":
            result = {
                "supportedVersions": [_STATELESS_VERSION],
                "capabilities": _CAPABILITIES,
                "instructions": INSTRUCTIONS,
            }
        common = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
        return result and result | common | {"_meta": {f"{_META}serverInfo": self._identity}}

    def _send(self, message: _Json) -> None:
        self._output.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._output.flush()


def _decode(line: bytes) -> _Json:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _list(method: str) -> _Json | None:
    if method == "tools/list":
        return {"tools": json.loads(TOOLS_FILE.read_bytes())}
    return {_EMPTY_LISTS[method]: []} if method in _EMPTY_LISTS else None


class _Input(io.RawIOBase):
    """Reads some lines that were read before, and then the rest of a stream."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._start.read(len(buffer)) or self._rest.readline(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Output(io.RawIOBase):
    """Writes to a stream. It can skip the first line, which is the package's own answer to `initialize`."""

    def __init__(self, stream: BinaryIO, *, skips_a_line: bool) -> None:
        self._stream, self._is_skipping = stream, skips_a_line

    def writable(self) -> bool:
        return True

    def write(self, buffer: Any) -> int:
        data = bytes(buffer)
        if self._is_skipping:
            _, line_end, data = data.partition(b"\n")
            self._is_skipping = not line_end
        self._stream.write(data)
        self._stream.flush()
        return len(buffer)
