"""Storing vectors and comparing them with a query's, on either backend. This needs numpy.

Every stored vector has a length of 1. Its similarity to a query is their dot product.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Protocol, TypeAlias, cast

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from moorage.core.model import Filters
from moorage.store.database import Transaction
from moorage.store.filters import UPDATED, where
from moorage.store.search_index import Scope

Vector: TypeAlias = NDArray[np.float32]
# The entries, their sessions and their similarities.
Compared: TypeAlias = tuple[NDArray[np.int64], NDArray[np.int64], Vector]

_COPIES = "SELECT key FROM entries WHERE copied = 1"  # an index has just these


class _Backend(Protocol):
    """What sqlite/vectors.py and postgres/vectors.py each provide."""

    def prepare(self, transaction: Transaction) -> None: ...

    def pack(self, vector: Vector) -> object: ...

    def of_session(self, transaction: Transaction, session: int) -> Vector: ...

    def compare(self, transaction: Transaction, vector: Vector, source: str, parameters: Sequence[object]) -> Compared:
        """Compare a vector with the rows of `vectors v` in `source`, which ends in a WHERE clause."""


class Similarities(Struct):
    """How similar each of many entries is to one vector. The arrays have an element for each entry."""

    entries: NDArray[np.int64]
    sessions: NDArray[np.int64]
    values: Vector


def prepare(transaction: Transaction) -> None:
    """Make the store ready to hold vectors, or raise Refused if it cannot."""
    _backend(transaction).prepare(transaction)


def add(transaction: Transaction, vectors: Mapping[int, Vector]) -> None:
    """Store the vectors of some entries, which are given by key."""
    pack = _backend(transaction).pack
    entries = transaction.rows("SELECT key, session, role, at FROM entries WHERE key = ANY(?)", list(vectors))
    rows = [(key, session, role, at, pack(vectors[key])) for key, session, role, at in entries]
    transaction.insert("vectors", ("entry", "session", "role", "at", "vector"), rows, "ON CONFLICT DO NOTHING")


def of_session(transaction: Transaction, session: int) -> Vector:
    """Return a session's vectors, as the rows of a matrix."""
    return _backend(transaction).of_session(transaction, session)


def compare(transaction: Transaction, vector: Vector, scope: Scope, left_out: Sequence[int] = ()) -> Similarities:
    """Compare a vector with those of all the entries in a scope, but for the sessions that are `left_out`."""
    condition, parameters = where(scope.filters, f"coalesce(v.at, {UPDATED})")
    if scope.roles is not None:
        condition, parameters = f"{condition} AND v.role = ANY(?)", [*parameters, scope.roles]
    source = f"vectors v CROSS JOIN sessions s WHERE s.key = v.session AND {condition}"
    if scope.filters == Filters():
        source = f"vectors v WHERE {condition}"
    entries, sessions, values = _backend(transaction).compare(transaction, vector, source, parameters)
    copies = [] if scope.filters.includes_copies else [key for (key,) in transaction.rows(_COPIES)]
    is_kept = ~(np.isin(entries, copies) | np.isin(sessions, left_out))
    return Similarities(entries[is_kept], sessions[is_kept], values[is_kept])


def _backend(transaction: Transaction) -> _Backend:
    return cast(_Backend, import_module(f"moorage.store.{transaction.backend}.vectors"))
