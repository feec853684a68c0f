"""The faults that syncs have met, remembered so that each is reported once."""

import os

from moorage.core.model import Problem
from moorage.store.database import Transaction


def unreported(transaction: Transaction, problems: dict[int, Problem]) -> dict[int, Problem]:
    if not problems:
        return {}
    reported = {row[0] for row in transaction.rows("SELECT key FROM problems WHERE key = ANY(?)", list(problems))}
    return {key: problem for key, problem in problems.items() if key not in reported}


def add(transaction: Transaction, problems: dict[int, Problem]) -> list[Problem]:
    """Store problems, and return those that had not been reported before."""
    new = unreported(transaction, problems)
    rows = [(key, os.fsencode(problem.path), problem.line, problem.reason) for key, problem in new.items()]
    transaction.insert("problems", ("key", "path", "line", "reason"), rows)
    return list(new.values())


def everything(transaction: Transaction) -> list[Problem]:
    rows = transaction.rows("SELECT path, line, reason FROM problems ORDER BY path, coalesce(line, 0), reason")
    return [Problem(os.fsdecode(path), line, reason) for path, line, reason in rows]
