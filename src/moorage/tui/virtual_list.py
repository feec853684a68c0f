"""A list of any length, of which only the rows in view are drawn."""

from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar, Generic, TypeVar

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from moorage.tui.base_screen import fitted

_T = TypeVar("_T")


class Chooser(Widget, Generic[_T], can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", tooltip="Move"),
        Binding("down,j", "move(1)", tooltip="Move"),
        Binding("pageup", "page(-1)", tooltip="Move a page"),
        Binding("pagedown", "page(1)", tooltip="Move a page"),
        Binding("home,g", "page(-1000000)", tooltip="To the start"),
        Binding("end,G", "page(1000000)", tooltip="To the end"),
    ]

    class Moved(Message):
        pass

    class Chosen(Message):
        pass

    def __init__(
        self, draw: Callable[[_T, int], list[Text]], identify: Callable[[_T], Hashable], lines: int = 1
    ) -> None:
        super().__init__()
        self._draw, self._identify, self._lines = draw, identify, lines
        self.rows: Sequence[_T] = []
        self.cursor = self._first = 0
        self._has_moved = False  # until then, the cursor stays on the first row, whatever comes to be there
        self._when_empty: list[str] = []

    @property
    def selected(self) -> _T | None:
        return self.rows[self.cursor] if self.rows else None

    def show(self, rows: Sequence[_T], when_empty: str = "", *, afresh: bool = False) -> None:
        self._has_moved &= not afresh
        before = self._identify(self.rows[self.cursor]) if self.rows and self._has_moved else None
        self.rows, self._when_empty = rows, when_empty.split("\n")
        place = next((at for at, row in enumerate(rows) if self._identify(row) == before), self.cursor) if before else 0
        self._first = self._first and self._first + place - self.cursor
        self._place(place)

    def action_move(self, by: int) -> None:
        self._has_moved = True
        self._place(self.cursor + by)

    def action_page(self, by: int) -> None:
        self.action_move(by * self._room)

    def on_resize(self) -> None:
        self._place(self.cursor)

    def on_click(self, event: events.Click) -> None:
        if (place := self._first + event.y // self._lines) < len(self.rows):
            self.action_move(place - self.cursor)
            if event.chain > 1:
                self.post_message(self.Chosen())

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def render_line(self, y: int) -> Strip:
        width, place = self.size.width, self._first + y // self._lines
        if not self.rows:
            line = Text(f"  {self._when_empty[y - 1]}" if 0 < y <= len(self._when_empty) else "", "dim")
        elif place >= len(self.rows) or y >= self._room * self._lines:
            line = Text()
        else:
            line = Text(" ") + self._draw(self.rows[place], width - 2)[y % self._lines]
            if place == self.cursor:
                marks = [span for span in line.spans if "underline" in str(span.style)]
                line = fitted(line.plain, width, "reverse blue")
                for mark in marks:
                    line.stylize("bold underline", mark.start, mark.end)
        segments = Segment.apply_style(Text.assemble(line).render(self.app.console), self.rich_style)
        return Strip(segments).adjust_cell_length(width, self.rich_style)

    @property
    def _room(self) -> int:
        return max(self.size.height // self._lines, 1)

    def _place(self, cursor: int) -> None:
        self.cursor = max(min(cursor, len(self.rows) - 1), 0)
        first = min(self._first, self.cursor, len(self.rows) - self._room)
        self._first = max(first, self.cursor - self._room + 1, 0)
        self.refresh()
        self.post_message(self.Moved())
