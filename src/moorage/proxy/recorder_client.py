"""The proxy's end of the recorder: handing over never waits, and what cannot be kept is counted."""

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

from moorage.proxy.exchange import Exchange, Outcome
from moorage.query import lost_calls

BACKLOG_BYTES = 512 * 2**20


class Recorder:
    def __init__(self, store: str | None, on_loss: Callable[[str], object] = lambda cause: None) -> None:
        self.recorded: Counter[str] = Counter()  # calls, by session
        self.noted = 0
        self.lost: Counter[str] = Counter()  # by cause
        self._store, self._on_loss = store, on_loss
        self._queue: SimpleQueue[Exchange | str | None] = SimpleQueue()  # a string is the cause of a loss
        self._changed = threading.Condition()
        self._waiting = self._backlog = 0
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._sender.start()

    def take(self, exchange: Exchange) -> None:
        if self._store is None:
            return
        with self._changed:
            fits = self._backlog + (size := exchange.size) <= BACKLOG_BYTES
            self._waiting, self._backlog = self._waiting + 1, self._backlog + size * fits
        self._queue.put(exchange if fits else f"over {BACKLOG_BYTES >> 20} MiB were waiting for the store")

    def close(self, seconds: float) -> int:
        """Returns how many are still waiting after so long. The recorder goes on with those alone."""
        self._queue.put(None)
        self._sender.join()
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, seconds)
            return self._waiting

    def _send_all(self) -> None:
        if self._store is None:
            return
        child: _Child | None = _Child.start(self._store, self._settle)
        while (exchange := self._queue.get()) is not None:
            if isinstance(exchange, str):
                self._settle(0, None, exchange)
                continue
            if child is None or child.has_ended:
                child = _Child.start(self._store, self._settle)
            if not (child and child.send(exchange)):
                self._settle(exchange.size, None, "the recorder could not be started")
        if child:
            child.finish()

    def _settle(self, size: int, outcome: Outcome | None, cause: str = "") -> None:
        if outcome is None:
            lost_calls.add(cause)
            outcome = Outcome(lost=cause)
        if outcome.lost:
            self._on_loss(outcome.lost)
        with self._changed:
            if outcome.lost:
                self.lost[outcome.lost] += 1
            elif outcome.is_call:
                self.recorded[outcome.session_id or ""] += 1
            else:
                self.noted += 1
            self._waiting, self._backlog = self._waiting - 1, self._backlog - size
            self._changed.notify_all()


Settle = Callable[[int, Outcome | None, str], None]


class _Child:
    def __init__(self, process: "subprocess.Popen[bytes]", settle: Settle) -> None:
        assert process.stdin
        assert process.stdout
        self.has_ended = False
        self._process, self._input, self._settle = process, process.stdin, settle
        self._sizes: deque[int] = deque()  # of those that it has not answered
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, args=(process.stdout,), daemon=True).start()

    @classmethod
    def start(cls, store: str, settle: Settle) -> "_Child | None":
        command, pipe = [sys.executable, "-P", "-m", "moorage.proxy.recorder"], subprocess.PIPE
        try:
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
            )
        except OSError:
            return None
        child = cls(process, settle)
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
                self._settle(self._sizes.popleft(), msgspec.json.decode(line, type=Outcome), "")
        with self._lock:
            self.has_ended = True
        while self._sizes:
            self._settle(self._sizes.popleft(), None, "the recorder was killed")
        self.finish()
        self._process.wait()
