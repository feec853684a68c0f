"""Listing, renaming and pinning sessions."""

from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from typing import Literal

from msgspec import UNSET, Struct
from msgspec.structs import replace

from moorage.core import limits, times
from moorage.core.errors import InvalidInput, NotFound
from moorage.core.model import Filters, Totals
from moorage.core.text import one_line
from moorage.indexes import projects
from moorage.query import cost
from moorage.query.session_names import SessionRef, find
from moorage.query.sessions import RESIDENT_MS, Summary, with_totals
from moorage.services import active_sessions, results
from moorage.services.context import Context
from moorage.store import git_branches, members, sessions
from moorage.store.database import Database, Transaction
from moorage.store.sessions import Residence, SessionRow

Size = Literal["cost", "tokens"]

FIRST_PAGE = f"{2**62}.0"


class SessionList(Struct):
    summaries: list[Summary]
    next_cursor: str | None = None


def list_sessions(
    context: Context,
    filters: Filters,
    *,
    everything: bool,
    limit: int | None,
    words: str = "",
    cursor: str | None = None,
    only_resident: bool = False,
) -> SessionList:
    """List the newest sessions. With `everything`, that includes subagents and empty sessions.

    Each of `words` must be in the title, project or id. Paging, which `only_resident` needs, starts from `FIRST_PAGE`.
    """
    next_cursor = None
    with context.database.read() as transaction:
        if words.strip():
            filters = replace(filters, sessions=sessions.search_by_name(transaction, words))
        if cursor is None or limit is None:
            rows = sessions.newest(transaction, filters, everything=everything, limit=limit)
        else:
            updated_at, key = map(int, cursor.split("."))
            residence = _residence(context, transaction) if only_resident else None
            rows = sessions.page(transaction, filters, residence, (updated_at, key), limit + 1, everything=everything)
            if len(rows) > limit:
                rows = rows[:limit]
                next_cursor = f"{rows[-1].updated_at}.{rows[-1].key}"
        return SessionList(summarise(context, transaction, rows, filters), next_cursor)


def with_title(
    context: Context, transaction: Transaction, filters: Filters, words: str, *, start: int, limit: int
) -> list[Summary]:
    """List the newest sessions whose titles have each of `words`.

    Titles are compared with their credentials masked, so that a model cannot guess one from what matches.
    """
    from moorage.core.redaction import mask_title

    wanted = words.casefold().split()
    newest = sessions.newest(transaction, filters, everything=False, limit=None)
    matching = (row for row in newest if all(word in (mask_title(row.title) or "").casefold() for word in wanted))
    return summarise(context, transaction, list(islice(matching, start, start + limit)), filters)


def largest_sessions(
    context: Context, filters: Filters, by: Size, *, everything: bool, limit: int | None
) -> list[Summary]:
    """List the sessions that cost most or used most tokens, within the filters' period if they name one."""
    with context.database.read() as transaction:
        rows = sessions.newest(transaction, filters, everything=everything, limit=None)
        totals = cost.by_session(transaction, context.prices, [row.key for row in rows], filters.since, filters.until)
        rows.sort(key=lambda row: size_of(totals[row.key], by), reverse=True)
        return summarise(context, transaction, rows[:limit], filters)


def costliest_page(
    context: Context,
    filters: Filters,
    *,
    everything: bool,
    limit: int,
    words: str,
    model: str | None,
    cursor: str | None,
) -> SessionList:
    """List a page of the sessions that cost most, or cost most with one model. The cursor is a place in that order."""
    start = int(cursor.partition(".")[0]) if cursor else 0
    with context.database.read() as transaction:
        if words.strip():
            filters = replace(filters, sessions=sessions.search_by_name(transaction, words))
        spent: dict[int, Totals] = defaultdict(Totals)
        for cell in cost.cells(transaction, context.prices, filters):
            if model in (None, cell.model or cost.UNKNOWN):
                spent[cell.session] += cell.totals
        keys = [key for key in sessions.keys(transaction, filters, everything=everything) if not model or key in spent]
        keys.sort(key=lambda key: (size_of(spent[key], "cost"), key), reverse=True)
        wanted = keys[max(start, 0) : max(start, 0) + limit]
        rows = sessions.by_keys(transaction, wanted)
        summaries = summarise(context, transaction, [rows[key] for key in wanted], filters)
    return SessionList(summaries, f"{start + limit}.0" if start + limit < len(keys) else None)


