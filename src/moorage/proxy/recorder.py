"""The process that stores exchanges. It is separate from the proxy, so that it can never slow or fail a request.

It reads one line that names the store, and then length-prefixed exchanges. For each exchange it prints one line, with
the session's id or the reason why the exchange was lost. It exits once its input has ended and been processed.
"""

import os
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue

import msgspec

from moorage import store
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.indexes import projects
from moorage.platform import signals
from moorage.proxy import exchange_parser
from moorage.proxy.exchange import Exchange, Outcome
from moorage.query import lost_calls
from moorage.store import machines, recorded_calls, sessions
from moorage.store.database import Database


def main() -> None:
    signals.ignore_requests_to_end()
    target = os.fsdecode(bytes.fromhex(sys.stdin.buffer.readline().decode()))
    pending: SimpleQueue[bytes | None] = SimpleQueue()
    threading.Thread(target=_read_input, args=(pending,), daemon=True).start()
    database: Database | None = None
    while (data := pending.get()) is not None:
        try:
            call = exchange_parser.parse(msgspec.msgpack.decode(data, type=Exchange))
            database = database or store.connect(target)
            outcome = Outcome(_store_call(database, call), call.dialect is not None)
        except Exception as error:
            cause = error.message if isinstance(error, MoorageError) else f"a fault in Moorage ({type(error).__name__})"
            cause = one_line(cause, 300)
            lost_calls.add(cause)
            outcome = Outcome(lost=cause)
        with suppress(OSError):  # the proxy may have ended meanwhile
            os.write(1, msgspec.json.encode(outcome) + b"\n")
    if database:
        database.close()


def _store_call(database: Database, call: recorded_calls.Call) -> str | None:
    """Store a call, and return the id of its session."""
    machine = machines.register(database)
    with database.write() as transaction:
        session_id = recorded_calls.add(transaction, machine, call)
        if session_id and call.checkout:
            projects.update_projects(transaction, [row.key for row in sessions.by_id(transaction, session_id)])
    return session_id


def _read_input(pending: "SimpleQueue[bytes | None]") -> None:
    """Queue exchanges as soon as they arrive, so that the proxy can exit while the store is still locked."""
    while length := int.from_bytes(sys.stdin.buffer.read(8)):
        pending.put(sys.stdin.buffer.read(length))
    pending.put(None)


if __name__ == "__main__":
    main()
