"""Vectors in SQLite: a byte for each dimension, then a scale. They are compared in numpy.

Reading them takes longer than comparing them, so a process keeps in memory those that it has read.
"""

import threading
from collections.abc import Sequence
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from moorage.store import vectors
from moorage.store.database import Transaction
from moorage.store.sqlite.transaction import SqliteTransaction

_SCALE_BYTES = 4
_READ_AT_ONCE = 4096
_COMPARED_AT_ONCE = 256  # few enough that they stay in the processor's cache

Keys = NDArray[np.int64]


def prepare(transaction: Transaction) -> None:
    """Do nothing: SQLite needs no extension."""


def pack(vector: NDArray[np.float32]) -> object:
    scale = np.abs(vector).max() / 127
    return np.array((np.rint(vector / scale), scale), _layout(len(vector))).tobytes()


def of_session(transaction: Transaction, session: int) -> NDArray[np.float32]:
    packed = [vector for (vector,) in transaction.rows("SELECT vector FROM vectors WHERE session = ?", session)]
    if not packed:
        return np.empty((0, 0), np.float32)
    stored = np.frombuffer(b"".join(packed), _layout(len(packed[0]) - _SCALE_BYTES))
    unpacked: NDArray[np.float32] = stored["steps"] * stored["scale"][:, None]
    return unpacked


def compare(
    transaction: Transaction, vector: NDArray[np.float32], source: str, parameters: Sequence[object]
) -> tuple[Keys, Keys, NDArray[np.float32]]:
    sql = f"SELECT json_group_array(v.entry), json_group_array(v.session) FROM {source}"
    entries, sessions = map(_keys_from_json, transaction.rows(sql, *parameters)[0])
    batches = _cache.with_entries(transaction, entries, _layout(len(vector)))
    keys = np.concatenate([entries[:0], *(keys for keys, _ in batches)])
    values = np.concatenate([vector[:0], *(_dot_products(stored, vector) for _, stored in batches)])
    # Keys can be far apart, so they cannot serve as positions in an array.
    is_whole = np.isin(entries, keys, assume_unique=True)
    order = np.argsort(keys, kind="stable")
    places = order[np.searchsorted(keys, entries[is_whole], sorter=order)]
    return entries[is_whole], sessions[is_whole], values[places]


class _Cache:
    """The vectors that were read from one store. They hold until any vector of that store is deleted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._revision: tuple[str, int] | None = None
        self._batches: list[tuple[Keys, NDArray[Any]]] = []

    def with_entries(
        self, transaction: Transaction, entries: Keys, layout: np.dtype[Any]
    ) -> list[tuple[Keys, NDArray[Any]]]:
        """Return batches of keys and vectors that include these entries, unless their vectors are damaged."""
        revision = cast(SqliteTransaction, transaction).connection.filename, vectors.revision(transaction)
        with self._lock:
            if revision != self._revision:
                self._revision, self._batches = revision, []
            known = np.concatenate([entries[:0], *(keys for keys, _ in self._batches)])
            missing = np.sort(entries[~np.isin(entries, known, assume_unique=True)])
            if len(missing) and self._batches and len(self._batches[-1][0]) < _READ_AT_ONCE:
                missing = np.concatenate([self._batches.pop()[0], missing])  # or small batches would pile up
            for start in range(0, len(missing), _READ_AT_ONCE):
                self._batches.append(_read(transaction, missing[start : start + _READ_AT_ONCE], layout))
            return list(self._batches)


_cache = _Cache()


def _read(transaction: Transaction, entries: Keys, layout: np.dtype[Any]) -> tuple[Keys, NDArray[Any]]:
    # SQLite joins the vectors together, because a Python object for each would take most of the time.
    # The test of the length leaves out a damaged vector, which would shift all those after it.
    [(keys, packed)] = transaction.rows(
        "SELECT json_group_array(entry), CAST(group_concat(vector, '') AS BLOB) FROM vectors"
        f" WHERE entry = ANY(?) AND length(vector) = {layout.itemsize}",
        entries.tolist(),
    )
    return _keys_from_json(keys), np.frombuffer(packed or b"", layout)


def _dot_products(stored: NDArray[Any], vector: NDArray[np.float32]) -> NDArray[np.float32]:
    products, steps = np.empty(len(stored), np.float32), stored["steps"]
    for start in range(0, len(stored), _COMPARED_AT_ONCE):
        rows = slice(start, start + _COMPARED_AT_ONCE)
        # Unlike `@`, this starts no threads.
        np.einsum("ij,j->i", steps[rows].astype(np.float32), vector, out=products[rows])
    products *= stored["scale"]
    return products


def _keys_from_json(text: str) -> Keys:
    return np.array(msgspec.json.decode(text), np.int64)


def _layout(dimensions: int) -> np.dtype[Any]:
    return np.dtype([("steps", "i1", dimensions), ("scale", "<f4")])
