"""The machines that are synced over ssh, and how the last try went."""

from typing import Any

from msgspec import Struct

from moorage.core import times
from moorage.store.database import Transaction


class Host(Struct):
    name: str  # as it is passed to ssh
    reached_at: int | None
    failure: str | None  # why the last try failed; the host's stored sessions are then stale

    @property
    def machine(self) -> str:
        return self.name.removeprefix("ssh://").rpartition("@")[2]

    def as_json(self) -> dict[str, Any]:
        state = {"stale": self.failure is not None, "reachedAt": times.iso(self.reached_at), "reason": self.failure}
        return {"host": self.name, "machine": self.machine, **state}


def stale(transaction: Transaction) -> list[Host]:
    sql = "SELECT name, reached_at, failure FROM hosts WHERE failure IS NOT NULL ORDER BY name"
    return [Host(*row) for row in transaction.rows(sql)]


def everything(transaction: Transaction) -> list[Host]:
    return [Host(*row) for row in transaction.rows("SELECT name, reached_at, failure FROM hosts ORDER BY name")]


def machines(transaction: Transaction) -> list[str]:
    return [host.machine for host in everything(transaction)]


def record_attempt(transaction: Transaction, name: str, failure: str | None) -> Host:
    """Record the outcome of a try to reach a host."""
    sql = (
        "INSERT INTO hosts VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE SET failure = excluded.failure,"
        " reached_at = coalesce(excluded.reached_at, hosts.reached_at) RETURNING name, reached_at, failure"
    )
    return Host(*transaction.rows(sql, name, None if failure else times.now(), failure)[0])
