"""The faults that syncs have met, remembered so that each is reported once."""

import os

from moorage.core.model import Problem
from moorage.store.database import Transaction


def unreported(transaction: Transaction, found: dict[int, Problem]) -> dict[int, Problem]:
    if not found:
        return {}
    reported = {row[0] for row in transaction.rows("SELECT key FROM problems WHERE key = ANY(?)", list(found))}
    return {key: problem for key, problem in found.items() if key not in reported}


def add(transaction: Transaction, found: dict[int, Problem]) -> list[Problem]:
    """Returns those that are new."""
    new = unreported(transaction, found)
    rows = [(key, os.fsencode(problem.path), problem.line, problem.reason) for key, problem in new.items()]
    transaction.insert("problems", ("key", "path", "line", "reason"), rows)
    return list(new.values())


def everything(transaction: Transaction) -> list[Problem]:
    rows = transaction.rows("SELECT path, line, reason FROM problems ORDER BY path, coalesce(line, 0), reason")
    return [Problem(os.fsdecode(path), line, reason) for path, line, reason in rows]
