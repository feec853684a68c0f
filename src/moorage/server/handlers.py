"""The route handlers. Each reads its parameters, calls a service, and returns the result.

Handlers run on worker threads and know nothing of HTTP, so the dashboard can also call them directly.
"""

import tempfile
from importlib.metadata import version
from typing import IO, Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

import moorage.services.budgets
import moorage.services.export
import moorage.services.usage
from moorage.core import times
from moorage.core.errors import InvalidInput, StorageError
from moorage.core.model import Filters
from moorage.indexes import projects
from moorage.query.filters import FilterText, resolve
from moorage.query.search import Options, needs_scan
from moorage.query.search.entry_filter import EntryFilter
from moorage.query.session_names import SessionRef, find
from moorage.query.sessions import with_subagents
from moorage.render.timeline.model import Item
from moorage.render.timeline.pages import Window
from moorage.server import parameters
from moorage.server.regex_search import Scan
from moorage.server.state import ServerState, action_log
from moorage.services import explain, results, sessions, show, show_results
from moorage.services.erase.sessions import erase, plan, with_namesakes
from moorage.services.limits import latest_quotas, limits_result
from moorage.services.search import (
    as_result,
    search_history,
    search_while_typing,
    similar_sessions,
    within_file_and_branch,
    within_session,
)
from moorage.store import hosts

_MAX_IMAGE_LENGTH = 400_000  # characters; a larger image is sent only if `whole` names its entry
_COSTLIEST_ITEMS = 10
_SPOOLED_BYTES = 8 * 2**20


class Download(Struct):
    """A result that is sent as a file attachment."""

    file: IO[bytes]
    suffix: str


def status(server: ServerState, query: parameters.NoParameters) -> results.Status:
    config = server.config()
    with server.database.read() as transaction:
        stale = [host.name for host in hosts.stale(transaction) if host.name in config.settings.sync.hosts]
    return results.Status(
        version=version("moorage"),
        store=server.database.name,
        started_at=results.time(server.started_at),
        history_enabled=config.history_enabled,
        capturing=server.is_capturing(),
        caught_up=server.is_current(),
        erasing=server.is_loopback,
        lost_calls=server.lost_calls,
        stale_hosts=stale,
        default_agent=config.settings.runs.agent,
    )


def session_list(server: ServerState, query: parameters.ListQuery) -> results.Sessions:
    context = server.context()
    shared: dict[str, Any] = {"everything": query.subagents, "limit": query.limit, "words": query.words}
    if query.sort == "cost" or query.model:
        page = sessions.costliest_page(
            context, resolve_filters(server, query), model=query.model, cursor=query.cursor, **shared
        )
    else:
        cursor = query.cursor or sessions.FIRST_PAGE
        page = sessions.list_sessions(
            context, resolve_filters(server, query), cursor=cursor, only_resident=not query.archived, **shared
        )
    archive = sessions.archive(context) if query.archived else UNSET
    return results.Sessions(list(map(sessions.as_result, page.summaries)), page.next_cursor, archive)


def session_page(server: ServerState, query: parameters.PageQuery, id: str) -> show_results.Events:
    ref = session_ref(server, id, query)
    return show.page_of_events(
        server.context(), ref, before=query.before, limit=query.limit, bookkeeping=query.bookkeeping
    )


def event(server: ServerState, query: parameters.SessionChoice, id: str, seq: int) -> show_results.Event:
    return show.one_event(server.context(), session_ref(server, id, query), seq)


def call_list(server: ServerState, query: parameters.SessionChoice, id: str) -> show_results.Calls:
    return show.calls_result(show.list_calls(server.context(), session_ref(server, id, query)))


def call(server: ServerState, query: parameters.SessionChoice, id: str, number: int) -> show_results.Call:
    return show.one_call(server.context(), session_ref(server, id, query), number)


def timeline(server: ServerState, query: parameters.TimelineQuery, id: str) -> show_results.Timeline:
    if [query.before, query.after, query.around, query.at].count(None) < 3:
        raise InvalidInput("give only one of before, after, around and at")
    at = None if query.at is None else times.from_record(query.at) or times.parse_bound(query.at)
    window = Window(query.limit, query.before, query.after, query.around, query.whole, at)
    page = show.timeline(server.context(), session_ref(server, id, query), window)
    for item in page.items:
        if query.html:
            _replace_text_with_html(item, is_whole=item.seq == query.whole)
        item.data = ""
    return page


def outline(server: ServerState, query: parameters.SessionChoice, id: str) -> show_results.Outline:
    return show.session_outline(server.context(), session_ref(server, id, query))


def export(server: ServerState, query: parameters.ExportQuery, id: str) -> Download:
    """Export a session to a temporary file, so that a slow client does not hold a transaction open."""
    ref = session_ref(server, id, query)
    file = tempfile.SpooledTemporaryFile(_SPOOLED_BYTES)  # noqa: SIM115 (whoever sends it closes it)
    try:
        with server.database.read() as transaction:
            chunks = moorage.services.export.export(
                server.context(), transaction, find(transaction, ref), query.format, redacts=query.redact
            )
            for chunk in chunks:
                file.write(chunk)
    except BaseException as error:
        file.close()
        if isinstance(error, OSError):
            raise StorageError(f"cannot write a temporary file: {error.strerror}") from None
        raise
    file.seek(0)
    return Download(file, moorage.services.export.SUFFIXES[query.format])


