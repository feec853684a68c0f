"""Storing vectors and comparing them with a query's, on either backend. This needs numpy.

Every vector has a length of 1, so the similarity of two is their dot product.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Protocol, TypeAlias, cast

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from moorage.store.database import Row, Transaction
from moorage.store.search_index import Scope

Vector: TypeAlias = NDArray[np.float32]

_JOINED = "vectors v CROSS JOIN entries e CROSS JOIN sessions s WHERE e.key = v.entry AND s.key = e.session"


class _Backend(Protocol):
    """What sqlite/vectors.py and postgres/vectors.py each provide."""

    def prepare(self, transaction: Transaction) -> None: ...

    def pack(self, vector: Vector) -> object: ...

    def of_session(self, transaction: Transaction, session: int) -> Vector: ...

    def compare(
        self, transaction: Transaction, vector: Vector, source: str, parameters: Sequence[object]
    ) -> tuple[list[Row], Vector]:
        """Return the rows of `vectors v` in `source`, which start with entry and session, and their similarities."""


class Similarities(Struct):
    """How similar each of many entries is to one vector. The arrays have an element for each entry."""

    entries: NDArray[np.int64]
    sessions: NDArray[np.int64]
    values: Vector


def prepare(transaction: Transaction) -> None:
    """Make the store ready to hold vectors, or raise Refused if it cannot."""
    _backend(transaction).prepare(transaction)


def add(transaction: Transaction, session: int, vectors: Mapping[int, Vector]) -> None:
    """Store the vectors of some of a session's entries, which are given by key."""
    rows = [(entry, session, _backend(transaction).pack(vector)) for entry, vector in vectors.items()]
    transaction.insert("vectors", ("entry", "session", "vector"), rows, "ON CONFLICT DO NOTHING")


def of_session(transaction: Transaction, session: int) -> Vector:
    """Return a session's vectors, as the rows of a matrix."""
    return _backend(transaction).of_session(transaction, session)


def compare(transaction: Transaction, vector: Vector, scope: Scope) -> Similarities:
    """Compare a vector with those of all the entries in a scope."""
    condition, parameters = scope.condition()
    source = f"{_JOINED} AND {condition}"
    rows, values = _backend(transaction).compare(transaction, vector, source, parameters)
    entries, sessions = (np.array([row[column] for row in rows], np.int64) for column in (0, 1))
    return Similarities(entries, sessions, values)


def _backend(transaction: Transaction) -> _Backend:
    return cast(_Backend, import_module(f"moorage.store.{transaction.backend}.vectors"))
