"""Runs and sessions as rows of one table."""

from collections.abc import Hashable

from rich.text import Text

from moorage.core.text import one_line
from moorage.render import formatting
from moorage.services.results import Run, Session
from moorage.tui.base_screen import fitted
from moorage.tui.session_address import address_of_row, millis

Row = Run | Session

_STATES = {  # in the order in which runs are listed
    "waiting": ("◆", "bold yellow"),
    "failed": ("✗", "bold red"),
    "interrupted": ("✗", "yellow"),
    "working": ("●", "green"),
    "idle": ("○", "cyan"),
    "unknown": ("?", ""),
    "running": ("●", ""),
    "starting": ("…", ""),
}
_OVER = ("·", "dim")
_SHORTENED = {"interrupted": "cut off"}


def ordered(runs: list[Run], sessions: list[Session]) -> list[Row]:
    """A session that a listed run is in has no row of its own."""
    ranks = {state: rank for rank, state in enumerate(_STATES)}
    taken = {(run.agent, run.session_id) for run in runs}
    runs = sorted(runs, key=lambda run: (ranks.get(_state(run), len(ranks)), -run.num))
    return [*runs, *(each for each in sessions if (each.agent, each.id) not in taken)]


def identify(row: Row) -> Hashable:
    return row.num if isinstance(row, Run) else address_of_row(row)


def heading(width: int) -> Text:
    return _joined([Text(each, "dim") for each in ("STATE", "AGENT", "PROJECT", "AGE", "COST", "TITLE")], width)


def draw(row: Row, width: int) -> list[Text]:
    if isinstance(row, Run):
        sign, style = _STATES.get(_state(row), _OVER)
        state, at, cost = (
            Text(f"{sign} {one_line(_SHORTENED.get(_state(row), _state(row)))}", style),
            row.created_at,
            bool(row.session_id),
        )
        title = Text.assemble(
            (f"{row.num} ", "magenta"), (one_line(row.name), "cyan"), f" {one_line(row.task or '', 200)}"
        )
    else:
        state = (
            Text("● active", "green") if row.active else Text("  " + ("recent" if row.resident else "archived"), "dim")
        )
        at, cost = row.updated_at, True
        kind = f"↳ {one_line(row.parent_kind)}: " if row.parent_kind else ""
        marks = (
            ("(cost in that period) " if row.lifetime and row.lifetime.total_tokens != row.total_tokens else "", "dim"),
            ("★ " * row.pinned + "stale " * row.stale, "yellow"),
            (f"{one_line(row.user, 20)} " if row.user else "", "cyan"),
        )
        title = Text.assemble(*marks, (kind, "dim"), one_line(row.title or row.id, 200))
    cells = [state, Text(one_line(row.agent)), Text(_project(row.project_label or "", width), "blue")]
    cells += [Text(formatting.age(millis(at)) if at else "", "dim"), Text(formatting.dollars(row.totals) * cost), title]
    return [_joined(cells, width)]


def _state(run: Run) -> str:
    if run.state != "active":
        return "starting" if run.state == "provisioning" else run.state
    return "running" if run.agent == "command" and run.activity == "unknown" and not run.why else run.activity


def _project(label: str, width: int) -> str:
    """A label's first folder tells it from its namesakes and its last is its name, so the middle is cut first."""
    first, *rest = (label := one_line(label)).split("/")
    return f"{first}/…/{rest[-1]}" if len(rest) > 1 and len(label) > _project_width(width) else label


def _project_width(width: int) -> int:
    return min(max(width // 7, 12), 28)


def _joined(cells: list[Text], width: int) -> Text:
    *fixed, title = cells
    widths = (10, 7, _project_width(width), 4, 9)
    line = Text(" ").join(
        fitted(cell, size, right=at >= 3) for at, (cell, size) in enumerate(zip(fixed, widths, strict=True))
    )
    return Text.assemble(line, "  ", fitted(title, width - line.cell_len - 2))
