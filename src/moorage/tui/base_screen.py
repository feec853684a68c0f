"""The base classes and small widgets that all screens share."""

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
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "ctrl+c": "Ctrl+C",
}


class View(Screen[_T]):
    """A screen with hooks that are called when sessions change."""

    def __init__(self, session_id: str | None = None) -> None:
        super().__init__()
        self.session_id = session_id  # the screen closes if this session is erased

    @property
    def dashboard(self) -> Dashboard:
        return dashboard_of(self)

    def changed(self, changes: Changes) -> None:
        """Update the screen for sessions that have changed."""

    def forget(self, erased: Erased) -> None:
        """Drop everything that the screen has loaded of the erased sessions, at once."""

    def reload(self) -> None:
        """Load everything again, because what the screen shows may be out of date."""

    def on_screen_resume(self) -> None:
        self.dashboard.show_state()


class Dialog(View[_T], ModalScreen[_T]):
    pass


class Line(Widget):
    """A widget for text that is never read as markup, and is cut off at the edge."""

    def __init__(self, text: Text | str = "", *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.text = Text(text) if isinstance(text, str) else text

    def show(self, text: Text | str) -> None:
        if isinstance(text, str):
            text = Text(text)
        if text != self.text:
            self.text = text
            self.refresh(layout=True)

    def render(self) -> Text:
        return Text.assemble(self.text)  # Textual would take the text's own style for CSS


class StateLine(Line):
    """A horizontal rule that carries notes about the connection and the list."""

    def render(self) -> Text:
        rule = Text("─" * self.size.width, "bright_black")
        return Text.assemble(rule[:1], " ", self.text, " ", rule) if self.text else Text.assemble(rule)


def dashboard_of(widget: Widget) -> Dashboard:
    return cast(Dashboard, widget.app)


def key_name(key: str) -> str:
    return _KEY_NAMES.get(key, key.capitalize() if len(key) > 1 else key)


def key_hints(pairs: Iterable[tuple[str, str]]) -> Text:
    return Text("  ").join(Text.assemble((key, "bold blue"), (f" {label}", "dim")) for key, label in pairs)


def footer(bindings: Iterable[object]) -> Line:
    """Return a footer that lists the bindings that have a short label."""
    shown = [binding for binding in bindings if isinstance(binding, Binding) and binding.description]
    return Line(
        key_hints(
            (binding.key_display or key_name(binding.key.split(",")[0]), binding.description) for binding in shown
        ),
        id="footer",
    )


def fit_to_width(text: str | Text, width: int, style: str = "", *, right: bool = False) -> Text:
    """Truncate or pad text to exactly `width` columns."""
    cell = Text(text, style) if isinstance(text, str) else text
    cell.truncate(max(width, 1), overflow="ellipsis")
    cell.align("right" if right else "left", max(width, 1))
    return cell
