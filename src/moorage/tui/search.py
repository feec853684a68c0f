"""The screen that searches as one types."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from moorage.core.text import one_line
from moorage.render import formatting
from moorage.services.results import Hit, Hits
from moorage.tui.backend import Erased, RequestFailed, is_among
from moorage.tui.base_screen import Line, StateLine, View, fitted, footer
from moorage.tui.connection import Repeater
from moorage.tui.dialogs import entry
from moorage.tui.session_address import address_of, millis
from moorage.tui.virtual_list import Chooser

_HITS = 50
_TYPING_SECONDS = 0.08
_BEFORE_A_MATCH = 24  # characters
_INVITATION = 'Type to search every session: prompts, replies, tool calls and output.\nQuote a "whole phrase".'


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
        self._input = entry(hint="Search")
        self.chooser: Chooser[Hit] = Chooser(_draw, lambda hit: (address_of(hit), hit.seq), lines=2)
        self.chooser.can_focus = False
        self._answered, self._opens_first = "", False
        self._searcher = Repeater(self, self._search, self._trouble, pause=0)

    def compose(self) -> ComposeResult:
        yield Horizontal(Line(Text("/", "bold blue")), self._input, id="heading")
        yield from (self.chooser, StateLine(), footer(self.BINDINGS))

    def on_mount(self) -> None:
        self.chooser.show([], _INVITATION)

    def on_screen_resume(self) -> None:
        if self._answered != self._input.value:
            self._searcher.now()

    def on_input_changed(self) -> None:
        self._searcher.now(_TYPING_SECONDS)

    def on_chooser_chosen(self) -> None:
        self.action_open()

    def forget(self, erased: Erased) -> None:
        self.chooser.show([hit for hit in self.chooser.rows if not is_among(hit.session_id, erased)], "No hits.")

    def reload(self) -> None:
        self._answered = ""
        self._searcher.now()

    def action_move(self, by: int) -> None:
        self.chooser.action_move(by)

    def action_open(self) -> None:
        self._opens_first = self._answered != self._input.value  # the hits that are shown are of an earlier query
        if (hit := self.chooser.selected) and not self._opens_first:
            self.top.read(
                address_of(hit), hit.seq, [hit.snippet[start:end] for start, end in hit.highlights if end > start]
            )

    async def _search(self) -> None:
        if (typed := self._input.value).strip():
            # The word that is being typed may go on.
            query = typed + "*" * (typed[-2:].isalnum() and len(typed) > 1)
            hits = (await self.top.link.get(Hits, "/v1/search", q=query, limit=_HITS)).hits
            self.chooser.show(
                hits, "No hits. Every word must be in one entry; try fewer.", afresh=typed != self._answered
            )
        else:
            self.chooser.show([], _INVITATION)
        self._answered = typed
        if self._opens_first:
            self.action_open()

    def _trouble(self, trouble: RequestFailed) -> None:
        self.chooser.show([], one_line(f"Cannot search: {trouble}"))


def _draw(hit: Hit, width: int) -> list[Text]:
    about = one_line(" · ".join(filter(None, (hit.role, hit.agent, hit.project_label, formatting.age(millis(hit.at))))))
    title = fitted(one_line(hit.title or hit.session_id, 200), width - len(about) - 2, "bold")
    snippet = Text("".join(letter if letter.isprintable() else " " for letter in hit.snippet))
    for start, end in hit.highlights:
        snippet.stylize("bold underline yellow", start, end)
    if hit.highlights and (skipped := hit.highlights[0][0] - _BEFORE_A_MATCH) > 0 and snippet.cell_len > width - 2:
        snippet = Text("…") + snippet[skipped:]
    return [Text.assemble(title, (f"  {about}", "dim")), fitted(Text("  ") + snippet, width)]
