"""Erasing sessions: first from the tables, in one transaction, and then from the store's files."""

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

_MAX_NAMED = 10


class Plan(Struct):
    """What an erasure removes, and what it leaves behind."""

    sessions: list[SessionRow]
    archived: int
    bytes: int
    shared_with: list[SessionRow]  # sessions that stay, but share or need some of the erased content
    agent_files: list[str]
    everything: bool = False
    backups: list[str] = []
    scrub_error: Unscrubbed | None = None
    read_error: str | None = None  # a message that says which files could not be read first

    def __str__(self) -> str:
        """Describe the erasure for a log."""
        ids = ", ".join(one_line(row.id) for row in self.sessions[:_MAX_NAMED])
        if len(self.sessions) > _MAX_NAMED:
            ids += ", …"
        return f"{self.amount}: {ids or 'none'}" + (f"; but {self.scrub_error.message}" if self.scrub_error else "")

    @property
    def amount(self) -> str:
        return f"{count(len(self.sessions), 'session')} ({self.archived:,} archived), {size(self.bytes)}"

    @property
    def origins(self) -> list[str]:
        """Return the ids of the sessions that these came from, and that are not erased with them."""
        return sorted({row.parent_id for row in self.sessions if row.parent_id} - {row.id for row in self.sessions})

    def as_result(self) -> results.Erasure:
        return results.Erasure(
            sessions=len(self.sessions),
            archived_sessions=self.archived,
            bytes=self.bytes,
            shared_with=[row.id for row in self.shared_with],
            copied_from=self.origins,
            agent_files=self.agent_files,
            backups=self.backups,
            read_error=self.read_error or UNSET,
            archive_error=self.scrub_error.message if self.scrub_error else UNSET,
        )

    def refuse_if_shared(self) -> None:
        if self.shared_with:
            names = [one_line(row.id) for row in self.shared_with[:_MAX_NAMED]]
            if len(self.shared_with) > _MAX_NAMED:
                names.append(count(len(self.shared_with) - _MAX_NAMED, "more session"))
            raise Refused(
                f"some of this is shared with, or needed by, {', '.join(names)}",
                hint="Nothing was erased. Erase those too, or let them keep their part with"
                " --keep-shared (in the API, keepShared=true).",
            )


def plan(
    transaction: Transaction, keys: Sequence[int] | None, since: int | None = None, *, everyone: bool = False
) -> Plan:
    """Plan to erase those sessions with their subagents and rotations, or all sessions if `keys` is None.

    `since` is when the server started, if the caller is a server.
    """
    is_own = ownership.owner_filter(transaction, everyone)
    if keys is None:
        rows = list(filter(is_own, sessions.newest(transaction, Filters(), everything=True, limit=None)))
    else:
        named = sessions.by_keys(transaction, list(keys))
        if len(named) < len(set(keys)):
            raise NotFound("that session has just been erased")
        named |= sessions.by_keys(transaction, [tie.other for tie in erasure.rotations(transaction, list(named))])
        rows = list(
            {row.key: row for session in named.values() for row in with_subagents(transaction, session)}.values()
        )
        if is_own:
            ownership.refuse_others(transaction, rows, is_own)
    erased_keys = [row.key for row in rows]
    occupied = active_sessions.occupied(transaction)
    sharers = (
        set()
        if keys is None
        else {tie.other for tie in erasure.dependents(transaction, erased_keys)} - set(erased_keys)
    )
    return Plan(
        rows,
        sum(not Summary(row, Totals(), (row.agent, row.id) in occupied, since).is_resident for row in rows),
        erasure.stored_bytes(transaction, erased_keys).total() + erasure.blob_bytes(transaction, erased_keys),
        sorted(sessions.by_keys(transaction, list(sharers)).values(), key=lambda row: row.id),
        list(filter(os.path.lexists, erasure.source_paths(transaction, machines.own_name(transaction), erased_keys))),
        everything=keys is None and not is_own,
    )


def with_namesakes(transaction: Transaction, named: list[SessionRow]) -> list[int]:
    """Return the keys of the sessions that a user named, and of those that an SDK knows by one of their ids."""
    namesakes = [other.key for row in named for other in tags.renumbered(transaction, row.id) if other.user == row.user]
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
    """Erase what `plan` finds. If its text is not proven to be gone from the files, `scrub_error` says why."""
    reached_machines = read_to_the_end(database, keys, refuse_if_shared=not keep_shared, everyone=everyone)
    with database.write() as transaction:
        erasure.lock_for_erasure(transaction)
        planned = plan_and_lock(transaction, keys, since, everyone=everyone)
        if not keep_shared:
            planned.refuse_if_shared()
        execute_plan(database, transaction, planned, times.now(), reached_machines)
    on_commit()
    return scrub_files(database, planned)


def read_to_the_end(
    database: Database, keys: Sequence[int] | None, *, refuse_if_shared: bool = False, everyone: bool = False
) -> set[str]:
    """Sync the files of the sessions that are to be erased. Return the machines that could be reached."""
    with database.read() as transaction:
        planned = plan(transaction, keys, everyone=everyone)
    if refuse_if_shared:
        planned.refuse_if_shared()
    return unsynced_lines.sync_files(database, planned.sessions)


def plan_and_lock(
    transaction: Transaction, keys: Sequence[int] | None, since: int | None = None, *, everyone: bool = False
) -> Plan:
    """Plan an erasure and lock its sessions against writes. The caller must have called `lock_for_erasure`."""
    planned = plan(transaction, keys, since, everyone=everyone)
    if transaction.for_update:  # commits can land beside this transaction, until the sessions' rows are locked
        erasure.lock_sessions(transaction, [row.key for row in planned.sessions])
        planned.sessions = list(sessions.by_keys(transaction, [row.key for row in planned.sessions]).values())
    return planned


def execute_plan(
    database: Database,
    transaction: Transaction,
    planned: Plan,
    now: int,
    reached_machines: set[str],
    *,
    is_retention: bool = False,
) -> None:
    """Erase a plan's sessions from the tables, and note in the plan what could not be erased or read."""
    from moorage.runs.erase import erase_prompts

    # A run knows its session only by id, and the id of a session with a user's scope is also someone else's.
    with_runs = [row for row in planned.sessions if not row.user_scope]
    planned.backups = erase_prompts(transaction, None if planned.everything else with_runs)
    planned.backups += backups.remaining(transaction) + backups.unfinished(database, transaction)
    # Nobody asked retention to remove this text, so it must not cost a newer fork any lines of its own.
    if not is_retention:
        unsynced_lines.keep_out_of_forks(database, transaction, planned.sessions, reached_machines)
    planned.read_error = unsynced_lines.forget_unread(
        database, transaction, [row.key for row in planned.sessions], reached_machines
    )
    base_files.copy_bases_to_forks(transaction, planned.sessions, planned.shared_with)
    erasure.erase(transaction, planned.sessions, now, everything=planned.everything)


def scrub_files(database: Database, planned: Plan) -> Plan:
    """Remove erased text from the store's files. A failure is noted in the plan, and not raised."""
    try:
        scrub.finish(database)
    except Unscrubbed as error:
        planned.scrub_error = error
    return planned
