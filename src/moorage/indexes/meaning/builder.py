"""The job that gives history its vectors, newest session first.

It reads a few passages, embeds them outside any transaction, and commits them together with the session's progress. So
it can be stopped at any moment, and it never keeps a writer waiting for the model.
"""

from collections.abc import Callable
from functools import lru_cache
from threading import Event

from moorage.indexes.meaning import floor, passages
from moorage.indexes.meaning.encoder import Encoder
from moorage.store import similarity, vectors
from moorage.store.database import Database, Transaction
from moorage.store.session_batches import ProgressCallback
from moorage.store.similarity import Vector

_REMEMBERED_TEXTS = 4096  # forks and resumed sessions repeat their parent's passages


def build(database: Database, encoder: Encoder, on_progress: ProgressCallback, stop: Event) -> None:
    """Embed the sessions that are waiting. Return early if `stop` is set, or if the store's model is changed."""
    with database.read() as transaction:
        waiting = vectors.waiting_sessions(transaction)
    embed = lru_cache(_REMEMBERED_TEXTS)(encoder.passage)
    for done, session in enumerate(waiting):
        on_progress(done, len(waiting))
        has_more = True
        while has_more:
            with database.read() as transaction:
                if stop.is_set() or not _is_in_use(transaction, encoder):
                    return
                batch = passages.next_batch(transaction, session)
            has_more = batch is not None and _add(database, encoder, embed, batch) and not batch.is_last
        floor.update(database, encoder)
    floor.update(database, encoder)


def _add(database: Database, encoder: Encoder, embed: Callable[[str], Vector], batch: passages.Batch) -> bool:
    """Embed and store a batch. Return False if it had to be dropped, which leaves its session waiting."""
    embedded = {key: embed(text) for key, text in batch.texts.items()}
    with database.write() as transaction:
        vectors.lock_for_adding(transaction)
        if not _is_in_use(transaction, encoder) or passages.has_changed(transaction, batch):
            return False
        similarity.add(transaction, embedded)
        vectors.set_progress(transaction, batch.session, batch.through)
    return True


def _is_in_use(transaction: Transaction, encoder: Encoder) -> bool:
    model = vectors.model(transaction)
    return model is not None and model.checksum == encoder.checksum
