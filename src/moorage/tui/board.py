"""The dashboard's first screen, which shows spend, runs and sessions, and a preview of the selected row."""

import asyncio
from itertools import groupby
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical

from moorage.core import times
from moorage.core.text import count, one_line, size
from moorage.render import formatting
from moorage.services.results import Archive, Budget, Budgets, Limit, Limits, Usage
from moorage.services.run_results import Run
from moorage.tui import actions, rows
from moorage.tui.backend import Changes, Erased, ErrorResponse, RequestFailed
from moorage.tui.base_screen import Line, StateLine, View, footer
from moorage.tui.board_items import Listing
from moorage.tui.connection import Repeater, is_missing_route
from moorage.tui.preview import Preview
from moorage.tui.session_address import SessionAddress, address_of_row, epoch_millis
from moorage.tui.virtual_list import Chooser
from moorage.tui.workers import in_background

_Result = TypeVar("_Result")
_SIDE_BY_SIDE = 150  # columns
_NEAR_THE_END = 50  # rows

_SYNC_HINT = "\n`moorage sync PATH` brings in transcripts from elsewhere."


class _Headings(Line):
    def render(self) -> Text:
        return rows.heading(self.size.width - 1)  # as wide as a row, which has a margin on each side


class Board(View[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "open", tooltip="Open the timeline"),
        Binding("slash", "app.search", "search", priority=True),
        Binding("f", "filter", priority=True, tooltip="Filter the list"),
        Binding("H", "history", "history", tooltip="Hide or list older sessions"),
        Binding("u", "app.usage", "usage"),
        Binding("n", "start", "new", priority=True, tooltip="Start a run"),
        Binding("a", "attach", "attach", tooltip="Attach to the run"),
        Binding("i", "answer", priority=True, tooltip="Answer the run, or type"),
        Binding("s", "stop", tooltip="Stop the run"),
        Binding("r", "resume", tooltip="Resume the run or session"),
        Binding("l", "similar", tooltip="Sessions like this one"),
        Binding("e", "export", tooltip="Export the session"),
        Binding("x", "erase", tooltip="Erase the session"),
        Binding("X", "erase_all", tooltip="Erase all sessions"),
        Binding("escape", "apply_filter('')", tooltip="Clear the filter"),
        Binding("question_mark", "app.help", "keys"),
        Binding("q", "app.quit", "quit", tooltip="Quit"),
    ]

    def __init__(self, typed_filter: str) -> None:
        super().__init__()
        self.listing = Listing(self.dashboard.connection, self._show_rows, typed_filter)
        self.chooser = Chooser(rows.draw, rows.identify)
        self.preview = Preview()
        self._spend_line = Line(id="strip")
        self._columns = _Headings(id="columns")
        self._spent: dict[str, str] = {}
        self._quotas = Line(id="quotas")
        self._failure = ""
        self._has_asked_for_history = False
        self.has_rows = asyncio.Event()
        self._session_loader = Repeater(self, self._refresh_sessions, self._handle_failure, pause=0.25, every=20)
        self._page_loader = Repeater(self, self._load_more, self.dashboard.report_failure, pause=0)
        self._run_loader = Repeater(self, self.listing.refresh_runs, self.dashboard.report_failure, pause=0.5, every=1)
        self._spend_loader = Repeater(self, self._refresh_spend, self.dashboard.report_failure, pause=3, every=60)

    def compose(self) -> ComposeResult:
        yield from (self._spend_line, self._quotas)
        yield Container(Vertical(self._columns, self.chooser, id="list"), self.preview, id="panels")
        yield from (StateLine(), footer(self.BINDINGS))

    def on_mount(self) -> None:
        self._show_spend()
        self._show_rows()
        self._session_loader.now()
        in_background(self, self._start_other_loaders)

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= _SIDE_BY_SIDE, "wide")

    def on_screen_resume(self) -> None:
        for repeater in (self._session_loader, self._run_loader, self._spend_loader):
            repeater.soon()
        self.preview.transcript.wake()

    def changed(self, changes: Changes) -> None:
        self._session_loader.soon()
        self._spend_loader.soon()
        self.preview.transcript.changed(changes)

    def forget(self, erased: Erased) -> None:
        self.preview.forget(erased)
        self.listing.forget(erased)
        self._session_loader.soon()

    def reload(self) -> None:
        self.listing.keep_first_page()
        for repeater in (self._session_loader, self._run_loader, self._spend_loader):
            repeater.now()
        self.preview.transcript.reload()

    def refresh_runs(self) -> None:
        self._run_loader.now()

    def notes(self) -> list[Text]:
        """Return this screen's notes for the state line."""
        listing = self.listing
        notes = []
        if listing.filter:
            notes.append(Text(f"Filter: {one_line(listing.filter)}", "cyan"))
        if self._failure and self.chooser.rows:
            notes.append(Text(self._failure.partition("\n")[0], "red"))
        if listing.includes_archive and listing.archive:
            notes.append(Text(_archive_summary(listing.archive)))
        return notes

    def on_chooser_moved(self) -> None:
        self.preview.show(self.chooser.selected)
        if self._wants_more():
            self._page_loader.soon()

    def on_chooser_chosen(self) -> None:
        self.action_open()

    def action_open(self) -> None:
        if address := self._selected_session("This run has no session to read; a attaches."):
            self.dashboard.open_timeline(address)

    def _selected_session(self, if_none: str) -> SessionAddress | None:
        """Return the selected row's session. If it is a run without one, show the message `if_none`."""
        row = self.chooser.selected
        address = address_of_row(row) if row else None
        if row and not address:
            self.dashboard.show_message(if_none)
        return address

    def action_history(self) -> None:
        if self.listing.includes_archive or self.dashboard.supports("archive"):
            self._has_asked_for_history = True
            self.listing.includes_archive = not self.listing.includes_archive
            self.listing.keep_first_page()
            self._reload_sessions()

    def action_filter(self) -> None:
        actions.ask_filter(self.dashboard, self.listing.filter, self.action_apply_filter)

    def action_apply_filter(self, filter_text: str) -> None:
        if filter_text.strip() != self.listing.filter:
            self.listing.filter = filter_text.strip()
            self.listing.start_over()
            self.chooser.show([], reset_cursor=True)
            self._reload_sessions()

    def action_start(self) -> None:
        actions.start(self.dashboard)

    def action_attach(self) -> None:
        actions.attach(self.dashboard, self.chooser.selected)

    def action_answer(self) -> None:
        actions.answer(self.dashboard, self.chooser.selected)

    def action_stop(self) -> None:
        actions.stop(self.dashboard, self.chooser.selected)

    def action_resume(self) -> None:
        actions.resume(self.dashboard, self.chooser.selected)

    def action_similar(self) -> None:
        if address := self._selected_session("This run has no session to compare with."):
            self.dashboard.open_similar(address)

    def action_export(self) -> None:
        if address := self._selected_session("This run has no session to export."):
            actions.export(self.dashboard, address)

    def action_erase(self) -> None:
        row = self.chooser.selected
        address = self._selected_session("This run has no session to erase.")
        if row and address:
            actions.erase(self.dashboard, address, row.task if isinstance(row, Run) else row.title)

    def action_erase_all(self) -> None:
        actions.erase(self.dashboard, None, None)

    async def _start_other_loaders(self) -> None:
        """Start the other loaders once the first rows are shown, so that they do not delay those."""
        await self.has_rows.wait()
        for repeater in (self._run_loader, self._page_loader, self._spend_loader):
            repeater.now()

    def _reload_sessions(self) -> None:
        self._failure = ""
        self._session_loader.now()
        self._page_loader.now()
        self._show_rows()

    def _wants_more(self) -> bool:
        return (
            bool(self.listing.next_cursor)
            and len(self.chooser.rows) - self.chooser.cursor < _NEAR_THE_END + self.size.height
        )

    async def _load_more(self) -> None:
        if self._wants_more():
            await self.listing.load_more()

    async def _refresh_sessions(self) -> None:
        try:
            await self.listing.refresh_sessions()
        finally:
            self.call_after_refresh(self.has_rows.set)
        self._failure = ""
        if self.listing.includes_archive and self.listing.archive is None:
            self.listing.includes_archive = False
            if self._has_asked_for_history:
                self.dashboard.report_missing("archive")

    async def _refresh_spend(self) -> None:
        month = f"{times.local(times.now()):%Y-%m}"
        for label, since in (("hour", "1h"), ("today", "today"), ("7 days", "7d"), ("month", month)):
            usage = await self.dashboard.connection.get(Usage, "/v1/usage", by="month", since=since)
            self._spent[label] = formatting.dollars(usage.total)
            self._show_spend()
        await self._refresh_quotas()

    async def _refresh_quotas(self) -> None:
        limits = await self._get_if_served(Limits, "/v1/limits") or Limits([])
        budgets = await self._get_if_served(Budgets, "/v1/budgets") or Budgets([])
        current = [limit for limit in limits.limits if not limit.expired]
        lines = [_quota_line(list(agent_limits)) for _, agent_limits in groupby(current, lambda limit: limit.agent)]
        if budgets.budgets:
            lines.append(_budget_line(budgets.budgets))
        self._quotas.show(Text("\n").join(lines))
        self._quotas.styles.height = len(lines)
        self._quotas.display = bool(lines)

    async def _get_if_served(self, result_type: type[_Result], path: str) -> _Result | None:
        """Ask a route that an older server may lack."""
        try:
            return await self.dashboard.connection.get(result_type, path)
        except ErrorResponse as failure:
            if not is_missing_route(failure):
                raise
            return None

    def _show_spend(self) -> None:
        spans = [
            Text.assemble((f"{label} ", "dim"), (self._spent.get(label, "…"), "bold"))
            for label in ("hour", "today", "7 days", "month")
        ]
        self._spend_line.show(Text("   ").join([Text("moorage", "bold blue"), *spans]))

    def _handle_failure(self, failure: RequestFailed) -> None:
        if isinstance(failure, ErrorResponse) and failure.status == 400:
            self._failure = f"{one_line(str(failure))}\nf changes the filter, and Esc clears it."
            self._show_rows()
        else:
            self.dashboard.report_failure(failure)

    def _show_rows(self) -> None:
        self.chooser.show(self.listing.rows(), self._failure or self._why_empty())
        self.dashboard.show_state()

    def _why_empty(self) -> str:
        listing = self.listing
        if not listing.is_loaded:
            return "Loading…"
        if listing.filter:
            return "Nothing matches the filter. Esc clears it" + (
                "." if listing.includes_archive else ", and H adds older sessions."
            )
        if not listing.includes_archive:
            return (
                "No runs, and no session from the last day.\nH lists older sessions, and n starts an agent."
                + _SYNC_HINT
            )
        return "No sessions yet. They appear here as your agents write them.\nn starts an agent." + _SYNC_HINT


