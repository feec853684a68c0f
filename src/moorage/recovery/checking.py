"""Whether a store is as it was written, and what is derived agrees with it. This only reads."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from moorage.agents import PARSERS_VERSION
from moorage.errors import Damaged
from moorage.history import indexing
from moorage.history.sync import rereading as parsing
from moorage.history.sync.rereading import Shown
from moorage.recovery import REPAIR, Finding, about_sessions
from moorage.store import blocks, rereading, sessions, sources, upkeep
from moorage.store.database import Database, Transaction
from moorage.store.sessions import SessionRow
from moorage.store.sources import Generation
from moorage.text import count

_IS_LOST = "Only a backup has it. `moorage repair` copies the rest of a transcript, and `moorage erase` ends this note."
_OF_EACH = {
    "blocks": ("block is damaged", "blocks are damaged"),
    "lost": ("block is lost", "blocks are lost"),
    "entries": ("kept line is no entry", "kept lines are no entries"),
    "ledger": ("reply is not billed as its line says", "replies are not billed as their lines say"),
    "index": ("entry cannot be found by a search", "entries cannot be found by a search"),
}


class Report(Struct):
    problems: list[Finding] = []
    warnings: list[Finding] = []


def check(database: Database, shown: Shown, *, deeply: bool = True) -> Report:
    """Unless `deeply`, only that all which cannot be derived is there."""
    try:
        if faults := database.faults():
            return Report([Finding("integrity", f"the store's file is damaged: {faults[0]}", REPAIR)])
        tallies = {name: Counter[int]() for name in _OF_EACH}
        for keys in parsing.batches(database, shown):
            with database.read() as transaction:
                _check_sessions(
                    database, transaction, list(sessions.by_keys(transaction, keys).values()), tallies, deeply
                )
        with database.read() as transaction:
            return _report(transaction, tallies, deeply)
    except Damaged as error:
        return Report([Finding("integrity", error.message, REPAIR)])


def damaged_blocks(transaction: Transaction, session: int) -> Iterator[tuple[Generation, int]]:
    for kept in (each for slot in sources.of_session(transaction, session).values() for each in slot):
        numbers: list[int] = []
        for _ in blocks.stream(transaction, kept.key, kept.size, numbers.append):
            pass
        yield from ((kept, number) for number in numbers)


def _check_sessions(
    database: Database,
    transaction: Transaction,
    found: list[SessionRow],
    tallies: dict[str, Counter[int]],
    deeply: bool,
) -> None:
    is_current = sources.parsing(transaction)[0] == PARSERS_VERSION
    for session in found:
        for kept, number in damaged_blocks(transaction, session.key):
            state = blocks.state(transaction, kept.key, number)
            tallies["lost" if state and state[2] else "blocks"][session.key] += 1
        if deeply and is_current and (reading := parsing.read(transaction, session)) and reading.is_whole:
            replies, is_shared = (
                rereading.replies(transaction, session, reading),
                upkeep.has_others_replies(transaction, session.key),
            )
            tallies["entries"][session.key] += rereading.missing(transaction, session, reading)
            tallies["ledger"][session.key] += upkeep.unbilled(transaction, session.key, replies, exactly=not is_shared)
    if deeply:
        tallies["index"] += indexing.unfindable(database, transaction, found)


def _report(transaction: Transaction, tallies: dict[str, Counter[int]], deeply: bool) -> Report:
    report = Report()
    for name, (one, several) in _OF_EACH.items():
        if tally := +tallies[name]:
            what = count(tally.total(), one, several) + ", in {}"
            if name == "lost":
                report.warnings.append(about_sessions(transaction, "blocks", what, tally, _IS_LOST))
            else:
                report.problems.append(about_sessions(transaction, name, what, tally))
    for _, is_given_up, holders in upkeep.damaged_blobs(transaction):
        if is_given_up:
            report.warnings.append(
                about_sessions(transaction, "blobs", "a large payload of {} is lost", holders, _IS_LOST)
            )
        else:
            report.problems.append(about_sessions(transaction, "blobs", "a large payload of {} is damaged", holders))
    report.problems += _across_sessions(transaction) if deeply else []
    return report


def _across_sessions(transaction: Transaction) -> Iterator[Finding]:
    for table, number in upkeep.orphans(transaction).items():
        yield Finding("integrity", f"{count(number, 'row')} of the table {table} belong to nothing", REPAIR)
    if stray := transaction.stray_words():
        yield Finding(
            "index", f"the index has the words of {count(len(stray), 'entry', 'entries')} not in the store", REPAIR
        )
    if keys := upkeep.miscounted(transaction):
        yield about_sessions(transaction, "totals", "the count of entries is wrong for {}", keys)
    if keys := upkeep.misbilled(transaction):
        yield about_sessions(transaction, "ledger", "a reply of {} is billed twice, or not at all", keys)
    if not upkeep.holders_are_right(transaction):
        yield Finding("blobs", "the count of what holds each large payload is wrong", REPAIR)
