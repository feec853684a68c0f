"""The dashboard: it hears of changes, and passes them on to its screens."""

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
from moorage.services.results import Status
from moorage.tui.backend import Backend, Changes, Erased, RequestFailed, is_among
from moorage.tui.base_screen import ERASING, StateLine, View
from moorage.tui.board import Board
from moorage.tui.dashboard import Dashboard
from moorage.tui.run_commands import RunCommands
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

    def __init__(self, backend: Backend, controls: RunCommands | None, typed_filter: str = "") -> None:
        super().__init__(backend, controls)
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
        in_background(self, self._watch_status)

    async def on_event(self, event: events.Event) -> None:
        """Keys that come in one burst with the key that opens a screen are for that screen."""
        screen = self.screen if isinstance(event, events.Key) and not event.is_forwarded else None
        await super().on_event(event)
        if screen and self.screen_stack and (opened := self.screen) is not screen and not opened.is_mounted:
            await AwaitMount(opened, [opened])
            opened.focused or opened.focus_next()

    def read(self, named: SessionAddress, around: int | None = None, words: Sequence[str] = ()) -> None:
        from moorage.tui.timeline import TimelineView

        self.push_screen(TimelineView(named, around, words))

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
        self.link.outdate()
        if doomed := [view for view in self._views() if is_among(view.about, erased)]:
            self.close(doomed[0])
            if ERASING not in self._doing:  # or its own answer says so
                self.say("That session has been erased.")
        for view in self._views():
            view.forget(erased)

    def reload(self) -> None:
        self.link.outdate()
        for view in self._views():
            view.reload()

    def refresh_runs(self) -> None:
        self.board.refresh_runs()

    def close(self, view: Screen[Any]) -> None:
        """With all that was opened from it."""
        while view in self.screen_stack:
            self.pop_screen()

    def show_state(self) -> None:
        status, name = self._status, self.link.backend.name
        notes = [Text(self._outage, "bold red")] if self._outage else []
        notes += [Text(doing, "yellow") for doing in self._doing]
        if status and not status.history_enabled:
            notes.append(Text("Capture is off", "yellow"))
        if status:
            notes += [Text(f"{one_line(host, 30)} is stale", "yellow") for host in status.stale_hosts]
        if self._is_catching_up() and not self._outage:
            notes.append(Text("Catching up…", "dim"))
        place = []
        if name and not self._outage:
            place.append(Text(name + "".join(f", no {feature}" for feature in sorted(self._lacking)), "dim"))
        for view in self._views():
            for line in view.query(StateLine):
                line.show(Text(" · ").join([*notes, *(self.board.notes() if view is self.board else ()), *place]))

    def _is_catching_up(self) -> bool:
        return self._status is not None and self._status.capturing and not self._status.caught_up

    def _views(self) -> list[View[Any]]:
        return [screen for screen in self.screen_stack if isinstance(screen, View)]

    async def _listen(self) -> None:
        backend = self.link.backend
        while True:
            try:
                async with aclosing(backend.changes()) as heard:
                    async for changes in heard:
                        self._hear(changes)
            except RequestFailed as trouble:
                self.link.is_up.clear()
                self._outage = one_line(f"No connection to {backend.name or 'the store'}, trying again: {trouble}")
                self.show_state()
            await asyncio.sleep(_RETRY_SECONDS)

    def _hear(self, changes: Changes) -> None:
        if not self.link.is_up.is_set():
            self.link.is_up.set()
            changes.unknown = bool(self._outage)
            self._outage = self._complaint = ""
            self.show_state()
        if changes.erased:
            self.forget(changes.erased)
        if changes.unknown:
            self.reload()
        elif changes.written or changes.replaced:
            for view in self._views():
                view.changed(changes)

    async def _watch_status(self) -> None:
        await self.board.has_rows.wait()
        self.link.backend.catch_up()
        while True:
            try:
                self._status = await self.link.get(Status, "/v1/status")
                self.show_state()
            except RequestFailed:
                self._status = None  # the line of state says what is wrong, if anything is
            await asyncio.sleep(_STATUS_SECONDS if self._is_catching_up() else 3 * _STATUS_SECONDS)


class Notices(logging.Handler):
    """What a server would log, which would otherwise be written across the screen."""

    def __init__(self, top: Dashboard) -> None:
        super().__init__(logging.ERROR)
        self._top = top

    def emit(self, record: logging.LogRecord) -> None:
        self._top.say(record.getMessage(), is_bad=True)
