"""The proxy's client for the recorder process. Submitting never blocks, and exchanges that are lost are counted."""

import os
import subprocess
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

import msgspec

from moorage.platform import programs
from moorage.proxy.exchange import Exchange, Outcome
from moorage.query import lost_calls

BACKLOG_BYTES = 512 * 2**20


class Recorder:
    """Sends exchanges to a recorder process, restarts it if it dies, and counts the outcomes."""

    def __init__(self, store: str | None, on_loss: Callable[[str], object] = lambda cause: None) -> None:
        self.recorded: Counter[str] = Counter()  # calls, by session
        self.other_requests = 0  # requests that were not calls to a model
        self.lost: Counter[str] = Counter()  # by cause
        self._store = store
        self._on_loss = on_loss
        self._queue: SimpleQueue[Exchange | str | None] = SimpleQueue()  # a string is the cause of a loss
        self._condition = threading.Condition()
        self._waiting = 0  # exchanges that have no outcome yet
        self._backlog = 0  # their size in bytes
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._sender.start()

    def submit(self, exchange: Exchange) -> None:
        if self._store is None:
            return
        with self._condition:
            size = exchange.size
            fits = self._backlog + size <= BACKLOG_BYTES
            self._waiting += 1
            if fits:
                self._backlog += size
        self._queue.put(exchange if fits else f"over {BACKLOG_BYTES >> 20} MiB were waiting for the store")

    def close(self, seconds: float) -> int:
        """Wait up to `seconds`, and return how many exchanges are still pending. The recorder finishes those alone."""
        self._queue.put(None)
        self._sender.join()
        with self._condition:
            self._condition.wait_for(lambda: not self._waiting, seconds)
            return self._waiting

    def _send_all(self) -> None:
        if self._store is None:
            return
        child: _RecorderProcess | None = _RecorderProcess.start(self._store, self._report)
        while (exchange := self._queue.get()) is not None:
            if isinstance(exchange, str):
                self._report(0, None, exchange)
                continue
            if child is None or child.has_ended:
                child = _RecorderProcess.start(self._store, self._report)
            if not (child and child.send(exchange)):
                self._report(exchange.size, None, "the recorder could not be started")
        if child:
            child.finish()

    def _report(self, size: int, outcome: Outcome | None, cause: str = "") -> None:
        """Count the outcome of one exchange. An `outcome` of None means that it was lost here, because of `cause`."""
        if outcome is None:
            lost_calls.add(cause)
            outcome = Outcome(lost=cause)
        if outcome.lost:
            self._on_loss(outcome.lost)
        with self._condition:
            if outcome.lost:
                self.lost[outcome.lost] += 1
            elif outcome.is_call:
                self.recorded[outcome.session_id or ""] += 1
            else:
                self.other_requests += 1
            self._waiting -= 1
            self._backlog -= size
            self._condition.notify_all()


_ReportOutcome = Callable[[int, Outcome | None, str], None]


class _RecorderProcess:
    def __init__(self, process: "subprocess.Popen[bytes]", report: _ReportOutcome) -> None:
        assert process.stdin
        assert process.stdout
        self.has_ended = False
        self._process = process
        self._input = process.stdin
        self._report = report
        self._sizes: deque[int] = deque()  # the sizes of the exchanges that it has not answered yet
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, args=(process.stdout,), daemon=True).start()

    @classmethod
    def start(cls, store: str, report: _ReportOutcome) -> "_RecorderProcess | None":
        command = [sys.executable, "-P", "-m", "moorage.proxy.recorder"]
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, **programs.detached()
            )
        except OSError:
            return None
        child = cls(process, report)
        child._write(os.fsencode(store).hex().encode() + b"\n")  # not an argument, since it may hold a password
        return child

    def send(self, exchange: Exchange) -> bool:
        with self._lock:
            if self.has_ended:
                return False
            self._sizes.append(exchange.size)
        data = msgspec.msgpack.encode(exchange)
        self._write(len(data).to_bytes(8), data)
        return True

    def finish(self) -> None:
        with suppress(OSError):
            self._input.close()

    def _write(self, *pieces: bytes) -> None:
        with suppress(OSError, ValueError):  # it has died, which `_listen` deals with
            self._input.writelines(pieces)
            self._input.flush()

    def _listen(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                self._report(self._sizes.popleft(), msgspec.json.decode(line, type=Outcome), "")
        with self._lock:
            self.has_ended = True
        while self._sizes:
            self._report(self._sizes.popleft(), None, "the recorder was killed")
        self.finish()
        self._process.wait()
