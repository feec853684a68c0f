"""What all screens have in common."""

from collections.abc import Iterable
from typing import TypeVar, cast

from rich.text import Text
from textual.binding import Binding
from textual.screen import ModalScreen, Screen
from textual.widget import Widget

from moorage.tui.backend import Changes, Erased
from moorage.tui.dashboard import Dashboard

_T = TypeVar("_T")

ERASING = "Erasing…"

_KEY_NAMES = {
    "slash": "/",
    "question_mark": "?",
    "escape": "Esc",
    "left_square_bracket": "[",
    "right_square_bracket": "]",
}
_KEY_NAMES |= {
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "ctrl+c": "Ctrl+C",
}


class View(Screen[_T]):
    """A screen, and what it does when sessions change."""

    def __init__(self, about: str | None = None) -> None:
        super().__init__()
        self.about = about  # the id of a session whose erasure closes it

    @property
    def top(self) -> Dashboard:
        return top_of(self)

    def changed(self, changes: Changes) -> None:
        """Catch up with these."""

    def forget(self, erased: Erased) -> None:
        """Drop all that is held of them, at once."""

    def reload(self) -> None:
        """Nothing that is held can be relied on."""

    def on_screen_resume(self) -> None:
        self.top.show_state()


class Dialog(View[_T], ModalScreen[_T]):
    pass


class Line(Widget):
    """Text that is never read as markup, and is cut at the edge."""

    def __init__(self, text: Text | str = "", *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.text = Text(text) if isinstance(text, str) else text

    def show(self, text: Text | str) -> None:
        if (text := Text(text) if isinstance(text, str) else text) != self.text:
            self.text = text
            self.refresh(layout=True)

    def render(self) -> Text:
        return Text.assemble(self.text)  # Textual would take the text's own style for CSS


class StateLine(Line):
    """A rule, which carries what there is to say about the connection and the list."""

    def render(self) -> Text:
        rule = Text("─" * self.size.width, "bright_black")
        return Text.assemble(rule[:1], " ", self.text, " ", rule) if self.text else Text.assemble(rule)


def top_of(widget: Widget) -> Dashboard:
    return cast(Dashboard, widget.app)


def key_name(key: str) -> str:
    return _KEY_NAMES.get(key, key.capitalize() if len(key) > 1 else key)


def hints(pairs: Iterable[tuple[str, str]]) -> Text:
    return Text("  ").join(Text.assemble((key, "bold blue"), (f" {label}", "dim")) for key, label in pairs)


def footer(bindings: Iterable[object]) -> Line:
    """Of the keys that have a short label."""
    shown = [each for each in bindings if isinstance(each, Binding) and each.description]
    return Line(
        hints((each.key_display or key_name(each.key.split(",")[0]), each.description) for each in shown), id="footer"
    )


def fitted(text: str | Text, width: int, style: str = "", *, right: bool = False) -> Text:
    cell = Text(text, style) if isinstance(text, str) else text
    cell.truncate(max(width, 1), overflow="ellipsis")
    cell.align("right" if right else "left", max(width, 1))
    return cell
