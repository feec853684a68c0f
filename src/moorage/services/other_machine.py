"""Running a Moorage command on another machine, over the user's own ssh."""

import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import msgspec
from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.ingest.ssh.shell import Unreachable, ssh_command
from moorage.platform.config import Config
from moorage.services import run_results

_CLOSING_SECONDS = 30
_NOT_FOUND = 127


class RemoteCommand(Struct):
    host: str
    process: "subprocess.Popen[bytes]"
    errors: IO[bytes]

    def failure(self) -> MoorageError:
        """Return the error for a command that has ended, or has closed its output, too early."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.errors.seek(0)
        lines = self.errors.read().decode(errors="replace").strip().splitlines()
        cause = one_line(" ".join(lines[-2:]), 400) or "the connection ended early"
        hint = f"Check that `ssh {self.host}` works, and that the same version of Moorage is installed there."
        if self.process.returncode == _NOT_FOUND:
            hint = "Install Moorage there, or set runs.remote_command to the command that starts it."
        return Unreachable(f"no answer from Moorage on {self.host}: {cause}", hint=hint)


@contextmanager
def run_there(config: Config, host: str, *arguments: str) -> Iterator[RemoteCommand]:
    """Start `moorage` with these arguments on a host, with pipes to its input and output."""
    # A login shell, because ssh by itself gives a command neither the user's PATH nor their other variables.
    script = f'PATH="$PATH:$HOME/.local/bin"; exec moorage {shlex.join(arguments)}'
    configured = config.settings.runs.remote_command
    remote = f"{configured} {shlex.join(arguments)}" if configured else shlex.join(["sh", "-lc", script])
    command = [*ssh_command(config.settings.sync.ssh, host, may_ask=True), remote]
    with tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
        except OSError as error:
            raise Unreachable(f"cannot run {command[0]}: {error.strerror}", hint="Install ssh.") from None
        try:
            yield RemoteCommand(host, process, errors)
        finally:
            # The command may have clearing up to do once its input ends.
            for stream in (process.stdin, process.stdout):
                with suppress(OSError):
                    assert stream
                    stream.close()
            try:
                process.wait(_CLOSING_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def list_runs(config: Config, host: str, *, decommissioned: bool, evidence: bool) -> list[dict[str, object]]:
    """Return what `ls --json` says on a host."""
    flags = [flag for flag, is_set in (("--all", decommissioned), ("--evidence", evidence)) if is_set]
    with run_there(config, host, "ls", "--json", *flags) as remote:
        output = remote.process.communicate()[0]
        document = output[output.rfind(b"\n{") + 1 :]  # a login shell may print other things first
        try:
            msgspec.json.decode(document, type=run_results.Runs)
        except ValueError:
            raise remote.failure() from None
    runs: list[dict[str, object]] = msgspec.json.decode(document)["runs"]
    return runs
