"""The bookkeeping of search by meaning: which model is in use, and which entries have their vectors.

None of this needs the `semantic` extra, so any installation can erase vectors. See similarity.py for their contents.
"""

import os

from msgspec import Struct
from msgspec.structs import astuple

from moorage.store.database import SHARING, Transaction, first_row, typed_rows, upsert
from moorage.store.entries import COLUMNS, EntryRow
from moorage.store.filters import IS_CONVERSATION, UPDATED
from moorage.store.sync_batch import PROSE

_MODEL_LOCK = "embedding model"
_WAITING = (
    "FROM sessions s LEFT JOIN embedded done ON done.session = s.key"
    f" WHERE {IS_CONVERSATION} AND s.last_seq > coalesce(done.seq, 0)"
)


class ModelRow(Struct, frozen=True):
    name: str  # its name on the hub, or the absolute path of its folder
    checksum: str  # of its weights, because vectors from different weights cannot be compared
    floor: int = 0  # the similarity, in millionths, below which a passage counts as unrelated to a query
    floor_vectors: int = 0  # how many vectors there were when the floor was measured
    baseline: bytes | None = None  # little-endian floats to subtract from each query's vector; see floor.py


def model(transaction: Transaction) -> ModelRow | None:
    """Return the model that makes this store's vectors, or None if search by meaning is off."""
    return first_row(
        ModelRow, transaction, "SELECT name, checksum, floor, floor_vectors, baseline FROM embedding_model"
    )


def turn_on(transaction: Transaction, name: str, checksum: str) -> None:
    """Choose the model. The vectors are deleted, unless the same weights made them."""
    transaction.lock(_MODEL_LOCK)
    if not transaction.execute("UPDATE embedding_model SET name = ? WHERE checksum = ?", name, checksum):
        turn_off(transaction)
        transaction.insert("embedding_model", ModelRow.__struct_fields__, [astuple(ModelRow(name, checksum))])
        _renew_revision(transaction)


def turn_off(transaction: Transaction) -> None:
    clear(transaction)
    transaction.execute("DELETE FROM embedding_model")


def clear(transaction: Transaction) -> None:
    """Delete every vector, so that all sessions wait to be embedded again."""
    transaction.lock(_MODEL_LOCK)
    transaction.execute("DELETE FROM vectors")
    transaction.execute("DELETE FROM embedded")
    transaction.execute("UPDATE embedding_model SET floor_vectors = 0")
    _renew_revision(transaction)


def revision(transaction: Transaction) -> int:
    """Return a random number that changes whenever vectors are deleted. While it stays, vectors are only added."""
    return int(transaction.value("SELECT revision FROM embedding_model") or 0)


def _renew_revision(transaction: Transaction) -> None:
    if transaction.backend == "sqlite":  # only its vectors are cached, and elsewhere this would make erasures queue
        transaction.execute("UPDATE embedding_model SET revision = ?", int.from_bytes(os.urandom(7)))


def set_floor(transaction: Transaction, measured: ModelRow) -> None:
    sql = "UPDATE embedding_model SET floor = ?, floor_vectors = ?, baseline = ? WHERE checksum = ?"
    transaction.execute(sql, measured.floor, measured.floor_vectors, measured.baseline, measured.checksum)


def count(transaction: Transaction) -> int:
    return int(transaction.value("SELECT count(*) FROM vectors"))


def waiting_sessions(transaction: Transaction) -> list[int]:
    """Return the sessions that have entries which were not yet considered for a vector, newest first."""
    return [key for (key,) in transaction.rows(f"SELECT s.key {_WAITING} ORDER BY {UPDATED} DESC, s.key DESC")]


def count_waiting(transaction: Transaction) -> int:
    return int(transaction.value(f"SELECT count(*) {_WAITING}"))


def count_sessions(transaction: Transaction) -> int:
    return int(transaction.value(f"SELECT count(*) FROM sessions s WHERE {IS_CONVERSATION}"))


class Progress(Struct, frozen=True):
    """How far one session has been embedded."""

    agent: str
    seq: int
    last_seq: int


def progress(transaction: Transaction, session: int) -> Progress | None:
    """Return None if the session is not waiting, or is gone."""
    sql = f"SELECT s.agent, coalesce(done.seq, 0), s.last_seq {_WAITING} AND s.key = ?"
    return first_row(Progress, transaction, sql, session)


def set_progress(transaction: Transaction, session: int, seq: int) -> None:
    upsert(transaction, "embedded", ("session", "seq"), [(session, seq)])


def prose_without_vectors(
    transaction: Transaction, session: int, after: int, through: int, limit: int, *, locks: bool = False
) -> list[EntryRow]:
    """Return the first prompts and replies between two seqs that have no vector.

    With `locks`, nobody can delete them until this transaction ends.
    """
    return typed_rows(
        EntryRow,
        transaction,
        f"SELECT {COLUMNS} FROM entries e WHERE e.session = ? AND e.seq > ? AND e.seq <= ?"
        f" AND e.role IN ('user', 'assistant') AND e.flags & {PROSE} > 0"
        " AND NOT EXISTS (SELECT 1 FROM vectors v WHERE v.entry = e.key)"
        f" ORDER BY e.seq LIMIT ?{transaction.for_update if locks else ''}",
        *(session, after, through, limit),
    )


def final_answers(transaction: Transaction, keys: list[int]) -> set[int]:
    """Return those of some replies that are followed by a prompt or by nothing, and so by no more work."""
    next_role = (
        "SELECT n.role FROM entries n WHERE n.session = e.session AND n.seq > e.seq"
        " AND n.role IN ('user', 'assistant', 'tool') ORDER BY n.seq LIMIT 1"
    )
    sql = f"SELECT e.key FROM entries e WHERE e.key = ANY(?) AND coalesce(({next_role}), 'user') = 'user'"
    return {key for (key,) in transaction.rows(sql, keys)}


def lock_for_adding(transaction: Transaction) -> None:
    """Block syncs, erasures and a change of model until this transaction ends."""
    for name in ("import", SHARING):
        transaction.lock(name, shared=True)
    transaction.lock(_MODEL_LOCK)


def delete_of_entries(transaction: Transaction, keys: list[int]) -> None:
    if transaction.execute("DELETE FROM vectors WHERE entry = ANY(?)", keys):
        _renew_revision(transaction)


def delete_of_sessions(transaction: Transaction, sessions: list[int]) -> None:
    if transaction.execute("DELETE FROM vectors WHERE session = ANY(?)", sessions):
        _renew_revision(transaction)


def reset_progress(transaction: Transaction, sessions: list[int]) -> None:
    """Have these sessions looked through again from their start. The vectors that they have are kept."""
    transaction.execute("DELETE FROM embedded WHERE session = ANY(?)", sessions)
