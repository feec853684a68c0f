"""A POSIX shell on another machine, over the user's own ssh."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Self

from moorage.core.errors import MoorageError
from moorage.core.text import one_line

_OPTIONS = ("ConnectTimeout=10", "ServerAliveInterval=15", "ClearAllForwardings=yes", "RemoteCommand=none")


class Unreachable(MoorageError):
    """The message is the reason."""


class Shell:
    """Scripts can be sent ahead of the answers, which come in order."""

    def __init__(self, ssh: Sequence[str], host: str, *, may_ask: bool) -> None:
        options = [f"-o{each}" for each in (*_OPTIONS, *["BatchMode=yes"] * (not may_ask))]
        self._command = [*ssh, "-T", *options, "--", host, "sh"]
        self._end = os.urandom(16).hex().encode()  # of each answer; no file can know it
        self._pending, self._unanswered = b"", 0
        self.was_cut = False

    def __enter__(self) -> Self:
        self._errors = tempfile.TemporaryFile()
        try:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, bufsize=0
            )
        except (OSError, ValueError) as error:
            self._errors.close()
            raise Unreachable(f"cannot run {self._command[0]}: {getattr(error, 'strerror', error)}") from None
        return self

    def __exit__(self, *exception: object) -> None:
        with self._errors, self._process:
            self._process.terminate()

    def hang_up(self) -> None:
        """From any thread."""
        self.was_cut = True
        self._process.terminate()

    def ask(self, script: str) -> bytes:
        self.send(script)
        return b"".join(self.answer())

    def send(self, script: str) -> None:
        assert self._process.stdin
        self._unanswered += 1
        data = b"{\n" + os.fsencode(script) + b"\n} </dev/null 2>/dev/null; printf %s " + self._end + b"\n"
        with suppress(BrokenPipeError):  # the answer will say why
            while data:
                data = data[self._process.stdin.write(data) :]

    def answer(self) -> Iterator[bytes]:
        assert self._process.stdout
        while (at := self._pending.find(self._end)) < 0:
            ready, self._pending = self._pending[: -len(self._end)], self._pending[-len(self._end) :]
            yield ready
            if not (data := self._process.stdout.read(2**20)):
                raise Unreachable(self._last_words())
            self._pending += data
        ready, self._pending = self._pending[:at], self._pending[at + len(self._end) :]
        self._unanswered -= 1
        yield ready

    def skip_answers(self) -> None:
        while self._unanswered:
            for _ in self.answer():
                pass

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._errors.seek(0)
        lines = self._errors.read(2**16).decode(errors="replace").strip().splitlines()
        return one_line(lines[-1], 300) if lines else "the connection ended early"
