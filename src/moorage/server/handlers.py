"""What each route answers. These run on worker threads, and know nothing of HTTP."""

from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from moorage.core import times
from moorage.core.errors import Conflict, InvalidInput, NotFound
from moorage.core.model import Filters
from moorage.core.text import one_line
from moorage.indexes import projects, words
from moorage.query import calls, cost, filters, quotas
from moorage.query import search as searching
from moorage.query.sessions import RESIDENT
from moorage.server import schemas
from moorage.server.regex_search import Scan
from moorage.server.state import ServerState, log
from moorage.services import active_sessions
from moorage.services.erase.sessions import erase, plan, with_namesakes
from moorage.store import entries, hosts, sessions
from moorage.store.database import Transaction
from moorage.store.events import EventReader
from moorage.store.sessions import Residence, SessionRow

Document = dict[str, Any]

_LATEST = 2**62
_PAGE_CHARACTERS = 8 * 2**20  # a page of very long events ends early


def status(site: ServerState, query: schemas.Nothing) -> Document:
    with site.database.read() as transaction:
        stale = [host.name for host in hosts.stale(transaction) if host.name in site.config().settings.sync.hosts]
    return {
        "version": version("moorage"),
        "store": site.database.name,
        "startedAt": times.iso(site.started_at),
        "historyEnabled": site.config().captures,
        "capturing": site.captures(),
        "caughtUp": site.is_current(),
        "erasing": site.is_loopback,
        "lostCalls": site.lost_calls,
        "staleHosts": stale,
    }


def session_list(site: ServerState, query: schemas.ListQuery) -> Document:
    at, key = map(int, (query.cursor or f"{_LATEST}.0").split("."))
    with site.database.read() as transaction:
        residence = None if query.archived else _residence(site, transaction)
        filters = _filters(transaction, query)
        if query.words.strip():
            filters = replace(filters, sessions=sessions.named(transaction, query.words))
        rows = sessions.page(transaction, filters, residence, (at, key), query.limit + 1, everything=query.subagents)
        rows, has_more = rows[: query.limit], len(rows) > query.limit
        summaries = active_sessions.summarise(transaction, site.prices(), rows, site.started_at, filters)
        listed: Document = {
            "sessions": [each.as_json() for each in summaries],
            "nextCursor": f"{rows[-1].updated_at}.{rows[-1].key}" if has_more else None,
        }
        if query.archived:
            history = site.config().settings.history
            listed["archive"] = {
                "bytes": site.database.size(transaction),
                "maxBytes": history.most_bytes or None,
                "retentionDays": history.retention_days or None,
                "enabled": history.enabled,
            }
    return listed


def session_page(site: ServerState, query: schemas.PageQuery, id: str) -> Document:
    with site.database.read() as transaction:
        session, reader = exactly(transaction, id, query), EventReader(transaction)
        [summary] = active_sessions.summarise(transaction, site.prices(), [session], site.started_at)
        before, shown = _LATEST if query.before is None else query.before, query.bookkeeping
        events, size = [], 0
        for row in reversed(entries.before(transaction, session.key, before, query.limit, bookkeeping=shown)):
            events.append((event := reader.event(session.agent, row)).as_json())
            size += len(event.text) + sum(len(part.data) for part in events[-1]["parts"])
            if size > _PAGE_CHARACTERS:
                break
        oldest = entries.oldest(transaction, session.key, bookkeeping=shown)
        total = entries.count(transaction, session.key, bookkeeping=True) if shown else session.event_count
    return {
        "session": summary.as_json(),
        "events": events[::-1],
        "totalEvents": total,
        "oldestSeq": oldest,
        "nextBefore": events[-1]["seq"] if events and events[-1]["seq"] != oldest else None,
    }


def event(site: ServerState, query: schemas.Exact, id: str, seq: int) -> Document:
    with site.database.read() as transaction:
        session = exactly(transaction, id, query)
        if not (rows := entries.at_seqs(transaction, session.key, [seq])):
            raise NotFound(f"this session has no event {seq}")
        return EventReader(transaction).event(session.agent, rows[0]).as_json(payload=True)


