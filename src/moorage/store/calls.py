"""Queries for the calls that the proxy recorded."""

from msgspec import Struct

from moorage.store import request_bodies
from moorage.store.database import Transaction


class CallRow(Struct):
    key: int
    at: int
    method: str
    path: str
    dialect: str | None
    model: str | None
    status: int | None
    error: str | None
    stop: str | None
    first_byte_ms: int | None
    duration_ms: int
    input: int | None  # None if the provider did not say
    output: int | None
    cache_read: int | None
    cache_write: int | None
    is_aside: int


def of_session(transaction: Transaction, session: int) -> list[CallRow]:
    """Return a session's calls in the order in which they ended, which no later call changes."""
    sql = f"SELECT {', '.join(CallRow.__struct_fields__)} FROM calls WHERE session = ? ORDER BY key"
    return [CallRow(*row) for row in transaction.rows(sql, session)]


def bodies(transaction: Transaction, key: int) -> request_bodies.Bodies:
    [(session, body, link)] = transaction.rows("SELECT session, body, link FROM calls WHERE key = ?", key)
    return request_bodies.load(transaction, session, body, link) if body else request_bodies.Bodies(None, [])


class Latency(Struct, gc=False):
    first_byte_ms: int | None
    duration_ms: int


def latencies(transaction: Transaction, session: int, replies: list[int]) -> dict[int, Latency]:
    """Return the latency of each of these replies that the proxy recorded, by the reply's key."""
    sql = "SELECT billed_as, first_byte_ms, duration_ms FROM calls WHERE billed_as = ANY(?) AND session = ?"
    return {reply: Latency(first, last) for reply, first, last in transaction.rows(sql, replies, session)}
