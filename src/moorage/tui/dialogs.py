"""The small dialogs: a form, a question, and typing into a run."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from msgspec import Struct
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widget import Widget
from textual.widgets import Input

from moorage.core.text import one_line
from moorage.services.results import Run
from moorage.tui.backend import RequestFailed
from moorage.tui.base_screen import Dialog, Line, hints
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


def entry(value: str = "", hint: str = "") -> Input:
    return Input(value, hint, compact=True, select_on_focus=False, max_length=100_000)


class Tick(Widget, can_focus=True):
    """Textual's own checkbox tells on from off by colour alone."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "tick")]

    def __init__(self, label: str) -> None:
        super().__init__()
        self._label, self.value = label, False

    def action_tick(self) -> None:
        self.value = not self.value
        self.refresh()

    def on_click(self) -> None:
        self.action_tick()

    def render(self) -> Text:
        return Text(f"[{'x' if self.value else ' '}] {self._label}")


class Form(Dialog[list[str]]):
    """A ticked box comes back as "yes"."""

    BINDINGS: ClassVar[list[BindingType]] = [_CANCEL, Binding("enter", "submit", priority=True)]

    def __init__(
        self, title: str, verb: str, fields: Sequence[Field], note: str = "", about: str | None = None
    ) -> None:
        super().__init__(about)
        self._title, self._verb, self._note = title, verb, note
        self._inputs = {
            each.label: Tick(each.hint) if isinstance(each.value, bool) else entry(each.value, each.hint)
            for each in fields
        }

    def compose(self) -> ComposeResult:
        keys = [("Enter", self._verb), *[("Tab", "next")] * (len(self._inputs) > 1), ("Esc", "cancel")]
        lines = [
            Horizontal(Line(Text(label, "dim"), id="label"), widget, classes="field")
            for label, widget in self._inputs.items()
        ]
        note = [Line(Text(self._note, "dim"), id="note")] * bool(self._note)
        yield framed(self._title, *lines, *note, Line(hints(keys), id="keys"))

    def action_submit(self) -> None:
        (self.focused or self).call_later(self._submit)  # after the keys that it has yet to take

    def _submit(self) -> None:
        if self.is_active:
            fields = self._inputs.values()
            self.dismiss([each.value if isinstance(each, Input) else "yes" * each.value for each in fields])


class Question(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "dismiss(True)"), Binding("n,N,q", "dismiss"), _CANCEL]

    def __init__(self, title: str, text: str, verb: str, about: str | None = None) -> None:
        super().__init__(about)
        self._frame = framed(title, Line(text), Line(hints([("y", verb), ("n", "cancel")]), id="keys"))

    def compose(self) -> ComposeResult:
        yield self._frame


class Answer(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "press('Up')", tooltip="Press ↑ in the run"),
        Binding("down", "press('Down')", tooltip="Press ↓ in the run"),
        _CANCEL,
    ]

    def __init__(self, run: Run) -> None:
        super().__init__(run.session_id)
        self._run, self._pane, self._is_sending = run, Pane(), False

    def compose(self) -> ComposeResult:
        keys = hints([("Enter", "send"), ("↑ ↓", "move in its menu"), ("Esc", "close")])
        hint = "Text to send; for a menu, one character, or just Enter"
        yield framed(f"Answer {self._run.label}", self._pane, entry(hint=hint), Line(keys, id="keys"), classes="answer")

    def on_mount(self) -> None:
        self._pane.watch_run(self._run)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not self._is_sending:  # a second Enter would answer a question that nobody has seen
            self._is_sending = True
            in_background(self.top, partial(self._send, event.value))

    async def action_press(self, key: str) -> None:
        """Not in a worker, so that an Enter cannot overtake it."""
        assert self.top.controls
        try:
            await self.top.controls.press(self._run, key)
        except RequestFailed as trouble:
            self.top.say(str(trouble), is_bad=True)

    async def _send(self, text: str) -> None:
        assert self.top.controls
        try:
            await self.top.controls.send(self._run, text)
        except RequestFailed as trouble:
            self._is_sending = False
            return self.top.say(str(trouble), is_bad=True)
        if self.app.screen is self:
            self.dismiss()
        return self.top.say(f"Sent to {self._run.label}.")
