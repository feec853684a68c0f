"""The screen that searches as the user types."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from moorage.core.text import one_line
from moorage.render import formatting
from moorage.services.results import Hit, Hits
from moorage.tui.backend import Erased, RequestFailed, is_erased
from moorage.tui.base_screen import Line, StateLine, View, fit_to_width, footer
from moorage.tui.connection import Repeater
from moorage.tui.dialogs import text_input
from moorage.tui.session_address import address_of, epoch_millis
from moorage.tui.virtual_list import Chooser

_MAX_HITS = 50
_TYPING_SECONDS = 0.08
_BEFORE_A_MATCH = 24  # characters
_EMPTY_QUERY_HINT = 'Type to search every session: prompts, replies, tool calls and output.\nQuote a "whole phrase".'


class SearchView(View[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", "choose", key_display="↑ ↓"),
        Binding("down", "move(1)"),
        Binding("pageup", "move(-8)"),
        Binding("pagedown", "move(8)"),
        Binding("enter", "open", "open at the hit", priority=True),
        Binding("escape", "app.pop_screen", "back"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._input = text_input(hint="Search")
        self.chooser: Chooser[Hit] = Chooser(_draw, lambda hit: (address_of(hit), hit.seq), lines=2)
        self.chooser.can_focus = False
        self._shown_query = ""  # the query whose hits are shown
        self._opens_when_loaded = False  # Enter was pressed before the hits arrived
        self._searcher = Repeater(self, self._search, self._handle_failure, pause=0)

    def compose(self) -> ComposeResult:
        yield Horizontal(Line(Text("/", "bold blue")), self._input, id="heading")
        yield from (self.chooser, StateLine(), footer(self.BINDINGS))

    def on_mount(self) -> None:
        self.chooser.show([], _EMPTY_QUERY_HINT)

    def on_screen_resume(self) -> None:
        if self._shown_query != self._input.value:
            self._searcher.now()

    def on_input_changed(self) -> None:
        self._searcher.now(_TYPING_SECONDS)

    def on_chooser_chosen(self) -> None:
        self.action_open()

    def forget(self, erased: Erased) -> None:
        self.chooser.show([hit for hit in self.chooser.rows if not is_erased(hit.session_id, erased)], "No hits.")

    def reload(self) -> None:
        self._shown_query = ""
        self._searcher.now()

    def action_move(self, by: int) -> None:
        self.chooser.action_move(by)

    def action_open(self) -> None:
        self._opens_when_loaded = self._shown_query != self._input.value
        hit = self.chooser.selected
        if hit and not self._opens_when_loaded:
            self.dashboard.open_timeline(
                address_of(hit), hit.seq, [hit.snippet[start:end] for start, end in hit.highlights if end > start]
            )

    async def _search(self) -> None:
        typed = self._input.value
        if typed.strip():
            # The last word may be unfinished, so it is matched as a prefix.
            query = f"{typed}*" if len(typed) > 1 and typed[-2:].isalnum() else typed
            hits = (await self.dashboard.connection.get(Hits, "/v1/search", q=query, limit=_MAX_HITS)).hits
            self.chooser.show(
                hits, "No hits. Every word must be in one entry; try fewer.", reset_cursor=typed != self._shown_query
            )
        else:
            self.chooser.show([], _EMPTY_QUERY_HINT)
        self._shown_query = typed
        if self._opens_when_loaded:
            self.action_open()

    def _handle_failure(self, failure: RequestFailed) -> None:
        self.chooser.show([], one_line(f"Cannot search: {failure}"))


def _draw(hit: Hit, width: int) -> list[Text]:
    details = one_line(
        " · ".join(filter(None, (hit.role, hit.agent, hit.project_label, formatting.age(epoch_millis(hit.at)))))
    )
    title = fit_to_width(one_line(hit.title or hit.session_id, 200), width - len(details) - 2, "bold")
    snippet = Text("".join(letter if letter.isprintable() else " " for letter in hit.snippet))
    for start, end in hit.highlights:
        snippet.stylize("bold underline yellow", start, end)
    skipped = hit.highlights[0][0] - _BEFORE_A_MATCH if hit.highlights else 0
    if skipped > 0 and snippet.cell_len > width - 2:
        snippet = Text("…") + snippet[skipped:]
    return [Text.assemble(title, (f"  {details}", "dim")), fit_to_width(Text("  ") + snippet, width)]
