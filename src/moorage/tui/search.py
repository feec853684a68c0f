"""The screen that searches as the user types."""

from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input

from moorage.core.text import one_line
from moorage.services.results import Hits
from moorage.tui.backend import Erased, RequestFailed
from moorage.tui.base_screen import Line, StateLine, View, footer
from moorage.tui.connection import Repeater
from moorage.tui.dialogs import TextCheckbox, text_input
from moorage.tui.hit_list import HitList
from moorage.tui.search_filters import RoleChoice, SearchFilters

_MAX_HITS = 50
_TYPING_SECONDS = 0.08
_EMPTY_QUERY_HINT = """Type to search every session: prompts, replies, tool calls and output.
Ask a question, give some keywords, or quote a "whole phrase".
Tab moves to the filters, where Space changes the role or ticks a box."""


class SearchView(View[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", "choose", key_display="↑ ↓"),
        Binding("down", "move(1)"),
        Binding("pageup", "move(-8)"),
        Binding("pagedown", "move(8)"),
        Binding("enter", "open", "open", priority=True),
        Binding("tab", "app.focus_next", "filters"),
        Binding("ctrl+l", "similar", "sessions like this", key_display="Ctrl+L"),
        Binding("escape", "app.pop_screen", "back"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._input = text_input(hint="Search")
        self._filters = SearchFilters()
        self._note = Line(id="search-note")
        self.chooser = HitList()
        self.chooser.can_focus = False
        self._shown: dict[str, object] | None = None  # the parameters of the search whose hits are shown
        self._when_loaded: Callable[[], None] | None = None  # what a key asked for before the hits arrived
        self._searcher = Repeater(self, self._search, self._handle_failure, pause=0)

    def compose(self) -> ComposeResult:
        yield Horizontal(Line(Text("/", "bold blue")), self._input, id="query")
        yield from (self._filters, self._note, self.chooser, StateLine(), footer(self.BINDINGS))

    def on_mount(self) -> None:
        self._show(Hits([]), _EMPTY_QUERY_HINT)

    def on_screen_resume(self) -> None:
        if self._shown != self._parameters:
            self._searcher.now()

    @on(Input.Changed)
    @on(TextCheckbox.Changed)
    @on(RoleChoice.Changed)
    def _search_again(self) -> None:
        self._searcher.now(_TYPING_SECONDS)

    def on_chooser_chosen(self) -> None:
        self.action_open()

    def forget(self, erased: Erased) -> None:
        self.chooser.forget(erased)
        self._show_note("")  # a corrected spelling may be a word of an erased session
        self._searcher.now()

    def reload(self) -> None:
        self._shown = None
        self._searcher.now()

    def action_move(self, by: int) -> None:
        self.chooser.action_move(by)

    def action_open(self) -> None:
        self._with_current_hits(self.chooser.open_selected)

    def action_similar(self) -> None:
        self._with_current_hits(self.chooser.open_similar)

    def _with_current_hits(self, action: Callable[[], None]) -> None:
        """Act on the selected hit. If the hits shown are for an earlier search, wait until the right ones arrive."""
        self._when_loaded = action if self._shown != self._parameters else None
        if self._when_loaded is None:
            action()

    @property
    def _parameters(self) -> dict[str, object]:
        return {"q": self._input.value, **self._filters.parameters}

    async def _search(self) -> None:
        parameters = self._parameters
        if self._input.value.strip():
            advice = "Try other words, or fewer filters." if self._filters.parameters else "Try other words."
            found = await self.dashboard.connection.get(Hits, "/v1/search", **parameters, typing=True, limit=_MAX_HITS)
            self._show(found, f"No hits. {advice}", reset_cursor=parameters != self._shown)
        else:
            self._show(Hits([]), _EMPTY_QUERY_HINT)
        self._shown = parameters
        if self._when_loaded:
            self._with_current_hits(self._when_loaded)

    def _handle_failure(self, failure: RequestFailed) -> None:
        self._when_loaded = None
        self._show(Hits([]), one_line(f"Cannot search: {failure}"))

    def _show(self, found: Hits, empty_text: str, *, reset_cursor: bool = False) -> None:
        self.chooser.show_hits(found.hits, empty_text, reset_cursor=reset_cursor)
        self._show_note(found.note or "")

    def _show_note(self, note: str) -> None:
        self._note.show(Text(one_line(note, 400), "yellow"))
        self._note.display = bool(note)
