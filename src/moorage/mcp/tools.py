"""The implementation of each MCP tool."""

import os
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.errors import InvalidInput, NotFound
from moorage.core.model import Filters, Totals
from moorage.core.redaction import mask_title
from moorage.core.text import count, one_line
from moorage.indexes import checkouts, projects
from moorage.mcp.cursors import more_note, parse_cursor
from moorage.mcp.token_budget import Answer
from moorage.mcp.views import SessionViews, View
from moorage.platform.config import Config
from moorage.query import cost, search
from moorage.query.filters import FilterText, resolve
from moorage.query.search.entry_filter import EntryFilter
from moorage.query.search.snippets import Hit
from moorage.query.session_names import SessionRef, candidates, full_name
from moorage.query.sessions import Summary
from moorage.render import formatting
from moorage.services.context import Context
from moorage.services.search import search_history, similar_sessions, within_file_and_branch
from moorage.services.sessions import with_title
from moorage.services.usage import cost_report
from moorage.store import sessions
from moorage.store.database import Database, Transaction
from moorage.store.sessions import SessionRow

_MAX_ROWS = 100  # the most rows in one answer


class SearchRequest(Struct):
    query: str
    like: str | None  # the name of a session, to find those like it
    exact: bool
    only: EntryFilter
    file: str | None
    branch: str | None


class HistoryTools:
    """Answers the tools' calls from one store, optionally confined to one project."""

    def __init__(self, database: Database, config: Config, project: str | None) -> None:
        self._database = database
        self._context = Context.of(database, config)
        self._project = project

    def search(self, answer: Answer, request: SearchRequest, filter_text: FilterText, cursor: str | None) -> str:
        if bool(request.query.strip()) == bool(request.like):
            raise InvalidInput("a search needs either `query` or `like`", hint="Pass one of them.")
        if search.needs_scan(request.query, regex=False):
            raise InvalidInput("the query has no word", hint="Punctuation is not searched.")
        start = min(parse_cursor(cursor)[0], 10_000)
        page_size = min(answer.room // 100 + 2, _MAX_ROWS)
        limit = max(start + page_size + 1, search.STABLE_LIMIT)
        options = search.Options(exact=request.exact, redacts=True, only=request.only)
        with self._database.read() as transaction:
            filters = self._filters(transaction, filter_text)
            like = self._find(transaction, request.like) if request.like else None
        filters = within_file_and_branch(self._database, filters, request.file, request.branch, redacts=True)
        if like:
            results = similar_sessions(self._database, like, filters, limit, options)
        else:
            results = search_history(self._database, request.query, filters, limit, options)
        for typed, used in results.corrections.items():
            answer.add(f"{one_line(typed, 30)} is not in the history, so {used} was searched for.")
        with self._database.read() as transaction:
            rows = [self._describe_hit(transaction, hit) for hit in results.hits[start:]]
        page = _page(answer, rows, start, page_size, "No hits. Try other words, or fewer filters.")
        return f"{page}\nThe latest history may be missing." if results.is_behind else page

    def _describe_hit(self, transaction: Transaction, hit: Hit) -> str:
        facts = (
            f"{self._name(transaction, hit.session)} seq {hit.seq}",
            hit.role,
            formatting.match_note(hit.match, hit.missing),
            _session_facts(hit.session, hit.project_label, hit.at),
        )
        return f"{' · '.join(filter(None, facts))}\n  {hit.snippet}"

    def sessions(self, answer: Answer, words: str, filter_text: FilterText, cursor: str | None) -> str:
        start = parse_cursor(cursor)[0]
        with self._database.read() as transaction:
            filters = self._filters(transaction, filter_text)
            summaries = with_title(self._context, transaction, filters, words, start=start, limit=_MAX_ROWS + 1)
            rows = [f"{self._name(transaction, summary.row)} · {_describe_session(summary)}" for summary in summaries]
        return _page(answer, rows, start, _MAX_ROWS, "No sessions.")

    def read(self, answer: Answer, name: str, view: View, around: int | None, cursor: str | None) -> str:
        with self._database.read() as transaction:
            return SessionViews(transaction, self._find(transaction, name), answer).read(view, around, cursor)

    def blame(
        self, answer: Answer, file: str | None, commit: str | None, folder: str | None, cursor: str | None
    ) -> str:
        from moorage.mcp import code_views
        from moorage.services.blame import blame_file
        from moorage.services.commits import sessions_behind

        if bool(file) == bool(commit):
            raise InvalidInput("this needs either `file` or `commit`", hint="Pass one of them.")
        if "\0" in f"{file}{folder}":
            raise InvalidInput("a path cannot have a NUL in it")
        folder = os.path.abspath(os.path.expanduser(folder or "."))
        with self._database.read() as transaction:
            visible = self._filters(transaction, FilterText())
            top = self._checkout_in_project(transaction, folder, visible) if self._project else None
        if file:
            rows = code_views.blame(
                blame_file(self._database, file, folder=folder, within=top, visible=visible, redacts=True)
            )
        else:
            rows = code_views.commits(sessions_behind(self._context, folder, commit or "", visible))
        start = parse_cursor(cursor)[0]
        return _page(answer, rows[start:], start, _MAX_ROWS, "Can't tell: no stored session is known to be behind it.")

    def _checkout_in_project(self, transaction: Transaction, folder: str, visible: Filters) -> str:
        """Return the top of the checkout that a folder is in, if the server is confined to that project."""
        if projects.of_folder(transaction, folder) not in (visible.projects or ()):
            raise InvalidInput("that folder is not in the project that this server is confined to")
        return os.path.realpath(checkouts.top_of(folder))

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
