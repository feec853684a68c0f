"""Listing sessions, and finding the one that a person means."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from msgspec import Struct

from moorage.core import limits, times
from moorage.core.codec import mend_text
from moorage.core.errors import InvalidInput, MoorageError, NotFound
from moorage.core.model import Filters, Totals
from moorage.core.text import one_line
from moorage.indexes import projects
from moorage.query import cost
from moorage.query.prices import PriceBook
from moorage.store import hosts, machines, sessions
from moorage.store.database import Database, Transaction
from moorage.store.sessions import SessionRow

ACTIVE = 2 * 60 * 1000
RESIDENT = 24 * 60 * 60 * 1000
_CANDIDATES_SHOWN = 10
_SHORTEST_ID = 8


class Summary(Struct):
    """A session with its own totals, without its subagents'."""

    row: SessionRow
    totals: Totals
    has_run: bool = False  # a live one is in it
    since: int | None = None  # when the server started, if it is one that asks
    is_stale: bool = False  # its machine could not be reached at the last try
    is_elsewhere: bool = False  # it is another machine's
    project_label: str | None = None
    lifetime: Totals | None = None  # set if `totals` are those of a period only

    @property
    def is_resident(self) -> bool:
        """As `store.sessions.Residence` has it in SQL."""
        row, now = self.row, times.now()
        is_touched = self.since is not None and any(self.since <= at <= now for at in (row.updated_at, row.modified_at))
        return self.has_run or is_touched or abs(now - row.updated_at) < RESIDENT

    def as_json(self) -> dict[str, Any]:
        row, idle = self.row, times.now() - self.row.updated_at
        return {
            "id": row.id,
            "agent": row.agent,
            "scope": row.scope,
            "title": row.title,
            "project": row.project,
            "projectLabel": self.project_label,
            "cwd": row.cwd,
            "user": row.user,
            "machine": row.machine,
            "parentId": row.parent_id,
            "parentKind": row.parent_kind,
            "createdAt": times.iso(row.created_at),
            "updatedAt": times.iso(row.updated_at),
            "eventCount": row.event_count,
            "totalTokens": self.totals.total_tokens,
            "costMicros": self.totals.cost_micros,
            "unpricedTokens": self.totals.unpriced_tokens,
            "estimatedOutput": self.totals.estimated_output,
            "estimatedCostMicros": self.totals.estimated_cost_micros,
            "uncountedCalls": self.totals.uncounted_calls,
            **({"lifetime": self.lifetime} if self.lifetime else {}),
            "active": self.has_run or abs(idle) < ACTIVE,
            "resident": self.is_resident,
            "pinned": bool(row.pinned),
            "stale": self.is_stale,
            "redacted": bool(row.is_redacted),
        }


def summarise(
    transaction: Transaction, prices: PriceBook, rows: list[SessionRow], filters: Filters | None = None
) -> list[Summary]:
    """With filters that name a period, each session's totals are those of that period, as `cost` has them."""
    if not rows:
        return []
    keys = [row.key for row in rows]
    totals, labels = cost.by_session(transaction, prices, keys), projects.labels(transaction)
    stale, own_machine = {host.machine for host in hosts.stale(transaction)}, machines.own(transaction)
    summaries = [
        Summary(
            row,
            totals[row.key],
            is_stale=row.machine in stale,
            is_elsewhere=row.machine != own_machine,
            project_label=labels.get(row.project or ""),
        )
        for row in rows
    ]
    if filters and (filters.since is not None or filters.until is not None):
        in_period = cost.by_session(transaction, prices, keys, filters.since, filters.until)
        for summary in summaries:
            summary.lifetime, summary.totals = summary.totals, in_period[summary.row.key]
    return summaries


