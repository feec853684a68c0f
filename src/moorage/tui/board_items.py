"""The runs and sessions that the board has loaded, and the filter that selects them."""

import re
from collections.abc import Callable

from moorage.query.filters import FilterText
from moorage.services.results import Archive, Session, Sessions
from moorage.services.run_results import Run, Runs
from moorage.tui import rows
from moorage.tui.backend import Erased, is_erased
from moorage.tui.connection import Connection
from moorage.tui.session_address import address_of

_PAGE_SIZE = 200
_TERM = re.compile(rf"""(?<!\S)({"|".join(FilterText.__struct_fields__)}):(?:"([^"]*)"|(\S+))""")


def parse_filter(filter_text: str) -> dict[str, str]:
    """Turn a filter such as `agent:codex since:7d flaky test` into query parameters."""
    parameters = {name: quoted or bare for name, quoted, bare in _TERM.findall(filter_text)}
    words = " ".join(_TERM.sub("", filter_text).split())
    if words:
        parameters["words"] = words
    return parameters


class Listing:
    """The board's rows, loaded a page at a time."""

    def __init__(self, connection: Connection, on_change: Callable[[], None], filter_text: str) -> None:
        self._connection, self._on_change = connection, on_change
        self.filter = filter_text
        self.includes_archive = True
        self.archive: Archive | None = None
        self.is_loaded = False
        self.next_cursor: str | None = None
        self._runs: list[Run] = []
        self._sessions: list[Session] = []

    def rows(self) -> list[rows.Row]:
        parameters = parse_filter(self.filter)
        return rows.ordered([run for run in self._runs if _matches(run, parameters)], self._sessions)

    def start_over(self) -> None:
        self._sessions = []
        self.next_cursor = None
        self.is_loaded = False

    def keep_first_page(self) -> None:
        """Drop all but the first page of sessions, because a refresh corrects only that page."""
        if len(self._sessions) > _PAGE_SIZE:
            self._sessions = self._sessions[:_PAGE_SIZE]
        self.next_cursor = None

    def forget(self, erased: Erased) -> None:
        self._sessions = [session for session in self._sessions if not is_erased(session.id, erased)]
        for run in self._runs:
            if erased is None or is_erased(run.session_id, erased):
                run.task = run.session_id = None
        self._on_change()

    async def refresh_runs(self) -> None:
        self._runs = [run for run in (await self._connection.get(Runs, "/v1/runs")).runs if run.state != "deleted"]
        self._on_change()

    async def refresh_sessions(self) -> None:
        """Load the first page again. Keep the older pages if they still join up with it."""
        page = await self._fetch_page(None)
        older = []
        if page.next_cursor and len(self._sessions) > _PAGE_SIZE:
            fresh = {address_of(session) for session in page.sessions}
            oldest = page.sessions[-1].updated_at
            older = [
                session
                for session in self._sessions
                if address_of(session) not in fresh and session.updated_at <= oldest
            ]
            if not any(address_of(session) == address_of(page.sessions[-1]) for session in self._sessions):
                older = []  # more than a page of new sessions arrived, so there is a gap
        self._sessions = page.sessions + older
        if not older:
            self.next_cursor = page.next_cursor
        self.archive = page.archive or None
        self.is_loaded = True
        self._on_change()

    async def load_more(self) -> None:
        cursor = self.next_cursor
        page = await self._fetch_page(cursor)
        if cursor == self.next_cursor:
            loaded = {address_of(session) for session in self._sessions}
            self._sessions += [session for session in page.sessions if address_of(session) not in loaded]
            self.next_cursor = page.next_cursor
            self._on_change()

    async def _fetch_page(self, cursor: str | None) -> Sessions:
        parameters = {"archived": self.includes_archive or None, "cursor": cursor, **parse_filter(self.filter)}
        return await self._connection.get(Sessions, "/v1/sessions", subagents=False, limit=_PAGE_SIZE, **parameters)


def _matches(run: Run, parameters: dict[str, str]) -> bool:
    name = f"{run.num} {run.name} {run.task or ''} {run.project or ''} {run.session_id or ''}".casefold()
    project = parameters.get("project", "").rstrip("/").casefold()
    return (
        parameters.get("agent", run.agent) == run.agent
        and project in (run.project or "").casefold()
        and all(word in name for word in parameters.get("words", "").casefold().split())
    )
