"""The sender's end of the connection to `moorage receive` on another machine."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TypeVar

from moorage.core.errors import MoorageError
from moorage.platform.config import Config
from moorage.services.move import messages
from moorage.services.other_machine import RemoteCommand, run_there

_Answer = TypeVar("_Answer")


class Connection:
    def __init__(self, remote: RemoteCommand) -> None:
        self._remote = remote

    def ask(self, message: messages.Message, expected: type[_Answer], archive: IO[bytes] | None = None) -> _Answer:
        """Send a message and return the answer. Raise if the receiver fails, or cannot be heard."""
        process = self._remote.process
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):  # the answer, or the lack of one, will say why
            messages.write(process.stdin, message)
            if archive:
                shutil.copyfileobj(archive, process.stdin)
                process.stdin.flush()
        answer = None
        with suppress(ValueError):
            answer = messages.read(process.stdout)
        if isinstance(answer, messages.Failure):
            raise MoorageError(f"on {self._remote.host}: {answer.message}", hint=answer.hint)
        if not isinstance(answer, expected):
            raise self._remote.failure()
        return answer


@contextmanager
def connect(config: Config, host: str) -> Iterator[Connection]:
    with run_there(config, host, "receive") as remote:
        yield Connection(remote)
