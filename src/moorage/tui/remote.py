"""The backend that uses a server's HTTP API."""

import json
import ssl
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import IO, Any
from urllib.parse import quote

import httpx2

from moorage.core.codec import replace_surrogates
from moorage.core.errors import InvalidInput
from moorage.core.text import one_line
from moorage.tui.backend import Changes, ErrorResponse, NoAnswer, NotSent, Parameters

ANSWER_SECONDS = 30.0  # also for the stream, which has a heartbeat every 10

_CONNECT_SECONDS = 5
_ACTION_SECONDS = 600.0  # a new worktree's set-up command can be slow
_SPOOLED_BYTES = 8 * 2**20


class ServerUrl:
    """A server's URL, parsed and validated."""

    def __init__(self, text: str) -> None:
        try:
            self.url = httpx2.URL(text if "://" in text else f"http://{text}")
            self.port = self.url.port or (443 if self.url.scheme == "https" else 80)
            is_plain = (
                self.url.host and self.url.scheme in ("http", "https") and not (self.url.userinfo or self.url.query)
            )
            if not is_plain or not 0 < self.port < 2**16 or any(character.isspace() for character in text):
                raise ValueError
        except (ValueError, httpx2.InvalidURL):
            raise InvalidInput("--server is not a server's URL", hint="Write it as http://localhost:7466.") from None
        self.name = self.url.netloc.decode()

    @property
    def is_loopback(self) -> bool:
        return self.url.host in ("localhost", "127.0.0.1", "::1")


class RemoteBackend:
    def __init__(self, address: ServerUrl, token: str) -> None:
        self.name = address.name
        self._address = address
        self._token = token
        self._tls = ssl.create_default_context()

    async def request(self, method: str, path: str, parameters: Parameters) -> bytes:
        async with self._request(method, path, parameters) as response:
            return await response.aread()

    async def download(self, path: str, parameters: Parameters) -> IO[bytes]:
        file = tempfile.SpooledTemporaryFile(_SPOOLED_BYTES)  # noqa: SIM115 (the caller closes it)
        try:
            async with self._request("GET", path, parameters) as response:
                async for data in response.aiter_bytes():
                    file.write(data)
        except BaseException:
            file.close()
            raise
        file.seek(0)
        return file

    async def changes(self) -> AsyncGenerator[Changes, None]:
        async with self._request("GET", "/v1/events", {}) as response:
            yield Changes()
            unfinished = b""
            # One batch for all that has arrived. Only \n ends a line: an entry's text can hold U+2028.
            async for data in response.aiter_bytes():
                *lines, unfinished = (unfinished + data).split(b"\n")
                events = [json.loads(line.removeprefix(b"data:")) for line in lines if line.startswith(b"data:")]
                changes = Changes()
                for event in events:
                    changes.add(event.get("type", ""), event.get("sessionId"))
                if events:
                    yield changes
        raise NoAnswer("it closed the connection")

    def start_syncing(self) -> None:
        """Do nothing, because the server syncs by itself."""

    def close(self) -> None:
        """Do nothing, because each request has closed its own connection."""

    @asynccontextmanager
    async def _request(self, method: str, path: str, parameters: Parameters) -> AsyncIterator[httpx2.Response]:
        """Send one request on a connection of its own, so that a failure to connect proves that it was not sent."""
        query: dict[str, Any] = {}
        for name, value in parameters.items():
            if f"{{{name}}}" in path:
                path = path.replace(f"{{{name}}}", quote(str(value), safe="").replace(".", "%2E"))
            else:
                query[name] = replace_surrogates(value) if isinstance(value, str) else value
        sent: dict[str, Any] = {"json": query} if method == "POST" else {"params": query}
        seconds = _ACTION_SECONDS if method == "POST" else ANSWER_SECONDS
        client = httpx2.AsyncClient(
            base_url=self._address.url,
            headers={"Authorization": f"Bearer {self._token}"},
            timeout=httpx2.Timeout(seconds, connect=_CONNECT_SECONDS),
            verify=self._tls,
            trust_env=False,  # the token must not go through a proxy that the environment names
        )
        try:
            async with client, client.stream(method, path, **sent) as response:
                if response.status_code != 200:
                    raise _error_response(response.status_code, await response.aread())
                yield response
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise NotSent(_cause(error)) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            raise NoAnswer(_cause(error)) from None


def _error_response(status: int, body: bytes) -> ErrorResponse:
    if status == 401:
        return ErrorResponse(status, "the token is wrong; set MOORAGE_TOKEN to what `moorage token` prints there", body)
    message = f"the server answered with status {status}"
    with suppress(ValueError, KeyError, TypeError):
        message = str(json.loads(body)["error"])
    return ErrorResponse(status, message, body)


def _cause(error: Exception) -> str:
    return (
        "timed out" if isinstance(error, httpx2.TimeoutException) else one_line(str(error) or type(error).__name__, 200)
    )
