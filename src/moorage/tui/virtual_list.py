"""A list widget of any length, which draws only the rows in view."""

from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar, Generic, TypeVar

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from moorage.tui.base_screen import fit_to_width

_T = TypeVar("_T")


class Chooser(Widget, Generic[_T], can_focus=True):
    """A list with a cursor. `draw` gives a row's lines, and `identify` recognises a row when the list changes."""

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
        self._draw, self._identify, self._lines_per_row = draw, identify, lines
        self.rows: Sequence[_T] = []
        self.cursor = self._top_row = 0
        self._has_moved = False  # until the user moves it, the cursor stays on whichever row is first
        self._empty_lines: list[str] = []

    @property
    def selected(self) -> _T | None:
        return self.rows[self.cursor] if self.rows else None

    def show(self, rows: Sequence[_T], empty_text: str = "", *, reset_cursor: bool = False) -> None:
        """Replace the rows, keeping the cursor on the same row if the user has moved it."""
        if reset_cursor:
            self._has_moved = False
        selected_id = self._identify(self.rows[self.cursor]) if self.rows and self._has_moved else None
        self.rows = rows
        self._empty_lines = empty_text.split("\n")
        index = (
            next((i for i, row in enumerate(rows) if self._identify(row) == selected_id), self.cursor)
            if selected_id
            else 0
        )
        if self._top_row:
            self._top_row += index - self.cursor
        self._set_cursor(index)

    def action_move(self, by: int) -> None:
        self._has_moved = True
        self._set_cursor(self.cursor + by)

    def action_page(self, by: int) -> None:
        self.action_move(by * self._rows_per_page)

    def on_resize(self) -> None:
        self._set_cursor(self.cursor)

    def on_click(self, event: events.Click) -> None:
        index = self._top_row + event.y // self._lines_per_row
        if index < len(self.rows):
            self.action_move(index - self.cursor)
            if event.chain > 1:
                self.post_message(self.Chosen())

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        index = self._top_row + y // self._lines_per_row
        if not self.rows:
            line = Text(f"  {self._empty_lines[y - 1]}" if 0 < y <= len(self._empty_lines) else "", "dim")
        elif index >= len(self.rows) or y >= self._rows_per_page * self._lines_per_row:
            line = Text()
        else:
            line = Text(" ") + self._draw(self.rows[index], width - 2)[y % self._lines_per_row]
            if index == self.cursor:
                highlights = [span for span in line.spans if "underline" in str(span.style)]
                line = fit_to_width(line.plain, width, "reverse blue")
                for highlight in highlights:
                    line.stylize("bold underline", highlight.start, highlight.end)
        segments = Segment.apply_style(Text.assemble(line).render(self.app.console), self.rich_style)
        return Strip(segments).adjust_cell_length(width, self.rich_style)

    @property
    def _rows_per_page(self) -> int:
        return max(self.size.height // self._lines_per_row, 1)

    def _set_cursor(self, cursor: int) -> None:
        self.cursor = max(min(cursor, len(self.rows) - 1), 0)
        first = min(self._top_row, self.cursor, len(self.rows) - self._rows_per_page)
        self._top_row = max(first, self.cursor - self._rows_per_page + 1, 0)
        self.refresh()
        self.post_message(self.Moved())
