"""The server's first answers come before the `mcp` package is loaded, and must be the ones that it would give."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from moorage.mcp.handshake import TOOLS_FILE
from moorage.mcp.server import build
from moorage.platform import config
from tests.support.home import COMMAND, ROOT, write
from tests.support.transcripts import claude, prompt, uuid

LISTS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
PACKAGE_ALONE = """
from moorage.mcp.server import build
from moorage.platform import config
from pathlib import Path
build(None, config.load_from(Path.home(), Path.home()), None, 2000, catches_up=False).run("stdio")
"""


class Client:
    def __init__(self, process, version):
        self.process, self.version, self.sent = process, version, 0
        self.is_stateless = version in MODERN_PROTOCOL_VERSIONS

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, method, **parameters):
        if self.is_stateless:
            meta = {"protocolVersion": self.version, "clientCapabilities": {}}
            parameters["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}
        self.sent += 1
        self.send(id=self.sent, method=method, params=parameters)
        answer = json.loads(self.process.stdout.readline())
        assert answer["id"] == self.sent
        return answer

    def open(self):
        if self.is_stateless:
            return self.ask("server/discover")
        me = {"name": "test", "version": "1"}
        answer = self.ask("initialize", protocolVersion=self.version, capabilities={}, clientInfo=me)
        self.send(method="notifications/initialized")
        return answer


@contextmanager
def connected(version, command=(*COMMAND, "mcp"), **options):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as process:
        yield Client(process, version)


def test_the_saved_list_of_tools_is_current():
    server = build(None, config.load_from(ROOT, ROOT), None, 1, catches_up=False)
    tools = [
        tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in asyncio.run(server.list_tools())
    ]
    if os.environ.get("ADD_TO_SNAPSHOTS"):
        TOOLS_FILE.write_text(json.dumps(tools, indent=2) + "\n", "utf-8")
    assert json.loads(TOOLS_FILE.read_bytes()) == tools, "Run this test with ADD_TO_SNAPSHOTS=1."


@pytest.mark.parametrize("version", [*HANDSHAKE_PROTOCOL_VERSIONS, *MODERN_PROTOCOL_VERSIONS, "2031-01-01"])
def test_the_opening_answers_are_the_packages_and_a_call_can_follow(home, version):
    claude(home.claude, 1, [prompt(1, "Quince jam " * 2000)])
    home.sync()
    with connected(version) as ours, connected(version, [sys.executable, "-c", PACKAGE_ALONE]) as theirs:
        opened, expected = ours.open(), theirs.open()
        if ours.is_stateless:  # there the package offers to announce changes, but our lists never change
            offered = expected["result"]["capabilities"]
            expected["result"]["capabilities"] = {name: dict.fromkeys(each, False) for name, each in offered.items()}
        assert opened == expected
        for method in (*LISTS, "ping", "no/such/method", "tools/list"):
            assert ours.ask(method) == theirs.ask(method)
        answer = ours.ask("tools/call", name="read", arguments={"session": uuid(1), "max_tokens": 10_000})
        assert answer["result"]["content"][0]["text"].count("Quince jam") == 2000


@pytest.mark.parametrize("version", [HANDSHAKE_PROTOCOL_VERSIONS[-1], *MODERN_PROTOCOL_VERSIONS])
def test_the_tools_are_listed_before_the_package_or_the_store_is_loaded(home, version):
    claude(home.claude, 1, [prompt(1, "Quince jam")])
    log = home.path / "imports"
    with (
        log.open("wb") as errors,
        connected(version, stderr=errors, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}) as client,
    ):
        client.open()
        assert client.ask("tools/list")["result"]["tools"]
    imported = {line.rpartition("|")[2].strip() for line in log.read_text("utf-8").splitlines()}
    assert "moorage.mcp.handshake" in imported
    assert imported & {"mcp", "mcp_types", "pydantic", "anyio"} == set()
    assert not home.store.exists()
    assert client.process.returncode == 0


def test_a_store_that_cannot_be_opened_is_reported_to_the_client(home):
    write(home.store, b"not a database" * 100)
    with connected(HANDSHAKE_PROTOCOL_VERSIONS[-1], stderr=subprocess.DEVNULL) as client:
        client.open()
        assert str(home.store) in client.ask("tools/call", name="list_sessions", arguments={})["error"]["message"]


def test_a_named_store_that_is_missing_stops_the_server_at_once(home):
    assert "missing.db" in home.run("mcp", "--store", home.path / "missing.db", status=1).err
