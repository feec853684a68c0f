"""The screen that shows an entry's raw payload, as its agent wrote it."""

from typing import Any, ClassVar

import msgspec
from rich.segment import Segment
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from moorage.core import codec
from moorage.services.results import Result
from moorage.tui import item_lines
from moorage.tui.backend import ErrorResponse, RequestFailed
from moorage.tui.base_screen import Line, StateLine, View, footer
from moorage.tui.session_address import SessionAddress
from moorage.tui.workers import in_background

_MAX_LENGTH = 1_000_000  # characters


class _Event(Result):
    payload: Any = None


class _Lines(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("k", "scroll_up"), Binding("j", "scroll_down")]
    text = ""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[item_lines.Segments] = []

    def on_resize(self) -> None:
        self._lines = list(item_lines.code(self.text, "json", max(self.size.width - 3, 10), 1))
        self.virtual_size = Size(0, len(self._lines))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        index = y + self.scroll_offset.y
        line = Segment.apply_style(self._lines[index] if index < len(self._lines) else [], self.rich_style)
        return Strip(line).adjust_cell_length(self.size.width, self.rich_style)


class PayloadView(View[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,r", "app.pop_screen", "back"),
        Binding("question_mark", "app.help", "keys"),
    ]

    def __init__(self, address: SessionAddress, seqs: list[int]) -> None:
        super().__init__(address.id)
        self._address = address
        self._seqs = seqs
        self._body = _Lines()

    def compose(self) -> ComposeResult:
        entries = " and its result, ".join(f"#{seq}" for seq in self._seqs)
        yield from (
            Line(Text(f"Raw payload of {entries}", "bold"), id="heading"),
            self._body,
            StateLine(),
            footer(self.BINDINGS),
        )

    def on_mount(self) -> None:
        self.reload()

    def reload(self) -> None:
        self._body.text = ""
        self._body.on_resize()
        in_background(self, self._load, exclusive_group="load")

    async def _load(self) -> None:
        try:
            for seq in self._seqs:
                event = await self.dashboard.connection.get(
                    _Event, "/v1/sessions/{id}/events/{seq}", seq=seq, **self._address.parameters
                )
                text = msgspec.json.format(codec.encode(event.payload)).decode()
                if len(text) > _MAX_LENGTH:
                    text = text[:_MAX_LENGTH] + "\n… an export as .jsonl has the rest"
                self._body.text += text + "\n\n"
                self._body.on_resize()
        except RequestFailed as failure:
            is_gone = isinstance(failure, ErrorResponse) and failure.status == 404
            self.dashboard.show_message(
                "That entry is gone." if is_gone else f"Cannot read it: {failure}", is_error=True
            )
