"""Vectors in SQLite: a byte for each dimension, then a scale. They are compared in numpy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage.store.database import Row, Transaction

_SCALE_BYTES = 4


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
    vectors: NDArray[np.float32] = stored["steps"] * stored["scale"][:, None]
    return vectors


def compare(
    transaction: Transaction, vector: NDArray[np.float32], source: str, parameters: Sequence[object]
) -> tuple[list[Row], NDArray[np.float32]]:
    layout = _layout(len(vector))
    # The test of the length leaves out a damaged vector, which would shift all those after it.
    sql = f"SELECT v.entry, v.session, v.vector FROM {source} AND length(v.vector) = {layout.itemsize}"
    rows = transaction.rows(sql, *parameters)
    stored = np.frombuffer(b"".join([row[2] for row in rows]), layout)
    # Unlike `@`, this starts no threads and makes no copy of the matrix.
    return rows, np.einsum("ij,j->i", stored["steps"], vector) * stored["scale"]


def _layout(dimensions: int) -> np.dtype[Any]:
    return np.dtype([("steps", "i1", dimensions), ("scale", "<f4")])
