"""Waiting for another connection's lock."""

import time

_BUSY_SECONDS = 60


class BusyHandler:
    """A busy handler with a time limit. SQLite's own pauses grow to 100 ms, which starves a writer among busy ones."""

    def __init__(self, seconds: float = _BUSY_SECONDS) -> None:
        self.limits = [seconds]  # the last one applies, even to a wait that has begun
        self.may_wait = True
        self._began = 0.0

    def __call__(self, attempts: int) -> bool:
        if not self.may_wait:
            return False
        if attempts == 0:
            self._began = time.monotonic()
        time.sleep(min(0.0002 * (attempts + 1), 0.003))
        return time.monotonic() - self._began < self.limits[-1]
