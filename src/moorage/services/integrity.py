"""Checking, without writing, that a store's data is intact and that everything derived from it agrees with it."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct

from moorage.core.errors import Damaged
from moorage.core.text import count
from moorage.indexes import words
from moorage.ingest.parse import cursor_of
from moorage.ingest.reparse import read
from moorage.services import damaged_blocks
from moorage.services.findings import REPAIR, Finding, about_sessions
from moorage.store import blob_references, checks, members, parser_versions, reparse, sessions, sources
from moorage.store.database import Database, Transaction
from moorage.store.session_batches import ProgressCallback, batches
from moorage.store.sessions import SessionRow

LOST_BLOCK_FIX = (
    "If you still have the file, `moorage sync` it and run `moorage doctor --repair` again."
    " If not, `moorage repair SESSION` copies the rest."
)

# The singular and plural wording of each kind of problem that is counted per session.
_PROBLEM_WORDING = {
    "blocks": ("block is damaged", "blocks are damaged"),
    "lost": ("block is lost", "blocks are lost"),
    "payloads": ("payload is damaged", "payloads are damaged"),
    "entries": ("kept line is no entry", "kept lines are no entries"),
    "ledger": ("reply is not billed as its line says", "replies are not billed as their lines say"),
    "index": ("entry cannot be found by a search", "entries cannot be found by a search"),
}


class Report(Struct):
    problems: list[Finding] = []
    warnings: list[Finding] = []


def check(database: Database, on_progress: ProgressCallback, *, checks_derived: bool = True) -> Report:
    """Check a store. Without `checks_derived`, check only the data that cannot be derived again."""
    try:
        with database.read() as transaction:
            members.refuse(transaction, "check the whole store")
        if faults := database.faults():
            return Report([Finding("integrity", f"the store's file is damaged: {faults[0]}", REPAIR)])
        tallies = _check_each(database, on_progress, None, checks_derived)
        with database.read() as transaction:
            tallies["payloads"].update(row.session for row in blob_references.damaged(transaction))
            report = _report(transaction, tallies)
            if checks_derived:
                report.problems += _across_sessions(transaction)
            return report
    except Damaged as error:
        return Report([Finding("integrity", error.message, REPAIR)])


def check_sessions(database: Database, keys: set[int], on_progress: ProgressCallback) -> Report:
    """Check some sessions' own data, but not the file's structure or what sessions share."""
    tallies = _check_each(database, on_progress, keys, checks_derived=True)
    with database.read() as transaction:
        tallies["payloads"].update(row.session for row in blob_references.damaged_in(transaction, sorted(keys)))
        return _report(transaction, tallies)


def _check_each(
    database: Database, on_progress: ProgressCallback, only: set[int] | None, checks_derived: bool
) -> dict[str, Counter[int]]:
    """Count each kind of problem in each session."""
    tallies = {name: Counter[int]() for name in _PROBLEM_WORDING}
    for keys in batches(database, on_progress, lambda key, agent: only is None or key in only):
        with database.read() as transaction:
            rows = list(sessions.by_keys(transaction, keys).values())
            for session in rows:
                _check_session(transaction, session, tallies, checks_derived)
            if checks_derived:
                tallies["index"] += words.count_unindexed(database, transaction, rows)
    return tallies


def _check_session(
    transaction: Transaction, session: SessionRow, tallies: dict[str, Counter[int]], checks_derived: bool
) -> None:
    for generation, number in damaged_blocks.find(transaction, session.key):
        tallies["lost" if damaged_blocks.is_lost(transaction, generation, number) else "blocks"][session.key] += 1
    if not checks_derived or not parser_versions.is_current(transaction, session.agent):
        return
    parsed = read(transaction, session)
    if parsed and parsed.is_whole and not parsed.is_partial:
        tallies["entries"][session.key] += reparse.missing(transaction, session, parsed)
        replies = reparse.replies(transaction, session, parsed)
        is_shared = checks.may_have_extra_replies(transaction, session.key)
        tallies["ledger"][session.key] += checks.count_misbilled_replies(
            transaction, session.key, replies, exactly=not is_shared
        )
        for generation in chain.from_iterable(sources.of_session(transaction, session.key).values()):
            cursor_of(generation)  # raises if it is damaged


def _report(transaction: Transaction, tallies: dict[str, Counter[int]]) -> Report:
    report = Report()
    for name, (one, several) in _PROBLEM_WORDING.items():
        if tally := +tallies[name]:
            what = count(tally.total(), one, several) + ", in {}"
            if name == "lost":
                report.warnings.append(about_sessions(transaction, "blocks", what, tally, LOST_BLOCK_FIX))
            else:
                report.problems.append(about_sessions(transaction, name, what, tally))
    return report


def _across_sessions(transaction: Transaction) -> Iterator[Finding]:
    for table, number in checks.orphans(transaction).items():
        yield Finding("integrity", f"the table {table} has {count(number, 'row')} with no owner", REPAIR)
    if stray := len(transaction.orphaned_index_keys()):
        yield Finding("index", f"the index has words of {count(stray, 'entry', 'entries')} not in the store", REPAIR)
    if keys := checks.miscounted(transaction):
        yield about_sessions(transaction, "totals", "the count of entries is wrong for {}", keys)
    if keys := checks.misbilled(transaction):
        yield about_sessions(transaction, "ledger", "a reply of {} is billed twice, or not at all", keys)
    if not blob_references.counts_are_right(transaction):
        yield Finding("payloads", "the count of what holds each large payload is wrong", REPAIR)