def size_of(totals: Totals, by: Size) -> tuple[int, int]:
    return (totals.cost_micros, totals.total_tokens) if by == "cost" else (totals.total_tokens, totals.cost_micros)


def summarise(
    context: Context, transaction: Transaction, rows: list[SessionRow], filters: Filters | None = None
) -> list[Summary]:
    """Add totals to sessions. One that a live run is in counts as active, however quiet it is."""
    listed = with_totals(transaction, context.prices, rows, filters)
    in_runs = active_sessions.occupied(transaction)
    for summary in listed:
        summary.has_run = (summary.row.agent, summary.row.id) in in_runs
        summary.server_started_at = context.server_started_at
    return listed


def as_result(summary: Summary) -> results.Session:
    row, totals = summary.row, summary.totals
    return results.Session(
        id=row.id,
        agent=row.agent,
        scope=row.scope,
        title=row.title,
        project=row.project,
        project_label=summary.project_label,
        cwd=row.cwd,
        user=row.user,
        machine=row.machine,
        parent_id=row.parent_id,
        parent_kind=row.parent_kind,
        created_at=results.time(row.created_at),
        updated_at=results.time(row.updated_at),
        event_count=row.event_count,
        total_tokens=totals.total_tokens,
        cost_micros=totals.cost_micros,
        unpriced_tokens=totals.unpriced_tokens,
        estimated_output=totals.estimated_output,
        estimated_cost_micros=totals.estimated_cost_micros,
        uncounted_calls=totals.uncounted_calls,
        lifetime=summary.lifetime or UNSET,
        active=summary.is_active,
        resident=summary.is_resident,
        pinned=bool(row.pinned),
        stale=summary.is_stale,
        redacted=bool(row.is_redacted),
        prompts_only=bool(row.is_prompts_only),
        branches=git_branches.names(row.branches),
        pull_requests=summary.pull_requests,
    )


def archive(context: Context) -> results.Archive:
    """Return the store's size and its limits."""
    history = context.config.settings.history
    with context.database.read() as transaction:
        size = context.database.size(transaction)
    return results.Archive(size, history.size_limit or None, history.retention_days or None, history.enabled)


def filter_choices(context: Context) -> results.FilterChoices:
    with context.database.read() as transaction:
        return results.FilterChoices(
            agents=sorted(sessions.agents(transaction)),
            projects=sorted(sessions.projects(transaction)),
            users=sorted(sessions.users(transaction)),
            machines=sorted(sessions.machines(transaction)),
            project_labels=projects.labels(transaction),
            first_at=times.iso(sessions.first_created_at(transaction)),
        )


def rename(database: Database, name: SessionRef | str, title: str) -> SessionRow:
    """Set a session's title. An empty title brings back the agent's own."""
    cleaned = one_line(title)
    if len(cleaned) > limits.TITLE_CHARS:
        raise InvalidInput(f"the title has {len(cleaned):,} characters", hint=f"Keep it to {limits.TITLE_CHARS}.")
    with database.write() as transaction:
        key = find(transaction, name).key
        members.refuse_unless_own(transaction, [key])
        sessions.rename(transaction, key, cleaned or None)
        return sessions.by_keys(transaction, [key])[key]


def pin(database: Database, choose: Callable[[Transaction], list[int]], pinned: bool) -> list[SessionRow]:
    """Protect sessions from retention, or stop doing so."""
    with database.write() as transaction:
        keys = choose(transaction)
        members.refuse_unless_own(transaction, keys)
        for key in keys:
            sessions.pin(transaction, key, pinned)
        rows = sessions.by_keys(transaction, keys)
        if len(rows) < len(set(keys)):
            raise NotFound("that session has just been erased")
        return list(rows.values())


def _residence(context: Context, transaction: Transaction) -> Residence:
    in_runs = [
        row.key
        for agent, session_id in active_sessions.occupied(transaction)
        for row in sessions.by_id(transaction, session_id)
        if row.agent == agent
    ]
    now = times.now()
    return Residence(now, RESIDENT_MS, context.server_started_at or now, in_runs)
