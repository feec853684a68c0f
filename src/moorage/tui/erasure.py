"""Erasing: the dialog that asks, and the request that follows."""

import asyncio
from contextlib import suppress

from rich.text import Text
from textual import events
from textual.app import ComposeResult

from moorage.core.text import count, one_line, size
from moorage.services.results import Erasure
from moorage.tui.backend import Changes, Declined, Erased, NotSent, RequestFailed
from moorage.tui.base_screen import ERASING, Dialog, Line, hints
from moorage.tui.connection import Repeater, decoded, is_missing_route
from moorage.tui.dashboard import Dashboard
from moorage.tui.dialogs import framed
from moorage.tui.session_address import SessionAddress

_CANCELLING = ("n", "N", "escape", "q", "ctrl+c")
_READING_SECONDS = 1


class EraseDialog(Dialog[bool], inherit_bindings=False):
    def __init__(self, named: SessionAddress | None, title: str | None) -> None:
        super().__init__(named.id if named else None)
        self._named, self._counts, self._keys = named, Line(), Line(id="keys")
        self._what = one_line(title or named.id, 60) if named else "Every session in the store, whatever the filter."
        self._is_counted = self._is_answered = False
        self._sessions: int | None = None  # as last shown
        self._counter = Repeater(self, self._count, self._cannot_count, pause=0.5)

    def compose(self) -> ComposeResult:
        note = (
            "This cannot be undone. The cost ledger is kept, so the totals stay.\nThe agents' own files are left alone."
        )
        contents = Line(Text(self._what, "bold")), self._counts, Line(note, id="note"), self._keys
        yield framed("Erase this session?" if self._named else "Erase all sessions?", *contents, classes="danger")

    def on_mount(self) -> None:
        self.reload()

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if not self._is_answered and (event.key in _CANCELLING or (event.key == "y" and self._is_counted)):
            self._is_answered = True
            self.dismiss(event.key == "y")

    def changed(self, changes: Changes) -> None:
        self._counter.soon()

    def forget(self, erased: Erased) -> None:
        self.reload()

    def reload(self) -> None:
        self._show(Text("Counting…", "dim"), is_counted=False)
        self._sessions = None
        self._counter.now()

    async def _count(self) -> None:
        asked = (
            {"session": [self._named.id], "agent": self._named.agent, "scope": self._named.scope} if self._named else {}
        )
        plan = await self.top.link.get(Erasure, "/v1/erasure", **asked)
        counts = Text(_amount(plan) + ", subagents included" * bool(self._named and plan.sessions > 1))
        if plan.shared_with:
            advice = "Erase those first, or use\n`moorage erase --keep-shared`."
            counts.append(f"\nIt is shared with {count(len(plan.shared_with), 'kept session')}. {advice}", "yellow")
        if self._sessions not in (None, plan.sessions):  # a y on its way was meant for the old number
            self._show(counts, is_counted=False)
            await asyncio.sleep(_READING_SECONDS)
        self._sessions = plan.sessions
        self._show(counts, is_counted=plan.sessions > 0)

    def _cannot_count(self, trouble: RequestFailed) -> None:
        if is_missing_route(trouble):
            self.top.close(self)
            return self.top.lacks("erasing")
        return self._show(Text(one_line(f"Cannot count, so cannot erase: {trouble}"), "red"), is_counted=False)

    def _show(self, counts: Text, *, is_counted: bool) -> None:
        self._is_counted = is_counted
        self._counts.show(counts)
        self._keys.show(hints([*[("y", "erase")] * is_counted, ("n", "cancel")]))


async def carry_out(top: Dashboard, named: SessionAddress | None) -> None:
    with top.busy(ERASING):
        try:
            done = await top.link.delete(
                Erasure, "/v1/sessions/{id}" if named else "/v1/sessions", **(named.parameters if named else {})
            )
        except RequestFailed as trouble:
            if (partly := _erased_anyway(trouble)) is None:
                return _explain(top, trouble)
            done = partly
        top.forget({named.id} if named else None)
    top.reload()
    doubt = "".join(f" But {each}." for each in (done.archive_error, done.read_error) if each)
    return top.say(f"Erased {_amount(done)}.{doubt}", is_bad=bool(doubt))


def _erased_anyway(trouble: RequestFailed) -> Erasure | None:
    with suppress(RequestFailed):
        if isinstance(trouble, Declined) and trouble.status == 500:
            return decoded(Erasure, trouble.body)
    return None


def _explain(top: Dashboard, trouble: RequestFailed) -> None:
    if is_missing_route(trouble):
        top.lacks("erasing")
    elif isinstance(trouble, NotSent):
        top.say(f"Not erased, since the server cannot be reached: {trouble}", is_bad=True)
    elif isinstance(trouble, Declined) and trouble.status < 500:
        top.say(f"Not erased: {trouble}", is_bad=True)
    else:
        top.say(f"The result of the erasure is unknown: {trouble}. Reloading.", is_bad=True)
    top.reload()


def _amount(erasure: Erasure) -> str:
    return f"{count(erasure.sessions, 'session')} ({erasure.archived_sessions:,} archived), {size(erasure.bytes)}"
