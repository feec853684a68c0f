"""What a sync tells its caller: how far it has got, and what it stored."""

import time

from msgspec import Struct
from msgspec.structs import astuple

from moorage.core.model import Problem
from moorage.store.database import SHORT_WAIT_SECONDS, JobLocked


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
    """Receives a sync's progress. This base class ignores it."""

    def waiting(self) -> None:
        """Report that another sync holds the lock.

        This is called repeatedly until it is free, and can raise to give up.
        """

    def reading(self, done: int, total: int) -> None:
        """Report that `done` of `total` bytes have been read."""

    def rereading(self, done: int, total: int) -> None:
        """Report that `done` of the `total` sessions with outdated parsers have been parsed again."""


class WaitLimit(Progress):
    """Gives up with JobLocked if another sync holds the lock for longer than `seconds`."""

    def __init__(self, seconds: float = SHORT_WAIT_SECONDS) -> None:
        self._seconds = seconds
        self._deadline: float | None = None

    def waiting(self) -> None:
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if time.monotonic() >= self._deadline:
            raise JobLocked