def call_list(site: ServerState, query: schemas.Exact, id: str) -> Document:
    with site.database.read() as transaction:
        return {"calls": [each.as_json() for each in calls.listed(transaction, exactly(transaction, id, query).key)]}


def call(site: ServerState, query: schemas.Exact, id: str, number: int) -> Document:
    with site.database.read() as transaction:
        return calls.detailed(transaction, exactly(transaction, id, query).key, number)


def search(site: ServerState, query: schemas.SearchQuery) -> Document | Scan:
    note = words.catch_up_briefly(site.database)
    with site.database.read() as transaction:
        filters = _filters(transaction, query)
        if query.session is not None:
            filters = replace(filters, sessions=(exactly(transaction, query.session, query).key,))
        if searching.needs_scan(query.q, regex=query.regex):
            return Scan(site.target, query.q, filters, query.limit, query.regex)
        results = searching.search(transaction, query.q, filters, query.limit)
    results.note = results.note or note
    return results.as_json()


def usage(site: ServerState, query: schemas.UsageQuery) -> Document:
    with site.database.read() as transaction:
        return cost.report(transaction, site.prices(), query.by, _filters(transaction, query), query.split).as_json()


def limits(site: ServerState, query: schemas.Nothing) -> Document:
    with site.database.read() as transaction:
        return quotas.as_json(quotas.latest(transaction, site.config().home))


def runs(site: ServerState, query: schemas.RunsQuery) -> Document:
    from moorage.runs import overview
    from moorage.runs.supervisor import Supervisor

    listed = overview.everything(Supervisor(site.database, site.config()), decommissioned=query.all)
    return {"runs": [each.as_json() for each in listed]}


def erasure_preview(site: ServerState, query: schemas.PreviewQuery) -> Document:
    if query != schemas.PreviewQuery(everyone=query.everyone) and not query.session:
        raise InvalidInput("an erasure takes no filter", hint="Name each session, or none for all.")
    with site.database.read() as transaction:
        keys = with_namesakes(transaction, [exactly(transaction, each, query) for each in query.session])
        return plan(transaction, keys or None, site.started_at, everyone=query.everyone).as_json()


def erase_all(site: ServerState, query: schemas.Reach) -> Document:
    return _erase(site, None, keep_shared=False, everyone=query.everyone)


def erase_session(site: ServerState, query: schemas.EraseQuery, id: str) -> Document:
    with site.database.read() as transaction:
        keys = with_namesakes(transaction, [exactly(transaction, each, query) for each in (id, *query.also)])
    return _erase(site, keys, keep_shared=query.keep_shared, everyone=query.everyone)


def _erase(site: ServerState, keys: list[int] | None, *, keep_shared: bool, everyone: bool) -> Document:
    done = erase(
        site.database,
        keys,
        keep_shared=keep_shared,
        everyone=everyone,
        since=site.started_at,
        on_commit=site.changed.set,
    )
    log.info("Erased %s", done)
    return done.as_json()


def _residence(site: ServerState, transaction: Transaction) -> Residence:
    keys = [
        row.key
        for agent, session_id in active_sessions.occupied(transaction)
        for row in sessions.by_id(transaction, session_id)
        if row.agent == agent
    ]
    return Residence(times.now(), RESIDENT, site.started_at, keys)


def _filters(transaction: Transaction, query: schemas.Whose) -> Filters:
    typed = filters.Typed(*(getattr(query, name, None) for name in filters.Typed.__struct_fields__))
    return filters.resolve(transaction, typed)


def exactly(transaction: Transaction, session_id: str, whose: schemas.Whose) -> SessionRow:
    found = [
        row
        for row in sessions.by_id(transaction, session_id)
        if whose.agent in (None, row.agent)
        and getattr(whose, "scope", None) in (None, row.scope)
        and whose.user in (None, row.user or "")
        and (whose.project is None or row.project in projects.matching(transaction, whose.project))
    ]
    if not found:
        raise NotFound(f"there is no session {one_line(session_id, 80)!r}", hint="The API takes exact ids.")
    if len(found) > 1:
        raise Conflict(f"{len(found)} sessions have that id", hint="Choose one by its agent, scope, user or project.")
    return found[0]
