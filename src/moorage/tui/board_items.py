"""The runs and sessions that the board holds, and the filter that chose them."""

import re
from collections.abc import Callable

from moorage.query.filters import FilterText
from moorage.services.results import Archive, Run, Runs, Session, Sessions
from moorage.tui import rows
from moorage.tui.backend import Erased, is_among
from moorage.tui.connection import Connection
from moorage.tui.session_address import address_of

_PAGE = 200
_TERM = re.compile(rf"""(?<!\S)({"|".join(FilterText.__struct_fields__)}):(?:"([^"]*)"|(\S+))""")


def as_parameters(typed: str) -> dict[str, str]:
    """A filter such as `agent:codex since:7d flaky test`."""
    given = {name: quoted or bare for name, quoted, bare in _TERM.findall(typed)}
    return given | ({"words": words} if (words := " ".join(_TERM.sub("", typed).split())) else {})


class Listing:
    def __init__(self, link: Connection, on_change: Callable[[], None], typed: str) -> None:
        self._link, self._on_change = link, on_change
        self.filter, self.has_history = typed, False
        self.archive: Archive | None = None
        self.is_loaded = False
        self.next_cursor: str | None = None
        self._runs: list[Run] = []
        self._sessions: list[Session] = []

    def rows(self) -> list[rows.Row]:
        wanted = as_parameters(self.filter)
        return rows.ordered([run for run in self._runs if _matches(run, wanted)], self._sessions)

    def start_over(self) -> None:
        self._sessions, self.next_cursor, self.is_loaded = [], None, False

    def keep_first_page(self) -> None:
        """The next refresh replaces that, and nothing would ever correct the rest."""
        if len(self._sessions) > _PAGE:
            self._sessions = self._sessions[:_PAGE]
        self.next_cursor = None

    def forget(self, erased: Erased) -> None:
        self._sessions = [each for each in self._sessions if not is_among(each.id, erased)]
        for run in self._runs:
            if erased is None or is_among(run.session_id, erased):
                run.task = run.session_id = None
        self._on_change()

    async def refresh_runs(self) -> None:
        self._runs = [run for run in (await self._link.get(Runs, "/v1/runs")).runs if run.state != "deleted"]
        self._on_change()

    async def refresh_sessions(self) -> None:
        page, older = await self._page(None), []
        if page.next_cursor and len(self._sessions) > _PAGE:
            fresh, oldest = {address_of(each) for each in page.sessions}, page.sessions[-1].updated_at
            older = [each for each in self._sessions if address_of(each) not in fresh and each.updated_at <= oldest]
            if not any(address_of(each) == address_of(page.sessions[-1]) for each in self._sessions):
                older = []  # more than a page has come, so there is a gap
        self._sessions, self.next_cursor = page.sessions + older, self.next_cursor if older else page.next_cursor
        self.archive, self.is_loaded = page.archive or None, True
        self._on_change()

    async def load_more(self) -> None:
        cursor = self.next_cursor
        page = await self._page(cursor)
        if cursor == self.next_cursor:
            held = {address_of(each) for each in self._sessions}
            self._sessions += [each for each in page.sessions if address_of(each) not in held]
            self.next_cursor = page.next_cursor
            self._on_change()

    async def _page(self, cursor: str | None) -> Sessions:
        asked = {"archived": self.has_history or None, "cursor": cursor, **as_parameters(self.filter)}
        return await self._link.get(Sessions, "/v1/sessions", subagents=False, limit=_PAGE, **asked)


def _matches(run: Run, wanted: dict[str, str]) -> bool:
    name = f"{run.num} {run.name} {run.task or ''} {run.project or ''} {run.session_id or ''}".casefold()
    project = wanted.get("project", "").rstrip("/").casefold()
    return (
        wanted.get("agent", run.agent) == run.agent
        and project in (run.project or "").casefold()
        and all(word in name for word in wanted.get("words", "").casefold().split())
    )
