"""The selected row at a glance: a live run's screen, or else the end of the conversation."""

from rich.text import Text
from textual.app import ComposeResult
from textual.widget import Widget

from moorage.core.text import one_line
from moorage.services.results import Run
from moorage.tui import rows
from moorage.tui.backend import Erased, is_among
from moorage.tui.base_screen import Line, top_of
from moorage.tui.connection import Repeater
from moorage.tui.session_address import SessionAddress, address_of_row
from moorage.tui.transcript import Transcript

_REST_SECONDS = 0.05  # of the cursor, before anything is asked for


class Pane(Line):
    """The last lines of a run's screen."""

    def __init__(self) -> None:
        super().__init__()
        self._run: Run | None = None
        self.repeater = Repeater(
            self, self._peek, lambda trouble: self.show(one_line(str(trouble))), pause=0.2, every=0.5
        )

    def watch_run(self, run: Run | None) -> None:
        self._run = run
        self.show("")
        self.repeater.now(_REST_SECONDS)

    async def _peek(self) -> None:
        if self._run and (controls := top_of(self).controls):
            lines = [line for line in (await controls.screen(self._run)).split("\n") if line.strip()]
            self.show("\n".join(lines[-max(self.size.height, 1) :]))


class Preview(Widget):
    def __init__(self) -> None:
        super().__init__()
        self.transcript, self.pane = Transcript(), Pane()
        self._subject: tuple[int | None, SessionAddress | None] = (None, None)

    def compose(self) -> ComposeResult:
        self.pane.display = False
        yield from (self.transcript, self.pane)

    def show(self, row: rows.Row | None) -> None:
        run = row if isinstance(row, Run) else None
        has_pane = bool(run and top_of(self).controls and (run.state == "active" or not run.session_id))
        title = row.label if isinstance(row, Run) else row.title or row.id if row else None
        about = [title, run.branch, run.why] if run else [title]
        self.border_title = Text(f" {one_line(' · '.join(filter(None, about)), 200)} " * bool(row), "bold")
        if (subject := (run.num if run and has_pane else None, address_of_row(row) if row else None)) != self._subject:
            self._subject, self.pane.display, self.transcript.display = subject, has_pane, not has_pane
            self.pane.watch_run(run if has_pane else None)
            self.transcript.open(None if has_pane else subject[1], delay=_REST_SECONDS)

    def forget(self, erased: Erased) -> None:
        named, held = self._subject[1], self.transcript.held
        ids = [named and named.id, *(each.item.session and each.item.session.id for each in held)]
        if erased is None or any(is_among(each or None, erased) for each in ids):
            self.show(None)
