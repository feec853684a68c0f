"""The dialog that confirms an erasure, and the request that performs it."""

import asyncio
from contextlib import suppress

from rich.text import Text
from textual import events
from textual.app import ComposeResult

from moorage.core.text import count, one_line, size
from moorage.services.results import Erasure
from moorage.tui.backend import Changes, Erased, ErrorResponse, NotSent, RequestFailed
from moorage.tui.base_screen import ERASING, Dialog, Line, key_hints
from moorage.tui.connection import Repeater, decode_response, is_missing_route
from moorage.tui.dashboard import Dashboard
from moorage.tui.dialogs import framed
from moorage.tui.session_address import SessionAddress

_CANCEL_KEYS = ("n", "N", "escape", "q", "ctrl+c")
_READING_SECONDS = 1


class EraseDialog(Dialog[bool], inherit_bindings=False):
    """A dialog that shows how much would be erased. It accepts `y` only once that count is on screen."""

    def __init__(self, address: SessionAddress | None, title: str | None) -> None:
        super().__init__(address.id if address else None)
        self._address = address
        self._counts = Line()
        self._keys = Line(id="keys")
        self._subject = (
            one_line(title or address.id, 60) if address else "Every session in the store, whatever the filter."
        )
        self._is_counted = self._is_answered = False
        self._session_count: int | None = None  # the count that was last shown
        self._counter = Repeater(self, self._count, self._cannot_count, pause=0.5)

    def compose(self) -> ComposeResult:
        note = (
            "This cannot be undone. The cost ledger is kept, so the totals stay.\nThe agents' own files are left alone."
        )
        contents = Line(Text(self._subject, "bold")), self._counts, Line(note, id="note"), self._keys
        yield framed("Erase this session?" if self._address else "Erase all sessions?", *contents, classes="danger")

    def on_mount(self) -> None:
        self.reload()

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if not self._is_answered and (event.key in _CANCEL_KEYS or (event.key == "y" and self._is_counted)):
            self._is_answered = True
            self.dismiss(event.key == "y")

    def changed(self, changes: Changes) -> None:
        self._counter.soon()

    def forget(self, erased: Erased) -> None:
        self.reload()

    def reload(self) -> None:
        self._show(Text("Counting…", "dim"), is_counted=False)
        self._session_count = None
        self._counter.now()

    async def _count(self) -> None:
        parameters = (
            {"session": [self._address.id], "agent": self._address.agent, "scope": self._address.scope}
            if self._address
            else {}
        )
        plan = await self.dashboard.connection.get(Erasure, "/v1/erasure", **parameters)
        counts = Text(_amount(plan))
        if self._address and plan.sessions > 1:
            counts.append(", subagents included")
        if plan.shared_with:
            advice = "Erase those first, or use\n`moorage erase --keep-shared`."
            counts.append(f"\nIt is shared with {count(len(plan.shared_with), 'kept session')}. {advice}", "yellow")
        if self._session_count not in (None, plan.sessions):  # a `y` typed just now was meant for the old count
            self._show(counts, is_counted=False)
            await asyncio.sleep(_READING_SECONDS)
        self._session_count = plan.sessions
        self._show(counts, is_counted=plan.sessions > 0)

    def _cannot_count(self, failure: RequestFailed) -> None:
        if is_missing_route(failure):
            self.dashboard.close_screen(self)
            return self.dashboard.report_missing("erasing")
        return self._show(Text(one_line(f"Cannot count, so cannot erase: {failure}"), "red"), is_counted=False)

    def _show(self, counts: Text, *, is_counted: bool) -> None:
        self._is_counted = is_counted
        self._counts.show(counts)
        keys = [("y", "erase"), ("n", "cancel")] if is_counted else [("n", "cancel")]
        self._keys.show(key_hints(keys))


async def perform_erasure(dashboard: Dashboard, address: SessionAddress | None) -> None:
    """Erase one session, or all of them if no address is given, and report the result."""
    with dashboard.busy(ERASING):
        try:
            erasure = await dashboard.connection.delete(
                Erasure, "/v1/sessions/{id}" if address else "/v1/sessions", **(address.parameters if address else {})
            )
        except RequestFailed as failure:
            if (committed := _erased_anyway(failure)) is None:
                return _explain_failure(dashboard, failure)
            erasure = committed
        dashboard.forget({address.id} if address else None)
    dashboard.reload()
    caveats = "".join(f" But {error}." for error in (erasure.archive_error, erasure.read_error) if error)
    return dashboard.show_message(f"Erased {_amount(erasure)}.{caveats}", is_error=bool(caveats))


def _erased_anyway(failure: RequestFailed) -> Erasure | None:
    """Return the erasure's result if it was committed although the server answered with an error."""
    with suppress(RequestFailed):
        if isinstance(failure, ErrorResponse) and failure.status == 500:
            return decode_response(Erasure, failure.body)
    return None


def _explain_failure(dashboard: Dashboard, failure: RequestFailed) -> None:
    if is_missing_route(failure):
        dashboard.report_missing("erasing")
    elif isinstance(failure, NotSent):
        dashboard.show_message(f"Not erased, since the server cannot be reached: {failure}", is_error=True)
    elif isinstance(failure, ErrorResponse) and failure.status < 500:
        dashboard.show_message(f"Not erased: {failure}", is_error=True)
    else:
        dashboard.show_message(f"The result of the erasure is unknown: {failure}. Reloading.", is_error=True)
    dashboard.reload()


def _amount(erasure: Erasure) -> str:
    return f"{count(erasure.sessions, 'session')} ({erasure.archived_sessions:,} archived), {size(erasure.bytes)}"
