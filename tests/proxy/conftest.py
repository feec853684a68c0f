import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.support import wire
from tests.support.api import patched

_PRINT_AND_WAIT = [
    sys.executable,
    "-ISc",
    "import os, sys; print(os.environ['ANTHROPIC_BASE_URL'], flush=True); sys.stdin.read()",
]


class Launch:
    """`moorage record` around a command that prints its base URL and waits, so that the test can be the client."""

    def __init__(self, process, upstream):
        self.process, self.upstream = process, upstream
        self.url = process.stdout.readline().strip().removesuffix("/anthropic")

    @contextmanager
    def open(self, script, body, path=wire.PATHS["anthropic"], headers=(), method="POST"):
        self.upstream.scripts += [script] if script else []
        with (
            closing(wire.send(self.url + path, body, headers, method)) as connection,
            connection.getresponse() as response,
        ):
            yield response

    def call(self, *arguments, **options):
        with self.open(*arguments, **options) as response:
            response.body = response.read()
            return response

    def finish(self):
        """Returns what `record` said."""
        said = self.process.communicate()[1]
        assert "Traceback" not in said, said
        return said


@pytest.fixture
def upstream(monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    with wire.upstream() as server:
        for name, path in (("ANTHROPIC", ""), ("OPENAI", "/v1"), ("GOOGLE_GEMINI", "")):
            monkeypatch.setenv(f"{name}_BASE_URL", server.url + path)
        yield server


@pytest.fixture
def recording(upstream):
    def start(*options, patches=None):
        command = [*patched(patches or {}), "record", *options, "--", *_PRINT_AND_WAIT]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return Launch(stack.enter_context(subprocess.Popen(command, text=True, **pipes)), upstream)

    with ExitStack() as stack:
        yield start
