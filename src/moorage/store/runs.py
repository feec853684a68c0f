"""The records of runs, and what the sweep remembers between its rounds."""

import os
from collections.abc import Mapping
from typing import Any

from moorage.store.database import Database, Transaction

COLUMNS = (
    *("id", "num", "name", "state", "machine", "agent", "session_id", "task"),
    *("created_at", "active_at", "stopped_at", "terminal_at", "version", "details"),
)
_SELECT = f"SELECT {', '.join(COLUMNS)} FROM runs"

Fields = dict[str, Any]


def store_id(transaction: Transaction) -> str | None:
    identity: str | None = transaction.value("SELECT id FROM identity")
    return identity


def ensure_store_id(database: Database) -> str:
    with database.read() as transaction:
        if identity := store_id(transaction):
            return identity
    with database.write() as transaction:
        lock_runs(transaction)
        identity = store_id(transaction)
        if not identity:
            identity = os.urandom(8).hex()
            transaction.execute("INSERT INTO identity VALUES (?)", identity)
        return identity


def lock_runs(transaction: Transaction) -> None:
    """Block every other change to the runs until this transaction ends."""
    transaction.lock("runs")


def everything(transaction: Transaction) -> list[Fields]:
    return [dict(zip(COLUMNS, row, strict=True)) for row in transaction.rows(f"{_SELECT} ORDER BY num")]


def by_id(transaction: Transaction, run_id: str) -> Fields | None:
    rows = transaction.rows(f"{_SELECT} WHERE id = ?", run_id)
    return dict(zip(COLUMNS, rows[0], strict=True)) if rows else None


def any_recorded(transaction: Transaction) -> bool:
    return bool(transaction.value("SELECT 1 FROM runs LIMIT 1"))


def add(transaction: Transaction, fields: Fields) -> None:
    transaction.insert("runs", COLUMNS, [tuple(fields[column] for column in COLUMNS)])


def update(transaction: Transaction, fields: Fields) -> None:
    assignments = ", ".join(f"{column} = ?" for column in COLUMNS)
    transaction.execute(f"UPDATE runs SET {assignments} WHERE id = ?", *map(fields.get, COLUMNS), fields["id"])


def remove(transaction: Transaction, run_id: str, version: int) -> bool:
    """Remove a record, unless it has changed since it was read."""
    return transaction.execute("DELETE FROM runs WHERE id = ? AND version = ?", run_id, version) == 1


def suspects(transaction: Transaction, machine: str) -> dict[str, int]:
    return dict(transaction.rows("SELECT subject, since FROM suspects WHERE machine = ?", machine))


def set_suspects(transaction: Transaction, machine: str, since: Mapping[str, int]) -> None:
    transaction.execute("DELETE FROM suspects WHERE machine = ?", machine)
    transaction.insert("suspects", ("machine", "subject", "since"), [(machine, *suspect) for suspect in since.items()])
