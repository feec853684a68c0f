"""The dashboard: it hears of changes, and passes them on to its screens."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import aclosing, contextmanager
from functools import cached_property
from typing import Any, ClassVar, Literal

from rich.text import Text
from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.theme import Theme
from textual.widget import AwaitMount

from moorage.core.text import inert, one_line
from moorage.tui.backend import Backend, Changes, Declined, Trouble
from moorage.tui.base_screen import ERASING, Erased, StateLine, View, in_background, is_among
from moorage.tui.board import Board
from moorage.tui.connection import Link
from moorage.tui.records import Named, Status
from moorage.tui.run_commands import Controls

Feature = Literal["erasing", "archive"]

_RETRY_SECONDS = 1
_STATUS_SECONDS = 1
_LACKS = {
    "erasing": "This server does not erase. Use `moorage erase` on its machine.",
    "archive": "This server has no archive, so there is no more history to list.",
}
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


class Dashboard(App[None], inherit_bindings=False):
    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "search", tooltip="Search everything"),
        Binding("u", "usage", tooltip="Usage charts"),
        Binding("question_mark", "help", tooltip="These keys"),
        Binding("ctrl+c", "quit", tooltip="Quit"),
    ]

    def __init__(self, backend: Backend, controls: Controls | None, typed_filter: str = "") -> None:
        super().__init__()
        self.register_theme(_THEME)
        self.theme = _THEME.name
        self.link, self.controls, self._typed_filter = Link(backend), controls, typed_filter
        self._status = Status()
        self._outage = self._complaint = ""
        self._doing: list[str] = []
        self._lacking: set[Feature] = set()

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

    def read(self, named: Named, around: int | None = None, words: Sequence[str] = ()) -> None:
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

    def say(self, text: str, *, is_bad: bool = False) -> None:
        self.notify(
            inert(text)[:1500], severity="error" if is_bad else "information", timeout=15 if is_bad else 4, markup=False
        )

    def trouble(self, trouble: Trouble) -> None:
        """Of work that nobody asked for, and that is tried again: say it once. A lost server shows by itself."""
        if isinstance(trouble, Declined) and str(trouble) != self._complaint:
            self._complaint = str(trouble)
            self.say(self._complaint, is_bad=True)

    def lacks(self, feature: Feature) -> None:
        if feature not in self._lacking:
            self._lacking.add(feature)
            self.say(_LACKS[feature], is_bad=True)
            self.show_state()

    def can(self, feature: Feature) -> bool:
        if feature in self._lacking:
            self.bell()
        elif feature == "erasing" and not self._status.erasing:
            self.lacks(feature)
        return feature not in self._lacking

    @contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        self._doing.append(doing)
        self.show_state()
        try:
            yield
        finally:
            self._doing.remove(doing)
            self.show_state()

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

    def close(self, view: View[Any]) -> None:
        """With all that was opened from it."""
        while view in self.screen_stack:
            self.pop_screen()

    def show_state(self) -> None:
        status, name = self._status, self.link.backend.name
        notes = [Text(self._outage, "bold red")] * bool(self._outage) + [Text(each, "yellow") for each in self._doing]
        notes += [Text("Capture is off", "yellow")] * (not status.history_enabled)
        notes += [Text(f"{one_line(host, 30)} is stale", "yellow") for host in status.stale_hosts]
        notes += [Text("Catching up…", "dim")] * (status.capturing and not status.caught_up and not self._outage)
        place = [Text(name + "".join(f", no {each}" for each in sorted(self._lacking)), "dim")] * bool(
            name and not self._outage
        )
        for view in self._views():
            for line in view.query(StateLine):
                line.show(Text(" · ").join([*notes, *(self.board.notes() if view is self.board else ()), *place]))

    def _views(self) -> list[View[Any]]:
        return [screen for screen in self.screen_stack if isinstance(screen, View)]

    async def _listen(self) -> None:
        backend = self.link.backend
        while True:
            try:
                async with aclosing(backend.changes()) as heard:
                    async for changes in heard:
                        self._hear(changes)
            except Trouble as trouble:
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
            except Trouble:
                self._status = Status()  # the line of state says what is wrong, if anything is
            await asyncio.sleep(
                _STATUS_SECONDS if self._status.capturing and not self._status.caught_up else 3 * _STATUS_SECONDS
            )


class Notices(logging.Handler):
    """What a server would log, which would otherwise be written across the screen."""

    def __init__(self, top: Dashboard) -> None:
        super().__init__(logging.ERROR)
        self._top = top

    def emit(self, record: logging.LogRecord) -> None:
        self._top.say(record.getMessage(), is_bad=True)