def find(transaction: Transaction, name: str, *, guess: bool = True) -> SessionRow:
    """The session with that id, else the only one with that title or whose id starts so; else, a `guess` at those."""
    name = mend_text(name)
    found = sessions.by_id(transaction, name) or _by_title_or_prefix(transaction, name.strip(), guess)
    if not found:
        hint = "`moorage sessions --all` lists them; name one by its id, the start of its id, or its title."
        raise NotFound(f"no session is called {one_line(name, 80)!r}", hint=hint)
    if len(found) == 1:
        return found[0]
    alike = len({row.id for row in found}) < len(found)
    lines = [
        f"  {one_line(full_name(row) if alike else row.id)}  {row.agent}  {one_line(row.title or '', 60)}"
        for row in found[:_CANDIDATES_SHOWN]
    ]
    lines += [f"  and {len(found) - _CANDIDATES_SHOWN} more"] * (len(found) > _CANDIDATES_SHOWN)
    raise MoorageError(
        f"{one_line(name, 80)!r} could be any of {len(found)} sessions:\n" + "\n".join(lines), hint="Name one of them."
    )


def named_exactly(transaction: Transaction, name: str) -> list[SessionRow]:
    return [
        row
        for row in sessions.newest(transaction, Filters(), everything=True, limit=None)
        if name in (row.id, row.title)
    ]


def short_ids(transaction: Transaction) -> dict[str, str]:
    """For each id, a start that is enough to name it. Ids that hold a time have long starts in common."""
    ids = ["", *sorted(set(sessions.ids(transaction))), ""]
    shared = [_shared_start(*pair) for pair in pairwise(ids)]
    return {
        session_id: session_id[: max(_SHORTEST_ID, before + 1, after + 1)]
        for session_id, (before, after) in zip(ids[1:-1], pairwise(shared), strict=True)
    }


def _shared_start(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def rename(database: Database, name: str, title: str) -> SessionRow:
    """Give a session a title of the user's. An empty one brings back the agent's."""
    cleaned = one_line(title)
    if len(cleaned) > limits.TITLE_CHARS:
        raise InvalidInput(f"the title has {len(cleaned):,} characters", hint=f"Keep it to {limits.TITLE_CHARS}.")
    with database.write() as transaction:
        key = find(transaction, name).key
        sessions.rename(transaction, key, cleaned or None)
        return sessions.by_keys(transaction, [key])[key]


def pin(database: Database, choose: Callable[[Transaction], list[int]], pinned: bool) -> list[SessionRow]:
    """Keep sessions from retention, or stop doing so."""
    with database.write() as transaction:
        for key in (keys := choose(transaction)):
            sessions.pin(transaction, key, pinned)
        if len(found := sessions.by_keys(transaction, keys)) < len(set(keys)):
            raise NotFound("that session has just been erased")
        return list(found.values())


def with_subagents(transaction: Transaction, session: SessionRow) -> list[SessionRow]:
    """A session, then its subagents and theirs."""
    family = {session.key: session}
    waiting = [session]
    while waiting:
        children = [row for row in sessions.subagents(transaction, waiting.pop(0)) if row.key not in family]
        family.update((row.key, row) for row in children)
        waiting += children
    return list(family.values())


def _by_title_or_prefix(transaction: Transaction, name: str, guess: bool) -> list[SessionRow]:
    if not name:
        return []
    everything = sessions.newest(transaction, Filters(), everything=True, limit=None)
    wanted = one_line(name)
    found = [row for row in everything if full_name(row) == name]
    found = found or [row for row in everything if row.title == wanted or row.id.startswith(name)]
    if found or not guess:
        return found
    return (
        [row for row in everything if (row.title or "").casefold() == wanted.casefold()]
        or [row for row in everything if (row.title or "").casefold().startswith(wanted.casefold().rstrip("…"))]
        or [row for row in everything if row.id.lower().startswith(name.lower().removeprefix("agent-"))]
    )


def full_name(row: SessionRow) -> str:
    """A name for a session whose id another has too."""
    return "/".join(filter(None, (row.agent, row.scope, row.id)))
