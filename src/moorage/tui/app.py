"""The dashboard application. It listens for changes and passes them on to its screens."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing
from functools import cached_property
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.theme import Theme
from textual.widget import AwaitMount

from moorage.core.text import one_line
from moorage.platform.config import Config
from moorage.services.results import Access, Status
from moorage.tui.backend import Backend, Changes, Erased, RequestFailed, is_erased
from moorage.tui.base_screen import ERASING, StateLine, View
from moorage.tui.board import Board
from moorage.tui.connection import is_missing_route
from moorage.tui.dashboard import Dashboard
from moorage.tui.session_address import SessionAddress
from moorage.tui.workers import in_background

_RETRY_SECONDS = 1
_STATUS_SECONDS = 1
# The terminal's own colours, which suit it whether it is light or dark.
_THEME = Theme(
    "terminal",
    **dict.fromkeys(("foreground", "background", "surface", "panel", "boost"), "ansi_default"),  # type: ignore[arg-type]
    primary="ansi_blue",
    secondary="ansi_cyan",
    accent="ansi_blue",
    warning="ansi_yellow",
    error="ansi_red",
    success="ansi_green",
    ansi=True,
    variables={"ansi-background": "ansi_default", "ansi-foreground": "ansi_default"},
)


class TopApp(Dashboard, inherit_bindings=False):
    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "search", tooltip="Search everything"),
        Binding("u", "usage", tooltip="Usage charts"),
        Binding("question_mark", "help", tooltip="These keys"),
        Binding("ctrl+c", "quit", tooltip="Quit"),
    ]

    def __init__(self, backend: Backend, local_config: Config | None, typed_filter: str = "") -> None:
        super().__init__(backend, local_config)
        self._typed_filter = typed_filter
        self._outage = ""
        self.register_theme(_THEME)
        self.theme = _THEME.name

    @cached_property
    def board(self) -> Board:
        return Board(self._typed_filter)

    def get_default_screen(self) -> Screen[Any]:
        return self.board

    def on_mount(self) -> None:
        in_background(self, self._listen)
        in_background(self, self._poll_status)

    async def on_event(self, event: events.Event) -> None:
        """Wait for a newly opened screen to mount, so that it gets the keys typed in the same burst."""
        screen = self.screen if isinstance(event, events.Key) and not event.is_forwarded else None
        await super().on_event(event)
        if not (screen and self.screen_stack):
            return
        opened = self.screen
        if opened is not screen and not opened.is_mounted:
            await AwaitMount(opened, [opened])
            if not opened.focused:
                opened.focus_next()

    def open_timeline(self, address: SessionAddress, around: int | None = None, words: Sequence[str] = ()) -> None:
        from moorage.tui.timeline import TimelineView

        self.push_screen(TimelineView(address, around, words))

    def open_similar(self, address: SessionAddress) -> None:
        from moorage.tui.similar import SimilarView

        self.push_screen(SimilarView(address))

    def action_search(self) -> None:
        from moorage.tui.search import SearchView

        self.push_screen(SearchView())

    def action_usage(self) -> None:
        from moorage.tui.usage import UsageView

        self.push_screen(UsageView())

    def action_help(self) -> None:
        from moorage.tui.help import Help

        self.push_screen(Help())

    def forget(self, erased: Erased) -> None:
        self.connection.invalidate()
        if erased_views := [view for view in self._views() if is_erased(view.session_id, erased)]:
            self.close_screen(erased_views[0])
            if ERASING not in self._activities:  # our own erasure reports its result itself
                self.show_message("That session has been erased.")
        for view in self._views():
            view.forget(erased)

    def reload(self) -> None:
        self.connection.invalidate()
        for view in self._views():
            view.reload()

    def refresh_runs(self) -> None:
        self.board.refresh_runs()

    def close_screen(self, view: Screen[Any]) -> None:
        """Close a screen and every screen that was opened from it."""
        while view in self.screen_stack:
            self.pop_screen()

    def show_state(self) -> None:
        status = self._status
        name = self.connection.backend.name
        notes = [Text(self._outage, "bold red")] if self._outage else []
        notes += [Text(activity, "yellow") for activity in self._activities]
        if status and not status.history_enabled:
            notes.append(Text("Capture is off", "yellow"))
        if status:
            notes += [Text(f"{one_line(host, 30)} is stale", "yellow") for host in status.stale_hosts]
        if self._is_catching_up() and not self._outage:
            notes.append(Text("Catching up…", "dim"))
        server_notes = []
        if name and not self._outage:
            server_notes.append(
                Text(name + "".join(f", no {feature}" for feature in sorted(self._missing_features)), "dim")
            )
        for view in self._views():
            for line in view.query(StateLine):
                line.show(
                    Text(" · ").join([*notes, *(self.board.notes() if view is self.board else ()), *server_notes])
                )

    def _is_catching_up(self) -> bool:
        return self._status is not None and self._status.capturing and not self._status.caught_up

    def _views(self) -> list[View[Any]]:
        return [screen for screen in self.screen_stack if isinstance(screen, View)]

    async def _listen(self) -> None:
        backend = self.connection.backend
        while True:
            try:
                async with aclosing(backend.changes()) as stream:
                    async for changes in stream:
                        self._apply_changes(changes)
            except RequestFailed as failure:
                self.connection.is_listening.clear()
                self._outage = one_line(f"No connection to {backend.name or 'the store'}, trying again: {failure}")
                self.show_state()
            await asyncio.sleep(_RETRY_SECONDS)

    def _apply_changes(self, changes: Changes) -> None:
        """Pass one batch of changes to the screens. After an outage, reload them all."""
        if not self.connection.is_listening.is_set():
            self.connection.is_listening.set()
            changes.unknown = bool(self._outage)
            self._outage = self._last_failure = ""
            self.show_state()
        if changes.erased:
            self.forget(changes.erased)
        if changes.unknown:
            self.reload()
        elif changes.written or changes.replaced:
            for view in self._views():
                view.changed(changes)

    async def _ask_for_access(self) -> None:
        try:
            self.why_not_act = (await self.connection.get(Access, "/v1/access")).why_not
        except RequestFailed as failure:
            if is_missing_route(failure):
                self.why_not_act = "this server's version of Moorage has no routes for that"

    async def _poll_status(self) -> None:
        await self.board.has_rows.wait()
        self.connection.backend.start_syncing()
        if self.connection.backend.name:
            await self._ask_for_access()
        while True:
            try:
                self._status = await self.connection.get(Status, "/v1/status")
                self.show_state()
            except RequestFailed:
                self._status = None  # the state line says what is wrong, if anything is
            await asyncio.sleep(_STATUS_SECONDS if self._is_catching_up() else 3 * _STATUS_SECONDS)


class NotificationHandler(logging.Handler):
    """A log handler that shows errors as notifications, so that they are not written across the screen."""

    def __init__(self, dashboard: Dashboard) -> None:
        super().__init__(logging.ERROR)
        self._dashboard = dashboard

    def emit(self, record: logging.LogRecord) -> None:
        self._dashboard.show_message(record.getMessage(), is_error=True)
