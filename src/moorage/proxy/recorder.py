"""The process that keeps exchanges. Apart from the proxy, neither its work nor its faults can touch a request.

It reads a line with the store, and then exchanges, each after its length. For each it prints a line: the session's id,
or why it was lost. It ends when its input does, and all of that is dealt with.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue

import msgspec

from moorage import store
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.indexes import projects
from moorage.proxy import exchange_parser
from moorage.proxy.exchange import Exchange, Outcome
from moorage.query import lost_calls
from moorage.store import machines, recorded_calls, sessions
from moorage.store.database import Database


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    target = os.fsdecode(bytes.fromhex(sys.stdin.buffer.readline().decode()))
    waiting: SimpleQueue[bytes | None] = SimpleQueue()
    threading.Thread(target=_take_in, args=(waiting,), daemon=True).start()
    database: Database | None = None
    while (data := waiting.get()) is not None:
        try:
            call = exchange_parser.read(msgspec.msgpack.decode(data, type=Exchange))
            database = database or store.connect(target)
            outcome = Outcome(_keep(database, call), call.dialect is not None)
        except Exception as error:
            cause = error.message if isinstance(error, MoorageError) else f"a fault in Moorage ({type(error).__name__})"
            lost_calls.add(cause := one_line(cause, 300))
            outcome = Outcome(lost=cause)
        with suppress(OSError):  # the proxy may have ended meanwhile
            os.write(1, msgspec.json.encode(outcome) + b"\n")
    if database:
        database.close()


def _keep(database: Database, call: recorded_calls.Call) -> str | None:
    """Return the id of the call's session."""
    machine = machines.register(database)
    with database.write() as transaction:
        session_id = recorded_calls.add(transaction, machine, call)
        if session_id and call.checkout:
            projects.settle(transaction, [row.key for row in sessions.by_id(transaction, session_id)])
    return session_id


def _take_in(waiting: "SimpleQueue[bytes | None]") -> None:
    """At once, so that the proxy can end while the store is still locked."""
    while length := int.from_bytes(sys.stdin.buffer.read(8)):
        waiting.put(sys.stdin.buffer.read(length))
    waiting.put(None)


if __name__ == "__main__":
    main()
