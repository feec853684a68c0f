"""The row of filters on the search screen."""

from typing import ClassVar, get_args

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.widget import Widget

from moorage.query.search.entry_filter import SearchRole
from moorage.tui.base_screen import Line
from moorage.tui.dialogs import TextCheckbox, text_input

_ROLES = (None, *get_args(SearchRole))


class RoleChoice(Widget, can_focus=True):
    """A control that steps through the roles."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("space,right", "step(1)"), Binding("left", "step(-1)")]

    class Changed(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.value: str | None = None

    def action_step(self, by: int) -> None:
        self.value = _ROLES[(_ROLES.index(self.value) + by) % len(_ROLES)]
        self.refresh()
        self.post_message(self.Changed())

    def on_click(self) -> None:
        self.action_step(1)

    def render(self) -> Text:
        return Text(f"[{self.value or 'any role'}]")


class SearchFilters(Horizontal):
    def __init__(self) -> None:
        super().__init__()
        self._role = RoleChoice()
        self._inputs = {name: text_input(hint="any") for name in ("tool", "file", "branch")}
        self._checkboxes = {name: TextCheckbox(name) for name in ("failed", "exact")}

    def compose(self) -> ComposeResult:
        yield self._role
        for name, field in self._inputs.items():
            yield from (Line(Text(f"{name}:", "dim")), field)
        yield from self._checkboxes.values()

    @property
    def parameters(self) -> dict[str, object]:
        """Return the filters that are set, as parameters of the search route."""
        values: dict[str, object] = {"role": self._role.value}
        values |= {name: field.value.strip() for name, field in self._inputs.items()}
        values |= {name: checkbox.value for name, checkbox in self._checkboxes.items()}
        return {name: value for name, value in values.items() if value}
