"""The preview of the selected row: a live run's screen, or else the end of the conversation."""

from rich.text import Text
from textual.app import ComposeResult
from textual.widget import Widget

from moorage.core import times
from moorage.core.text import one_line, terminal_safe
from moorage.render import formatting
from moorage.services.run_results import Question, Run
from moorage.tui import rows
from moorage.tui.backend import Erased, is_erased
from moorage.tui.base_screen import Line, dashboard_of
from moorage.tui.connection import Repeater
from moorage.tui.session_address import SessionAddress, address_of_row
from moorage.tui.transcript import Transcript

_REST_SECONDS = 0.05  # how long the cursor must rest on a row before its preview is loaded


class Pane(Line):
    """A widget that shows the last lines of a run's screen."""

    def __init__(self) -> None:
        super().__init__()
        self._run: Run | None = None
        self.question: Question | None = None  # the one that is on show
        self.repeater = Repeater(
            self, self.peek, lambda failure: self.show(one_line(str(failure))), pause=0.2, every=0.5
        )

    def show_run(self, run: Run | None) -> None:
        self._run, self.question = run, None
        self.show("")
        self.repeater.now(_REST_SECONDS)

    async def peek(self) -> None:
        if self._run:
            screen = await dashboard_of(self).run_commands.screen(self._run)
            lines = [line for line in terminal_safe(screen.text).split("\n") if line.strip()]
            self.show("\n".join(lines[-max(self.size.height, 1) :]))
            self.question = screen.question


def _limit(run: Run) -> str | None:
    return formatting.usage_limit(times.from_record(run.resets_at), run.on_limit) if run.activity == "limited" else None


class Preview(Widget):
    def __init__(self) -> None:
        super().__init__()
        self.transcript = Transcript()
        self.pane = Pane()
        self._subject: tuple[int | None, SessionAddress | None] = (None, None)

    def compose(self) -> ComposeResult:
        self.pane.display = False
        yield from (self.transcript, self.pane)

    def show(self, row: rows.Row | None) -> None:
        run = row if isinstance(row, Run) else None
        has_pane = bool(run and not dashboard_of(self).why_not_act and (run.state == "active" or not run.session_id))
        if row is None:
            self.border_title = Text("", "bold")
        else:
            details = [row.label, _limit(row), row.branch, row.why] if isinstance(row, Run) else [row.title or row.id]
            self.border_title = Text(f" {one_line(' · '.join(filter(None, details)), 200)} ", "bold")
        subject = (run.num if run and has_pane else None, address_of_row(row) if row else None)
        if subject != self._subject:
            self._subject = subject
            self.pane.display = has_pane
            self.transcript.display = not has_pane
            self.pane.show_run(run if has_pane else None)
            self.transcript.open(None if has_pane else subject[1], delay=_REST_SECONDS)

    def forget(self, erased: Erased) -> None:
        address = self._subject[1]
        ids = [loaded.item.session.id for loaded in self.transcript.loaded_items if loaded.item.session]
        if address:
            ids.append(address.id)
        if erased is None or any(is_erased(session_id or None, erased) for session_id in ids):
            self.show(None)
