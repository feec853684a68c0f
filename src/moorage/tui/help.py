"""The help dialog, which lists every key from the screens' own bindings."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll

from moorage.tui.base_screen import Dialog, Line, fit_to_width, key_hints, key_name
from moorage.tui.board import Board
from moorage.tui.dialogs import framed
from moorage.tui.timeline import TimelineView
from moorage.tui.usage import UsageView
from moorage.tui.virtual_list import Chooser

_COLUMN = 37


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,ctrl+c", "dismiss")]

    def compose(self) -> ComposeResult:
        left = _section("The list", Board.BINDINGS, 7) + _section("Anywhere", self.app.BINDINGS, 7)
        right = _section("A timeline", TimelineView.BINDINGS, 12) + _section("Usage", UsageView.BINDINGS, 12)
        lines = [
            Text.assemble(fit_to_width(one or "", _COLUMN), other or "")
            for one, other in zip_longest(left[:-1], right[:-1])
        ]
        movement_keys = " ".join(key for keys in _keys(Chooser.BINDINGS).values() for key in keys)
        keys = Line(key_hints([(movement_keys, "move"), ("Esc", "close")]), id="keys")
        yield framed("Keys", VerticalScroll(Line(Text("\n").join(lines))), keys, classes="help")


def _section(title: str, bindings: Iterable[BindingType], indent: int) -> list[Text]:
    lines = [
        Text.assemble((" ".join(keys).ljust(indent), "bold blue"), tooltip) for tooltip, keys in _keys(bindings).items()
    ]
    return [Text(title, "bold"), *lines, Text()]


def _keys(bindings: Iterable[BindingType]) -> dict[str, list[str]]:
    """Return the names of the keys, grouped by their tooltip."""
    keys_by_tooltip: dict[str, list[str]] = {}
    for binding in bindings:
        if isinstance(binding, Binding) and binding.tooltip:
            keys_by_tooltip.setdefault(binding.tooltip, []).extend(map(key_name, binding.key.split(",")))
    return keys_by_tooltip
