"""Turning search by meaning on and off, and keeping its vectors up to date.

Whatever needs the extra `semantic` is imported only once the search is known to be on.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.indexes.meaning import models
from moorage.indexes.meaning.models import DEFAULT_MODEL as DEFAULT_MODEL
from moorage.platform.resources import lower_thread_priority
from moorage.store import members, vectors
from moorage.store.database import Database, JobLocked
from moorage.store.session_batches import ProgressCallback


class Status(Struct):
    on: bool
    model: str | None = None
    vectors: int = 0
    sessions: int = 0
    waiting: int = 0  # how many of the sessions still lack some of their vectors
    problem: str | None = None  # why it does not work on this machine, and what to do


def turn_on(database: Database, name: str | None, on_download: Callable[[str], None]) -> None:
    """Choose a model, and download it unless it is here. If it does not work, nothing is changed."""
    models.require_extra()
    from moorage.store import similarity

    with database.write() as transaction:
        members.refuse(transaction, "turn search by meaning on")
        similarity.prepare(transaction)
        current = vectors.model(transaction)
    chosen = models.install(name, current, on_download)
    with database.write() as transaction:
        vectors.turn_on(transaction, chosen.name, chosen.checksum)


def turn_off(database: Database) -> None:
    with database.write() as transaction:
        members.refuse(transaction, "turn search by meaning off")
        vectors.turn_off(transaction)


def status(database: Database) -> Status:
    with database.read() as transaction:
        if not (model := vectors.model(transaction)):
            return Status(on=False)
        result = Status(
            on=True,
            model=model.name,
            vectors=vectors.count(transaction),
            sessions=vectors.count_sessions(transaction),
            waiting=vectors.count_waiting(transaction),
        )
    try:
        models.load(model)
    except MoorageError as error:
        result.problem = str(error)
    return result


def catch_up(
    database: Database,
    on_progress: ProgressCallback = lambda done, total: None,
    *,
    stop: Event | None = None,
    waits: bool = False,
) -> None:
    """Build the vectors that are missing, in one thread of low priority, until they are done or `stop` is set.

    If another process is already at it, this returns at once, unless it `waits`.
    """
    with database.read() as transaction:
        model = vectors.model(transaction)
        if not model or transaction.member or (model.floor_vectors and not vectors.count_waiting(transaction)):
            return
    encoder = models.load(model)
    from moorage.indexes.meaning import builder

    stopping = stop or Event()

    def on_wait() -> None:
        if stopping.is_set() or not waits:
            raise JobLocked

    def build() -> None:
        with suppress(JobLocked), database.job_lock("embed", on_wait):
            builder.build(database, encoder, on_progress, stopping)

    # A thread cannot raise its priority again, so the work gets one of its own.
    with ThreadPoolExecutor(1, initializer=lower_thread_priority) as pool:
        try:
            pool.submit(build).result()
        except KeyboardInterrupt:
            stopping.set()
            raise
