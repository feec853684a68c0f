"""What a sync tells its caller: how far it has got, and what it stored."""

import time

from msgspec import Struct
from msgspec.structs import astuple

from moorage.core.model import Problem
from moorage.store.database import SHORT_WAIT_SECONDS, JobTaken


class Report(Struct):
    """What one sync added."""

    files: int = 0
    sessions: int = 0
    entries: int = 0
    problems: list[Problem] = []
    skipped: list[str] = []  # JSON lines files of some other program
    received: int = 0  # bytes from other machines

    def __add__(self, other: "Report") -> "Report":
        return Report(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))


class Progress:
    """Told how a sync is going. This one tells nobody."""

    def waiting(self) -> None:
        """Another sync has the store. This is called every moment until that is done, and can raise to give up."""

    def reading(self, done: int, total: int) -> None:
        """`done` of `total` bytes have been read."""

    def rereading(self, done: int, total: int) -> None:
        """Newer parsers have read `done` of the `total` sessions that older ones had."""


class Impatient(Progress):
    """Gives up with TurnTaken if another sync keeps the store for more than a moment."""

    def __init__(self, seconds: float = SHORT_WAIT_SECONDS) -> None:
        self._seconds = seconds
        self._deadline: float | None = None

    def waiting(self) -> None:
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if time.monotonic() >= self._deadline:
            raise JobTaken
