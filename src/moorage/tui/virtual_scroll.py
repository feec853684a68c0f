"""A scrolling widget for items of any number and height, which lays out only those in view."""

import re
from collections.abc import Iterator
from typing import ClassVar

from msgspec import Struct
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from moorage.render.timeline.model import Item
from moorage.tui import item_lines
from moorage.tui.item_lines import Segments

_GUTTER = 2
_MAX_WIDTH = 140
_HIGHLIGHT = Style.parse("reverse yellow")
_BAR = Segment("▌ ", Style.parse("blue"))


class LoadedItem(Struct):
    """An item with its fold state, and its lines once they have been drawn."""

    item: Item
    is_open: bool
    lines: list[Segments] | None = None


class Scroll(Widget):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "step(-1)"),
        Binding("down,j", "step(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
    ]

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.loaded_items: list[LoadedItem] = []
        self.cursor = 0
        self.follows_tail = True  # the view stays on the last line as more arrive
        self.highlight_pattern: re.Pattern[str] | None = None
        self.empty_text = ""
        self._top_position = (0, 0)  # the item at the top, and how many of its lines are above that
        self._width = 0
        self._visible_lines: list[tuple[int, Segments]] = []
        self._scrolls_to_cursor = False

    @property
    def current(self) -> LoadedItem | None:
        return self.loaded_items[self.cursor] if self.loaded_items else None

    @property
    def in_view(self) -> range:
        return range(self._visible_lines[0][0], self._visible_lines[-1][0] + 1) if self._visible_lines else range(0)

    def splice(self, start: int, end: int, new: list[LoadedItem]) -> None:
        """Replace a range of items, keeping the view and the cursor on the same items."""
        self.loaded_items[start:end] = new
        grown = len(new) - (end - start)

        def moved(index: int) -> int:
            if index >= end:
                index += grown
            return max(min(index, len(self.loaded_items) - 1), 0)

        self.cursor = moved(self.cursor)
        self._top_position = (moved(self._top_position[0]), self._top_position[1])
        self.lay_out()

    def move_cursor_to(self, index: int) -> None:
        """Put the cursor on an item. Scroll so that it, or its first highlight, is a little below the top."""
        self.cursor = index
        self.follows_tail = False
        self._scrolls_to_cursor = True
        self.lay_out()

    def reveal(self) -> None:
        """Show as much of the cursor's item as fits, from its start. Call this after items change height."""
        if self.loaded_items and not self.follows_tail:
            start, end = (self.cursor, 0), (self.cursor, len(self._item_lines(self.cursor)))
            self._top_position = min(max(self._top_position, self._shifted(end, -self.size.height)), start)
        self.lay_out()

    def lay_out(self) -> None:
        width = min(self.size.width - _GUTTER - 1, _MAX_WIDTH)
        if width != self._width:
            self._width = width
            for loaded in self.loaded_items:
                loaded.lines = None
        self._visible_lines = []
        if self.loaded_items and self.size.height:
            if self._scrolls_to_cursor:
                highlighted_lines = (
                    i for i, line in enumerate(self._item_lines(self.cursor)) if any(self._find_highlights(line))
                )
                self._top_position = self._shifted((self.cursor, next(highlighted_lines, 0)), -self.size.height // 3)
                self._scrolls_to_cursor = False
            self._top_position = self._shifted(self._top_position, 0)
            if self.follows_tail or len(self._lines_from(self._top_position)) < self.size.height:
                self._top_position = self._bottom_position()
            self._visible_lines = self._lines_from(self._top_position)
            self.cursor = (
                len(self.loaded_items) - 1
                if self.follows_tail
                else min(max(self.cursor, self.in_view[0]), self.in_view[-1])
            )
        self.refresh()
        self.post_message(self.Moved())

    def action_step(self, by: int) -> None:
        """Move to the next or previous item, but scroll through a tall one a few lines at a time."""
        if not self._visible_lines:
            return
        self.follows_tail = False
        target = min(max(self.cursor + by, 0), len(self.loaded_items) - 1)
        if not self._hidden_lines(self.cursor, by):
            self.cursor = target
            self._top_position = self._shifted(
                self._top_position, by * min(self._hidden_lines(target, by), self.size.height // 2)
            )
        else:
            self._top_position = self._shifted(self._top_position, by * 2)
        self._after_scroll(is_down=by > 0 and self.cursor == len(self.loaded_items) - 1)

    def action_page(self, by: int) -> None:
        self._scroll_by(by * max(self.size.height - 2, 1))

    def on_resize(self) -> None:
        self.lay_out()

    def on_mouse_scroll_down(self) -> None:
        self._scroll_by(3)

    def on_mouse_scroll_up(self) -> None:
        self._scroll_by(-3)

    def on_click(self, event: events.Click) -> None:
        if self.can_focus and event.y < len(self._visible_lines):
            self.cursor = self._visible_lines[event.y][0]
            self.follows_tail = False
            self.lay_out()

    def render_line(self, y: int) -> Strip:
        if y < len(self._visible_lines):
            index, line = self._visible_lines[y]
            has_bar = self.can_focus and index == self.cursor and bool(line)
            segments = [_BAR if has_bar else Segment(" " * _GUTTER), *self._with_highlights(line)]
        elif y == 1 and not self.loaded_items:
            segments = [Segment(f"  {self.empty_text}", Style(dim=True))]
        else:
            segments = []
        return Strip(Segment.apply_style(segments, self.rich_style)).adjust_cell_length(
            self.size.width, self.rich_style
        )

    def _scroll_by(self, lines: int) -> None:
        if self._visible_lines:
            self.follows_tail = False
            self._top_position = self._shifted(self._top_position, lines)
            self._after_scroll(is_down=lines > 0)

    def _after_scroll(self, *, is_down: bool) -> None:
        self.follows_tail = (
            is_down and len(self._lines_from(self._top_position, extra=1)) <= self.size.height and self.is_at_the_end()
        )
        self.lay_out()

    def is_at_the_end(self) -> bool:
        """Return whether nothing comes after the loaded items."""
        return True

    def _hidden_lines(self, index: int, direction: int) -> int:
        """Return how many lines of an item are above the view (direction -1) or below it (direction 1)."""
        height = len(self._item_lines(index))
        top_index, top_line = self._top_position
        above = top_line if index == top_index else 0
        if direction < 0:
            return height if index < top_index else above
        return height - above - sum(i == index for i, _ in self._visible_lines)

    def _item_lines(self, index: int) -> list[Segments]:
        loaded = self.loaded_items[index]
        if loaded.lines is None:
            previous = self.loaded_items[index - 1].item if index else None
            loaded.lines = item_lines.lines(loaded.item, self._width, is_open=loaded.is_open, previous=previous) or [[]]
        return loaded.lines

    def _bottom_position(self) -> tuple[int, int]:
        """Return the scroll position at which the last line is at the bottom of the view."""
        last = len(self.loaded_items) - 1
        return self._shifted((last, len(self._item_lines(last))), -self.size.height)

    def _shifted(self, start: tuple[int, int], by: int) -> tuple[int, int]:
        """Move a position, which is an item's index and a line within that item, by a number of lines."""
        index, line = start[0], min(start[1], len(self._item_lines(start[0]))) + by
        while line < 0 and index > 0:
            index -= 1
            line += len(self._item_lines(index))
        while line >= len(self._item_lines(index)) and index < len(self.loaded_items) - 1:
            line -= len(self._item_lines(index))
            index += 1
        return index, max(line, 0)

    def _lines_from(self, start: tuple[int, int], extra: int = 0) -> list[tuple[int, Segments]]:
        """Return a screenful of lines from a position on, each with the index of its item."""
        lines: list[tuple[int, Segments]] = []
        index, line = start
        wanted = self.size.height + extra
        while len(lines) < wanted and index < len(self.loaded_items):
            lines += [(index, segments) for segments in self._item_lines(index)[line : line + wanted - len(lines)]]
            index, line = index + 1, 0
        return lines

    def _find_highlights(self, line: Segments) -> Iterator[re.Match[str]]:
        return (
            self.highlight_pattern.finditer("".join(segment.text for segment in line))
            if self.highlight_pattern
            else iter(())
        )

    def _with_highlights(self, line: Segments) -> Segments:
        highlighted = {i for match in self._find_highlights(line) for i in range(*match.span())}
        if not highlighted:
            return line
        letters = [(letter, segment.style) for segment in line for letter in segment.text]
        return list(
            Segment.simplify(
                Segment(letter, _HIGHLIGHT if i in highlighted else style) for i, (letter, style) in enumerate(letters)
            )
        )