def _archive_summary(archive: Archive) -> str:
    """Describe the archive's size and its retention limits."""
    days = archive.retention_days
    span = f"for {count(int(days), 'day') if days == int(days) else f'{days:g} days'}" if days else "with no time limit"
    return f"History: {size(archive.bytes)} kept, {span}" + (
        f", up to {size(archive.max_bytes)}" if archive.max_bytes else ""
    )


def _budget_line(budgets: list[Budget]) -> Text:
    line = Text("budget ", "blue")
    for budget in sorted(budgets, key=lambda budget: budget.state != "over"):  # the end of the line may be cut off
        is_near = budget.state == "unknown" or 10 * budget.spent.cost_micros >= 8 * budget.limit_micros
        style = "bold red" if budget.state == "over" else "yellow" if is_near else "default"
        line.append(f"   {'OVER ' if budget.state == 'over' else ''}{one_line(budget.description)}", style)
    return line


def _quota_line(limits: list[Limit]) -> Text:
    line = Text(f"{one_line(limits[0].agent):7}", "blue")
    for limit in limits:
        colour = "red" if limit.used_percent >= 90 else "yellow" if limit.used_percent >= 70 else "default"
        line.append(f"   {one_line(limit.window)} ", "dim default").append(
            f"{limit.used_percent:.0f}%", f"bold {colour}"
        )
        if limit.resets_at:
            line.append(f" resets in {times.duration(epoch_millis(limit.resets_at) - times.now())}", "dim default")
    age = formatting.age(epoch_millis(limits[0].read_at))
    when = age if age == "now" else f"{age} ago"
    return line.append(f"   read {when}", "dim default")
