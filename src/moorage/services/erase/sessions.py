"""Erasing sessions: from the tables in one transaction, and then from the files."""

import os
from collections.abc import Callable, Sequence

from msgspec import UNSET, Struct

from moorage.core import times
from moorage.core.errors import NotFound, Refused, Unscrubbed
from moorage.core.model import Filters, Totals
from moorage.core.text import count, one_line, size
from moorage.ingest import base_files
from moorage.query.sessions import Summary, with_subagents
from moorage.services import active_sessions, results
from moorage.services.erase import ownership, unsynced_lines
from moorage.store import backups, erasure, machines, scrub, sessions, tags
from moorage.store.database import Database, Transaction
from moorage.store.sessions import SessionRow

_NAMED = 10


class Plan(Struct):
    """What an erasure takes, and what it leaves."""

    sessions: list[SessionRow]
    archived: int
    bytes: int
    sharers: list[SessionRow]  # kept sessions that share or need some of it
    agent_files: list[str]
    everything: bool = False
    backups: list[str] = []
    unscrubbed: Unscrubbed | None = None
    unread: str | None = None  # says which files could not be read first

    def __str__(self) -> str:
        """For a log."""
        ids = ", ".join(one_line(row.id) for row in self.sessions[:_NAMED]) + ", …" * (len(self.sessions) > _NAMED)
        return f"{self.amount}: {ids or 'none'}" + (f"; but {self.unscrubbed.message}" if self.unscrubbed else "")

    @property
    def amount(self) -> str:
        return f"{count(len(self.sessions), 'session')} ({self.archived:,} archived), {size(self.bytes)}"

    @property
    def origins(self) -> list[str]:
        """The sessions that these came from, and that are not erased with them."""
        return sorted({row.parent_id for row in self.sessions if row.parent_id} - {row.id for row in self.sessions})

    def as_result(self) -> results.Erasure:
        return results.Erasure(
            sessions=len(self.sessions),
            archived_sessions=self.archived,
            bytes=self.bytes,
            shared_with=[row.id for row in self.sharers],
            copied_from=self.origins,
            agent_files=self.agent_files,
            backups=self.backups,
            read_error=self.unread or UNSET,
            archive_error=self.unscrubbed.message if self.unscrubbed else UNSET,
        )

    def refuse_if_shared(self) -> None:
        if self.sharers:
            names = [one_line(row.id) for row in self.sharers[:_NAMED]]
            names += [count(len(self.sharers) - _NAMED, "more session")] * (len(self.sharers) > _NAMED)
            raise Refused(
                f"some of this is shared with, or needed by, {', '.join(names)}",
                hint="Nothing was erased. Erase those too, or let them keep their part with"
                " --keep-shared (in the API, keepShared=true).",
            )


def plan(
    transaction: Transaction, keys: Sequence[int] | None, since: int | None = None, *, everyone: bool = False
) -> Plan:
    """Plan for those sessions, their subagents and their rotations, or with None, for all.

    `since` is when the server started, if one asks.
    """
    is_own = ownership.rule(transaction, everyone)
    if keys is None:
        rows = list(filter(is_own, sessions.newest(transaction, Filters(), everything=True, limit=None)))
    else:
        if len(named := sessions.by_keys(transaction, list(keys))) < len(set(keys)):
            raise NotFound("that session has just been erased")
        named |= sessions.by_keys(transaction, [tie.other for tie in erasure.rotations(transaction, list(named))])
        rows = list({row.key: row for each in named.values() for row in with_subagents(transaction, each)}.values())
        if is_own:
            ownership.refuse_others(rows, is_own)
    going, occupied = [row.key for row in rows], active_sessions.occupied(transaction)
    sharers = set() if keys is None else {tie.other for tie in erasure.dependents(transaction, going)} - set(going)
    return Plan(
        rows,
        sum(not Summary(row, Totals(), (row.agent, row.id) in occupied, since).is_resident for row in rows),
        erasure.stored_bytes(transaction, going).total() + erasure.blob_bytes(transaction, going),
        sorted(sessions.by_keys(transaction, list(sharers)).values(), key=lambda row: row.id),
        list(filter(os.path.lexists, erasure.source_paths(transaction, machines.own_name(transaction), going))),
        everything=keys is None and not is_own,
    )


def with_namesakes(transaction: Transaction, named: list[SessionRow]) -> list[int]:
    """Return the keys of sessions that a person named, and of those that an SDK knows by one of their ids."""
    namesakes = [each.key for row in named for each in tags.renumbered(transaction, row.id) if each.user == row.user]
    return list(dict.fromkeys([*(row.key for row in named), *namesakes]))


def erase(
    database: Database,
    keys: Sequence[int] | None,
    *,
    keep_shared: bool = False,
    everyone: bool = False,
    since: int | None = None,
    on_commit: Callable[[], object] = lambda: None,
) -> Plan:
    """Erase what `plan` finds. If its text cannot be shown to be out of the files, `unscrubbed` says why."""
    reached = read_to_the_end(database, keys, refuse_if_shared=not keep_shared, everyone=everyone)
    with database.write() as transaction:
        erasure.lock_for_erasure(transaction)
        found = held_plan(transaction, keys, since, everyone=everyone)
        if not keep_shared:
            found.refuse_if_shared()
        carry_out(database, transaction, found, times.now(), reached)
    on_commit()
    return scrubbed(database, found)


def read_to_the_end(
    database: Database, keys: Sequence[int] | None, *, refuse_if_shared: bool = False, everyone: bool = False
) -> set[str]:
    """Sync the files of all that is to be erased. Return the other machines that could be reached for that."""
    with database.read() as transaction:
        found = plan(transaction, keys, everyone=everyone)
    if refuse_if_shared:
        found.refuse_if_shared()
    return unsynced_lines.read(database, [row.key for row in found.sessions])


def held_plan(
    transaction: Transaction, keys: Sequence[int] | None, since: int | None = None, *, everyone: bool = False
) -> Plan:
    """A plan whose sessions nobody can write to any more. The caller has taken its turn."""
    found = plan(transaction, keys, since, everyone=everyone)
    if transaction.for_update:  # commits can land beside this transaction, until their rows are held
        erasure.lock_sessions(transaction, [row.key for row in found.sessions])
        found.sessions = list(sessions.by_keys(transaction, [row.key for row in found.sessions]).values())
    return found


def carry_out(database: Database, transaction: Transaction, found: Plan, now: int, reached: set[str]) -> None:
    from moorage.runs.erase import erase_prompts

    found.backups = erase_prompts(transaction, None if found.everything else found.sessions)
    found.backups += backups.remaining(transaction) + backups.unfinished(database, transaction)
    found.unread = unsynced_lines.forget_unread(database, transaction, [row.key for row in found.sessions], reached)
    base_files.copy_bases_to_forks(transaction, found.sessions, found.sharers)
    erasure.erase(transaction, found.sessions, now, everything=found.everything)


def scrubbed(database: Database, found: Plan) -> Plan:
    try:
        scrub.finish(database)
    except Unscrubbed as error:
        found.unscrubbed = error
    return found
