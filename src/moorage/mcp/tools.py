"""The implementation of each MCP tool."""

from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from moorage.core.errors import InvalidInput, NotFound
from moorage.core.model import Filters, Totals
from moorage.core.redaction import mask_title
from moorage.core.text import count, one_line
from moorage.indexes import projects
from moorage.mcp.cursors import more_note, parse_cursor
from moorage.mcp.token_budget import Answer
from moorage.mcp.views import SessionViews, View
from moorage.platform.config import Config
from moorage.query import cost, search
from moorage.query.filters import FilterText, resolve
from moorage.query.session_names import SessionRef, candidates, full_name
from moorage.query.sessions import Summary
from moorage.render import formatting
from moorage.services.context import Context
from moorage.services.search import search_history
from moorage.services.sessions import summarise
from moorage.services.usage import cost_report
from moorage.store import sessions
from moorage.store.database import Database, Transaction
from moorage.store.sessions import SessionRow

_MAX_ROWS = 100  # the most rows in one answer


class HistoryTools:
    """Answers the tools' calls from one store, optionally confined to one project."""

    def __init__(self, database: Database, config: Config, project: str | None) -> None:
        self._database = database
        self._context = Context.of(database, config)
        self._project = project

    def search(self, answer: Answer, query: str, filter_text: FilterText, cursor: str | None) -> str:
        if search.needs_scan(query, regex=False):
            raise InvalidInput("the query has no word", hint="Punctuation is not searched.")
        with self._database.read() as transaction:
            filters = self._filters(transaction, filter_text)
        start = min(parse_cursor(cursor)[0], 10_000)
        page_size = min(answer.room // 100 + 2, _MAX_ROWS)
        results = search_history(self._database, query, filters, start + page_size + 1, search.Options(redacts=True))
        with self._database.read() as transaction:
            rows = [
                f"{self._name(transaction, hit.session)} seq {hit.seq} · {hit.role}"
                f" · {_session_facts(hit.session, hit.project_label, hit.at)}\n  {hit.snippet}"
                for hit in results.hits[start:]
            ]
        if_none = "No hits. Every word must be in one entry; end one with * for its start."
        page = _page(answer, rows, start, page_size, if_none)
        return f"{page}\nThe latest history may be missing." if results.note else page

    def sessions(self, answer: Answer, words: str, filter_text: FilterText, cursor: str | None) -> str:
        with self._database.read() as transaction:
            start = parse_cursor(cursor)[0]
            wanted = words.casefold().split()
            filters = self._filters(transaction, filter_text)
            newest = sessions.newest(transaction, filters, everything=False, limit=None)
            matching = (
                row for row in newest if all(word in (mask_title(row.title) or "").casefold() for word in wanted)
            )
            page = list(islice(matching if wanted else newest, start, start + _MAX_ROWS + 1))
            summaries = summarise(self._context, transaction, page, filters)
            rows = [f"{self._name(transaction, summary.row)} · {_describe_session(summary)}" for summary in summaries]
        return _page(answer, rows, start, _MAX_ROWS, "No sessions.")

    def read(self, answer: Answer, name: str, view: View, around: int | None, cursor: str | None) -> str:
        with self._database.read() as transaction:
            return SessionViews(transaction, self._find(transaction, name), answer).read(view, around, cursor)

    def cost(self, answer: Answer, by: str, filter_text: FilterText, cursor: str | None) -> str:
        with self._database.read() as transaction:
            filters = self._filters(transaction, filter_text)
        report = cost_report(self._context, by, filters)
        start = parse_cursor(cursor)[0]
        ordered = report.rows[::-1] if by in cost.TIME_GROUPS else report.rows
        answer.add(
            " ".join(
                [
                    f"Total: {_describe_cost(report.total)}",
                    *(f"({note})" for note in formatting.shortfalls(report.total)),
                ]
            )
        )
        rows = [
            f"{one_line(row.key, 100)} {one_line(mask_title(row.title) or '', 60)}".strip()
            + f": {_describe_cost(row.totals)}"
            for row in ordered[start : start + _MAX_ROWS + 1]
        ]
        return _page(answer, rows, start, _MAX_ROWS, "")

    def _filters(self, transaction: Transaction, filter_text: FilterText) -> Filters:
        """Resolve the caller's filters, and narrow them to the project that the server is confined to."""
        filters = resolve(transaction, filter_text)
        if self._project is None:
            return filters
        allowed = projects.matching(transaction, self._project)
        if len(allowed) > 1:
            hint = "The person has to start this server with one project's path."
            raise InvalidInput("several projects have the name that this server is confined to", hint=hint)
        return replace(filters, projects=tuple(p for p in allowed if filters.projects is None or p in filters.projects))

    def _find(self, transaction: Transaction, name: str) -> SessionRow:
        """Find a session by name. Nothing about a session outside the project is revealed, not even in an error."""
        allowed = self._filters(transaction, FilterText()).projects
        matches = candidates(transaction, SessionRef(name, "prefix", projects=allowed))
        if len(matches) != 1:
            cause = f"{len(matches)} sessions have that id" if matches else "there is no such session"
            raise NotFound(cause, hint="Name it as `search` or `list_sessions` does.")
        return matches[0]

    def _name(self, transaction: Transaction, row: SessionRow) -> str:
        """Return a session's id, or its full name if another session has the same id."""
        return one_line(row.id if len(sessions.by_id(transaction, row.id)) == 1 else full_name(row))


def _page(answer: Answer, rows: Iterable[str], start: int, page_size: int, if_none: str) -> str:
    """Add rows until the answer is full, and end it with a cursor if some are left."""
    shown = 0
    for row in rows:
        if shown == page_size or not (answer.add(row) or (not shown and answer.add_truncated("", row))):
            return answer.text(more_note(str(start + shown)))
        shown += 1
    return answer.text("" if shown else if_none)


def _session_facts(row: SessionRow, project_label: str | None, at: int | None) -> str:
    facts = (
        row.agent,
        formatting.local_time(at or row.updated_at),
        project_label,
        row.user,
        mask_title(row.title),
    )
    return " · ".join(one_line(fact, 70) for fact in facts if fact)


def _describe_session(summary: Summary) -> str:
    size = count(summary.row.event_count, "entry", "entries")
    spent = formatting.dollars(summary.totals)
    if summary.lifetime:
        spent += " in that period"
    return f"{_session_facts(summary.row, summary.project_label, None)} · {size} · {spent}"


def _describe_cost(totals: Totals) -> str:
    return f"{formatting.dollars(totals)} at API prices, {formatting.tokens(totals, exact=True)} tokens"
