"""A POSIX shell on another machine, over the user's own ssh."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

from moorage.core.errors import InvalidInput, MoorageError
from moorage.core.text import one_line
from moorage.platform import programs

_OPTIONS = ("ConnectTimeout=10", "ServerAliveInterval=15", "ClearAllForwardings=yes", "RemoteCommand=none")


class Unreachable(MoorageError):
    """The other machine cannot be reached or used. The message is the reason."""


def ssh_command(ssh: Sequence[str], host: str, *, may_ask: bool) -> list[str]:
    """Return the command line that reaches a host, up to the remote command. With `may_ask`, ssh can prompt."""
    if not (host.isprintable() and host.strip() and len(host) <= 255 and " " not in host) or host.startswith("-"):
        raise InvalidInput(f"{host!r:.60} is not a host", hint="Name it as you would to ssh, such as dev@build-box.")
    options = [f"-o{option}" for option in _OPTIONS]
    if not may_ask:
        options.append("-oBatchMode=yes")
    program, *arguments = map(os.path.expanduser, ssh or ["ssh"])
    return [programs.never_from_current_folder(program), *arguments, "-T", *options, "--", host]


class Shell:
    """A remote shell. Several scripts can be sent before their answers are read, and the answers come in order."""

    def __init__(self, ssh: Sequence[str], host: str, *, may_ask: bool) -> None:
        self._command = [*ssh_command(ssh, host, may_ask=may_ask), "sh"]
        # This marks the end of each answer. It is random, so no file contains it.
        self._end_marker = os.urandom(16).hex().encode()
        self._pending = b""
        self._unanswered = 0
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

    def disconnect(self) -> None:
        """Close the connection. This can be called from any thread."""
        self.was_cut = True
        self._process.terminate()

    def ask(self, script: str) -> bytes:
        self.send(script)
        return b"".join(self.answer())

    def send(self, script: str) -> None:
        self._write(b"{\n" + os.fsencode(script) + b"\n} </dev/null 2>/dev/null; printf %s " + self._end_marker + b"\n")

    @contextmanager
    def dialogue(self, command: str) -> Iterator[Callable[[str], bytes] | None]:
        """Start a program, and yield a function that asks it one line. Yield None if it does not start.

        The program gets the end marker as its last argument, and prints it after a greeting and after each answer. Each
        question starts with #, so that the shell takes it for a comment if the program has died. A lone # ends it.
        """
        is_running = True

        def exchange(line: bytes) -> bytes:
            nonlocal is_running
            if not is_running:
                return b""
            is_running = False  # until it has answered, since the connection may break meanwhile
            self._write(line + b"\n")
            answer = b"".join(self.answer())
            is_running = bool(answer)
            return answer

        marker = self._end_marker
        greeting = exchange(os.fsencode(command) + b" " + marker + b" 2>/dev/null; printf %s " + marker)
        try:
            yield (lambda question: exchange(b"#" + question.encode())) if greeting else None
        finally:
            exchange(b"#")

    def _write(self, data: bytes) -> None:
        """Send something that will be answered."""
        assert self._process.stdin
        self._unanswered += 1
        with suppress(OSError):  # the connection has ended, and the answer will say why
            while data:
                data = data[self._process.stdin.write(data) :]

    def answer(self) -> Iterator[bytes]:
        """Yield the output of the oldest unanswered script, in pieces."""
        assert self._process.stdout
        while (marker_at := self._pending.find(self._end_marker)) < 0:
            ready, self._pending = self._pending[: -len(self._end_marker)], self._pending[-len(self._end_marker) :]
            yield ready
            data = self._process.stdout.read(2**20)
            if not data:
                raise Unreachable(self._last_error())
            self._pending += data
        ready, self._pending = self._pending[:marker_at], self._pending[marker_at + len(self._end_marker) :]
        self._unanswered -= 1
        yield ready

    def skip_answers(self) -> None:
        while self._unanswered:
            for _ in self.answer():
                pass

    def _last_error(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._errors.seek(0)
        lines = self._errors.read(2**16).decode(errors="replace").strip().splitlines()
        return one_line(lines[-1], 300) if lines else "the connection ended early"