def filters(server: ServerState, query: parameters.NoParameters) -> results.FilterChoices:
    return sessions.filter_choices(server.context())


def search(server: ServerState, query: parameters.SearchQuery) -> results.Hits | Scan:
    """Search the index, or return a Scan for the caller to run if the index cannot answer the query."""
    ref = None if query.session is None else session_ref(server, query.session, query)
    search_filters = within_session(server.database, resolve_filters(server, query), ref)
    search_filters = within_file_and_branch(server.database, search_filters, query.file, query.branch)
    options = Options(query.regex, query.exact, only=EntryFilter(query.role, query.tool, query.failed))
    if needs_scan(query.q, regex=query.regex) and options.only == EntryFilter():
        return Scan(server.target, query.q, search_filters, query.limit, query.regex)
    run_search = search_while_typing if query.typing else search_history
    return as_result(run_search(server.database, query.q, search_filters, query.limit, options))


def similar(server: ServerState, query: parameters.SimilarQuery) -> results.Hits:
    ref = SessionRef(query.session, "id", query.session_agent, query.session_scope)
    among = within_file_and_branch(server.database, resolve_filters(server, query), query.file, query.branch)
    return as_result(similar_sessions(server.database, ref, among, query.limit, Options()))


def usage(server: ServerState, query: parameters.UsageQuery) -> results.Usage:
    report = moorage.services.usage.cost_report(server.context(), query.by, resolve_filters(server, query), query.split)
    return moorage.services.usage.as_result(report)


def causes(server: ServerState, query: parameters.CausesQuery) -> explain.CostExplanation:
    among, subject = resolve_filters(server, query), None
    if query.session is not None:
        ref = session_ref(server, query.session, query)
        with server.database.read() as transaction:
            family = with_subagents(transaction, find(transaction, ref))
        among, subject = replace(among, sessions=tuple(row.key for row in family)), family[0].key
    return explain.explain_cost(server.context(), among, _COSTLIEST_ITEMS, subject)


def limits(server: ServerState, query: parameters.NoParameters) -> results.Limits:
    quotas = latest_quotas(server.context())
    return limits_result(quotas)


def budgets(server: ServerState, query: parameters.NoParameters) -> results.Budgets:
    return results.Budgets(moorage.services.budgets.current(server.context()))


def runs(server: ServerState, query: parameters.RunsQuery) -> dict[str, Any]:
    from moorage.runs import overview
    from moorage.runs.supervisor import Supervisor

    summaries = overview.list_runs(Supervisor(server.database, server.config()), decommissioned=query.all)
    return {"runs": [run.as_json() for run in summaries]}


def erasure_preview(server: ServerState, query: parameters.PreviewQuery) -> results.Erasure:
    if query != parameters.PreviewQuery(everyone=query.everyone) and not query.session:
        raise InvalidInput("an erasure takes no filter", hint="Name each session, or none for all.")
    keys = _keys_to_erase(server, query.session, query)
    with server.database.read() as transaction:
        return plan(transaction, keys or None, server.started_at, everyone=query.everyone).as_result()


def erase_all(server: ServerState, query: parameters.EraseAllQuery) -> results.Erasure:
    return _erase(server, None, keep_shared=False, everyone=query.everyone)


def erase_session(server: ServerState, query: parameters.EraseQuery, id: str) -> results.Erasure:
    keys = _keys_to_erase(server, [id, *query.also], query)
    return _erase(server, keys, keep_shared=query.keep_shared, everyone=query.everyone)


def _keys_to_erase(server: ServerState, ids: list[str], query: parameters.SessionFilter) -> list[int]:
    refs = [session_ref(server, session_id, query) for session_id in ids]
    with server.database.read() as transaction:
        return with_namesakes(transaction, [find(transaction, ref) for ref in refs])


def _erase(server: ServerState, keys: list[int] | None, *, keep_shared: bool, everyone: bool) -> results.Erasure:
    report = erase(
        server.database,
        keys,
        keep_shared=keep_shared,
        everyone=everyone,
        since=server.started_at,
        on_commit=server.changed.set,
    )
    action_log.info("Erased %s", report)
    return report.as_result()


def resolve_filters(server: ServerState, query: parameters.HistoryFilter) -> Filters:
    with server.database.read() as transaction:
        return resolve(transaction, FilterText(*(getattr(query, name) for name in FilterText.__struct_fields__)))


def session_ref(server: ServerState, session_id: str, query: parameters.SessionFilter) -> SessionRef:
    in_projects = None
    if query.project is not None:
        with server.database.read() as transaction:
            in_projects = projects.matching(transaction, query.project)
    return SessionRef(session_id, "id", query.agent, getattr(query, "scope", None), query.user, in_projects)


def _replace_text_with_html(item: Item, *, is_whole: bool) -> None:
    from moorage.render.timeline.html import body

    if len(item.data) > _MAX_IMAGE_LENGTH and not is_whole:
        item.data, item.cut = "", True
    item.html = body(item)
    item.text = item.input = ""
