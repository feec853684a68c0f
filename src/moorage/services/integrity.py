"""Whether a store is as it was written, and what is derived agrees with it. This only reads."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from moorage.core.errors import Damaged
from moorage.core.text import count
from moorage.indexes import words
from moorage.ingest import reparse as parsing
from moorage.ingest.parse import cursor_of
from moorage.services import damaged_blocks
from moorage.services.findings import REPAIR, Finding, about_sessions
from moorage.store import blob_references, checks, parser_versions, reparse, sessions, sources
from moorage.store.database import Database, Transaction
from moorage.store.session_batches import ProgressCallback, batches
from moorage.store.sessions import SessionRow

IS_LOST = (
    "If you still have the file, `moorage sync` it and run `moorage doctor --repair` again."
    " If not, `moorage repair SESSION` copies the rest."
)

_OF_EACH = {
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


def check(database: Database, shown: ProgressCallback, *, deeply: bool = True) -> Report:
    """Unless `deeply`, only that all which cannot be derived is there."""
    try:
        if faults := database.faults():
            return Report([Finding("integrity", f"the store's file is damaged: {faults[0]}", REPAIR)])
        tallies = {name: Counter[int]() for name in _OF_EACH}
        for keys in batches(database, shown):
            with database.read() as transaction:
                for session in (found := list(sessions.by_keys(transaction, keys).values())):
                    _check_session(transaction, session, tallies, deeply)
                if deeply:
                    tallies["index"] += words.count_unindexed(database, transaction, found)
        with database.read() as transaction:
            return _report(transaction, tallies, deeply)
    except Damaged as error:
        return Report([Finding("integrity", error.message, REPAIR)])


def _check_session(
    transaction: Transaction, session: SessionRow, tallies: dict[str, Counter[int]], deeply: bool
) -> None:
    for kept, number in damaged_blocks.damaged(transaction, session.key):
        tallies["lost" if damaged_blocks.is_given_up(transaction, kept, number) else "blocks"][session.key] += 1
    if not deeply or not parser_versions.is_current(transaction, session.agent):
        return
    if (reading := parsing.read(transaction, session)) and reading.is_whole and not reading.is_partial:
        tallies["entries"][session.key] += reparse.missing(transaction, session, reading)
        replies = reparse.replies(transaction, session, reading)
        is_shared = checks.may_have_extra_replies(transaction, session.key)
        tallies["ledger"][session.key] += checks.count_misbilled_replies(
            transaction, session.key, replies, exactly=not is_shared
        )
        for kept in (each for slot in sources.of_session(transaction, session.key).values() for each in slot):
            cursor_of(kept)  # raises if it is damaged


def _report(transaction: Transaction, tallies: dict[str, Counter[int]], deeply: bool) -> Report:
    report = Report()
    tallies["payloads"].update(row.session for row in blob_references.damaged(transaction))
    for name, (one, several) in _OF_EACH.items():
        if tally := +tallies[name]:
            what = count(tally.total(), one, several) + ", in {}"
            if name == "lost":
                report.warnings.append(about_sessions(transaction, "blocks", what, tally, IS_LOST))
            else:
                report.problems.append(about_sessions(transaction, name, what, tally))
    report.problems += _across_sessions(transaction) if deeply else []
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
