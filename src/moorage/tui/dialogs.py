"""The small dialogs: a form, a confirmation, and typing into a run."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from msgspec import Struct
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Input

from moorage.core.text import one_line
from moorage.services.run_results import Question, Run
from moorage.tui.backend import RequestFailed
from moorage.tui.base_screen import Dialog, Line, key_hints
from moorage.tui.preview import Pane
from moorage.tui.workers import in_background

_CANCEL = Binding("escape,ctrl+c", "dismiss", priority=True)


class Field(Struct):
    label: str
    value: str | bool = ""
    hint: str = ""


def framed(title: str, *contents: Widget, classes: str = "") -> Vertical:
    frame = Vertical(*contents, classes=f"dialog {classes}")
    frame.border_title = Text(one_line(title), "bold")
    return frame


def text_input(value: str = "", hint: str = "") -> Input:
    return Input(value, hint, compact=True, select_on_focus=False, max_length=100_000)


class TextCheckbox(Widget, can_focus=True):
    """A checkbox drawn as `[x]`. Textual's own shows its state by colour alone."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "tick")]

    class Changed(Message):
        pass

    def __init__(self, label: str) -> None:
        super().__init__()
        self._label = label
        self.value = False

    def action_tick(self) -> None:
        self.value = not self.value
        self.refresh()
        self.post_message(self.Changed())

    def on_click(self) -> None:
        self.action_tick()

    def render(self) -> Text:
        return Text(f"[{'x' if self.value else ' '}] {self._label}")


class Form(Dialog[list[str]]):
    """A dialog that returns its fields' values. A checkbox gives "yes" if it is ticked, and "" if not."""

    BINDINGS: ClassVar[list[BindingType]] = [_CANCEL, Binding("enter", "submit", priority=True)]

    def __init__(
        self, title: str, verb: str, fields: Sequence[Field], note: str = "", session_id: str | None = None
    ) -> None:
        super().__init__(session_id)
        self._title, self._verb, self._note = title, verb, note
        self._inputs = {
            field.label: TextCheckbox(field.hint)
            if isinstance(field.value, bool)
            else text_input(field.value, field.hint)
            for field in fields
        }

    def compose(self) -> ComposeResult:
        keys = [("Enter", self._verb)]
        if len(self._inputs) > 1:
            keys.append(("Tab", "next"))
        keys.append(("Esc", "cancel"))
        lines = [
            Horizontal(Line(Text(label, "dim"), id="label"), widget, classes="field")
            for label, widget in self._inputs.items()
        ]
        note = [Line(Text(self._note, "dim"), id="note")] if self._note else []
        yield framed(self._title, *lines, *note, Line(key_hints(keys), id="keys"))

    def action_submit(self) -> None:
        (self.focused or self).call_later(self._submit)  # lets the field take its queued keys first

    def _submit(self) -> None:
        if self.is_active:
            values = []
            for widget in self._inputs.values():
                if isinstance(widget, Input):
                    values.append(widget.value)
                else:
                    values.append("yes" if widget.value else "")
            self.dismiss(values)


class ConfirmDialog(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "dismiss(True)"), Binding("n,N,q", "dismiss"), _CANCEL]

    def __init__(self, title: str, text: str, verb: str, session_id: str | None = None) -> None:
        super().__init__(session_id)
        self._frame = framed(title, Line(text), Line(key_hints([("y", verb), ("n", "cancel")]), id="keys"))

    def compose(self) -> ComposeResult:
        yield self._frame


class AnswerDialog(Dialog[None]):
    """A dialog that shows a run's screen and sends it text or arrow keys."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "press('Up')", tooltip="Press ↑ in the run"),
        Binding("down", "press('Down')", tooltip="Press ↓ in the run"),
        _CANCEL,
    ]

    def __init__(self, run: Run) -> None:
        super().__init__(run.session_id)
        self._run = run
        self._pane = Pane()
        self._is_sending = False

    def compose(self) -> ComposeResult:
        keys = key_hints([("Enter", "send"), ("↑ ↓", "move in its menu"), ("Esc", "close")])
        hint = "Text to send; for a menu, one character, or just Enter"
        yield framed(
            f"Answer {self._run.label}", self._pane, text_input(hint=hint), Line(keys, id="keys"), classes="answer"
        )

    def on_mount(self) -> None:
        self._pane.show_run(self._run)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not self._is_sending:  # a second Enter would answer a question that nobody has seen
            self._is_sending = True
            in_background(self.dashboard, partial(self._send, self._pane.question, event.value))

    async def action_press(self, key: str) -> None:
        """Send a key to the run. This does not use a worker, so that a later Enter cannot overtake it."""
        try:
            await self.dashboard.run_commands.press(self._run, self._pane.question, key)
            await self._pane.peek()
        except RequestFailed as failure:
            self.dashboard.show_message(str(failure), is_error=True)

    async def _send(self, shown: Question | None, text: str) -> None:
        try:
            await self.dashboard.run_commands.send(self._run, shown, text)
        except RequestFailed as failure:
            self._is_sending = False
            return self.dashboard.show_message(str(failure), is_error=True)
        if self.app.screen is self:
            self.dismiss()
        return self.dashboard.show_message(f"Sent to {self._run.label}.")
