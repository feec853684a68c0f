"""Items of any number and height, of which only those in view are ever laid out."""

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

from moorage.render.timeline.items import Item
from moorage.tui import item_lines
from moorage.tui.item_lines import Segments

_GUTTER, _WIDEST = 2, 140
_MARK = Style.parse("reverse yellow")
_BAR = Segment("▌ ", Style.parse("blue"))


class Held(Struct):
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
        self.held: list[Held] = []
        self.cursor = 0
        self.sticks = True  # to the last line, as more come
        self.marked: re.Pattern[str] | None = None
        self.when_empty = ""
        self._first = (0, 0)  # the item at the top, and how many of its lines are above that
        self._width = 0
        self._seen: list[tuple[int, Segments]] = []
        self._is_landing = False

    @property
    def current(self) -> Held | None:
        return self.held[self.cursor] if self.held else None

    @property
    def in_view(self) -> range:
        return range(self._seen[0][0], self._seen[-1][0] + 1) if self._seen else range(0)

    def splice(self, start: int, end: int, new: list[Held]) -> None:
        """Replace some items, keeping the view and the cursor on what they are on."""
        self.held[start:end] = new
        grown = len(new) - (end - start)

        def moved(place: int) -> int:
            return max(min(place + grown * (place >= end), len(self.held) - 1), 0)

        self.cursor, self._first = moved(self.cursor), (moved(self._first[0]), self._first[1])
        self.lay_out()

    def land(self, place: int) -> None:
        """Put the cursor on an item, and that, or the first mark in it, a little below the top."""
        self.cursor, self.sticks, self._is_landing = place, False, True
        self.lay_out()

    def reveal(self) -> None:
        """After items have changed their height: show as much of the cursor's as fits, from its start."""
        if self.held and not self.sticks:
            start, end = (self.cursor, 0), (self.cursor, len(self._lines(self.cursor)))
            self._first = min(max(self._first, self._shifted(end, -self.size.height)), start)
        self.lay_out()

    def lay_out(self) -> None:
        if (width := min(self.size.width - _GUTTER - 1, _WIDEST)) != self._width:
            self._width = width
            for each in self.held:
                each.lines = None
        self._seen = []
        if self.held and self.size.height:
            if self._is_landing:
                marks = (at for at, line in enumerate(self._lines(self.cursor)) if any(self._marks(line)))
                self._first, self._is_landing = (
                    self._shifted((self.cursor, next(marks, 0)), -self.size.height // 3),
                    False,
                )
            self._first = self._shifted(self._first, 0)
            if self.sticks or len(self._from(self._first)) < self.size.height:
                self._first = self._last_top()
            self._seen = self._from(self._first)
            self.cursor = (
                len(self.held) - 1 if self.sticks else min(max(self.cursor, self.in_view[0]), self.in_view[-1])
            )
        self.refresh()
        self.post_message(self.Moved())

    def action_step(self, by: int) -> None:
        """To the next item, but through a tall one line by line."""
        if not self._seen:
            return
        self.sticks, target = False, min(max(self.cursor + by, 0), len(self.held) - 1)
        if not self._hidden(self.cursor, by):
            self.cursor = target
            self._first = self._shifted(self._first, by * min(self._hidden(target, by), self.size.height // 2))
        else:
            self._first = self._shifted(self._first, by * 2)
        self._moved(is_down=by > 0 and self.cursor == len(self.held) - 1)

    def action_page(self, by: int) -> None:
        self._scroll_by(by * max(self.size.height - 2, 1))

    def on_resize(self) -> None:
        self.lay_out()

    def on_mouse_scroll_down(self) -> None:
        self._scroll_by(3)

    def on_mouse_scroll_up(self) -> None:
        self._scroll_by(-3)

    def on_click(self, event: events.Click) -> None:
        if self.can_focus and event.y < len(self._seen):
            self.cursor, self.sticks = self._seen[event.y][0], False
            self.lay_out()

    def render_line(self, y: int) -> Strip:
        if y < len(self._seen):
            place, line = self._seen[y]
            has_bar = self.can_focus and place == self.cursor and bool(line)
            segments = [_BAR if has_bar else Segment(" " * _GUTTER), *self._with_marks(line)]
        else:
            segments = [Segment(f"  {self.when_empty}", Style(dim=True))] * (y == 1 and not self.held)
        return Strip(Segment.apply_style(segments, self.rich_style)).adjust_cell_length(
            self.size.width, self.rich_style
        )

    def _scroll_by(self, lines: int) -> None:
        if self._seen:
            self.sticks, self._first = False, self._shifted(self._first, lines)
            self._moved(is_down=lines > 0)

    def _moved(self, *, is_down: bool) -> None:
        self.sticks = is_down and len(self._from(self._first, extra=1)) <= self.size.height and self.is_at_the_end()
        self.lay_out()

    def is_at_the_end(self) -> bool:
        """Whether nothing comes after the items that are held."""
        return True

    def _hidden(self, place: int, direction: int) -> int:
        """How many lines of an item lie beyond that edge of the view."""
        height = len(self._lines(place))
        if direction < 0:
            return height if place < self._first[0] else self._first[1] * (place == self._first[0])
        above = self._first[1] * (place == self._first[0])
        return height - above - sum(at == place for at, _ in self._seen)

    def _lines(self, place: int) -> list[Segments]:
        if (each := self.held[place]).lines is None:
            after = self.held[place - 1].item if place else None
            each.lines = item_lines.lines(each.item, self._width, is_open=each.is_open, after=after) or [[]]
        return each.lines

    def _last_top(self) -> tuple[int, int]:
        last = len(self.held) - 1
        return self._shifted((last, len(self._lines(last))), -self.size.height)

    def _shifted(self, start: tuple[int, int], by: int) -> tuple[int, int]:
        place, line = start[0], min(start[1], len(self._lines(start[0]))) + by
        while line < 0 and place > 0:
            place -= 1
            line += len(self._lines(place))
        while line >= len(self._lines(place)) and place < len(self.held) - 1:
            line -= len(self._lines(place))
            place += 1
        return place, max(line, 0)

    def _from(self, start: tuple[int, int], extra: int = 0) -> list[tuple[int, Segments]]:
        found: list[tuple[int, Segments]] = []
        (place, line), wanted = start, self.size.height + extra
        while len(found) < wanted and place < len(self.held):
            found += [(place, each) for each in self._lines(place)[line : line + wanted - len(found)]]
            place, line = place + 1, 0
        return found

    def _marks(self, line: Segments) -> Iterator[re.Match[str]]:
        return self.marked.finditer("".join(each.text for each in line)) if self.marked else iter(())

    def _with_marks(self, line: Segments) -> Segments:
        if not (inside := {at for found in self._marks(line) for at in range(*found.span())}):
            return line
        letters = [(letter, each.style) for each in line for letter in each.text]
        return list(
            Segment.simplify(
                Segment(letter, _MARK if at in inside else style) for at, (letter, style) in enumerate(letters)
            )
        )
