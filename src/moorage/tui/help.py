"""Every key, read from the screens' own bindings."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll

from moorage.tui.board import Board
from moorage.tui.chooser import Chooser
from moorage.tui.dialogs import framed
from moorage.tui.timeline import TimelineView
from moorage.tui.usage import UsageView
from moorage.tui.view import Dialog, Line, fitted, hints, key_name

_COLUMN, _KEYS = 36, 8


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,ctrl+c", "dismiss")]

    def compose(self) -> ComposeResult:
        left = [*_section("The list", Board.BINDINGS), *_section("Anywhere", [*self.app.BINDINGS, *Chooser.BINDINGS])]
        right = [*_section("A timeline", TimelineView.BINDINGS), *_section("Usage", UsageView.BINDINGS)]
        lines = [
            Text.assemble(fitted(one or "", _COLUMN), other or "") for one, other in zip_longest(left[:-1], right[:-1])
        ]
        keys = Line(hints([("↑ ↓", "scroll"), ("Esc", "close")]), id="keys")
        yield framed("Keys", VerticalScroll(Line(Text("\n").join(lines))), keys, classes="help")


def _section(title: str, bindings: Iterable[BindingType]) -> list[Text]:
    lines = [Text(title, "bold")]
    for each in bindings:
        if isinstance(each, Binding) and each.tooltip:
            keys = " ".join(map(key_name, each.key.split(",")))
            lines.append(Text.assemble((keys.ljust(_KEYS - 1) + " ", "bold blue"), each.tooltip))
    return [*lines, Text()]
