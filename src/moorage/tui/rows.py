"""Drawing runs and sessions as the rows of one table."""

from collections.abc import Hashable

from rich.text import Text

from moorage.core.text import one_line
from moorage.render import formatting
from moorage.services.results import Session
from moorage.services.run_results import Run
from moorage.tui.base_screen import fit_to_width
from moorage.tui.session_address import address_of_row, epoch_millis

Row = Run | Session

_STATES = {  # in the order in which runs are listed
    "waiting": ("◆", "bold yellow"),
    "failed": ("✗", "bold red"),
    "limited": ("◷", "yellow"),
    "interrupted": ("✗", "yellow"),
    "working": ("●", "green"),
    "idle": ("○", "cyan"),
    "unknown": ("?", ""),
    "running": ("●", ""),
    "starting": ("…", ""),
}
_ENDED = ("·", "dim")
_SHORTENED = {"interrupted": "cut off"}


def ordered(runs: list[Run], sessions: list[Session]) -> list[Row]:
    """Return the runs, most urgent first, and then the sessions that none of those runs is in."""
    ranks = {state: rank for rank, state in enumerate(_STATES)}
    in_runs = {(run.agent, run.session_id) for run in runs}
    runs = sorted(runs, key=lambda run: (ranks.get(_state(run), len(ranks)), -run.num))
    return [*runs, *(session for session in sessions if (session.agent, session.id) not in in_runs)]


def identify(row: Row) -> Hashable:
    return row.num if isinstance(row, Run) else address_of_row(row)


def heading(width: int) -> Text:
    return _joined([Text(name, "dim") for name in ("STATE", "AGENT", "PROJECT", "AGE", "COST", "TITLE")], width)


def draw(row: Row, width: int) -> list[Text]:
    if isinstance(row, Run):
        sign, style = _STATES.get(_state(row), _ENDED)
        state = Text(f"{sign} {one_line(_SHORTENED.get(_state(row), _state(row)))}", style)
        at = row.created_at
        has_cost = bool(row.session_id)
        title = Text.assemble(
            (f"{row.num} ", "magenta"), (one_line(row.name), "cyan"), f" {one_line(row.task or '', 200)}"
        )
    else:
        state = (
            Text("● active", "green") if row.active else Text("  " + ("recent" if row.resident else "archived"), "dim")
        )
        at = row.updated_at
        has_cost = True
        kind = f"↳ {one_line(row.parent_kind)}: " if row.parent_kind else ""
        badges = (
            ("(cost in that period) " if row.lifetime and row.lifetime.total_tokens != row.total_tokens else "", "dim"),
            ("★ " if row.pinned else "", "yellow"),
            ("(prompts only) " if row.prompts_only else "", "dim"),
            ("stale " if row.stale else "", "yellow"),
            (f"{one_line(row.user, 20)} " if row.user else "", "cyan"),
        )
        title = Text.assemble(*badges, (kind, "dim"), one_line(row.title or row.id, 200))
    cells = [state, Text(one_line(row.agent)), Text(_project(row.project_label or "", width), "blue")]
    cost = formatting.dollars(row.totals) if has_cost else ""
    cells += [Text(formatting.age(epoch_millis(at)) if at else "", "dim"), Text(cost), title]
    return [_joined(cells, width)]


def _state(run: Run) -> str:
    if run.state != "active":
        return "starting" if run.state == "provisioning" else run.state
    return "running" if run.agent == "command" and run.activity == "unknown" and not run.why else run.activity


def _project(label: str, width: int) -> str:
    """Shorten a project's label by cutting out its middle.

    The first folder tells it from projects of the same name, and the last folder is that name.
    """
    label = one_line(label)
    first, *rest = label.split("/")
    return f"{first}/…/{rest[-1]}" if len(rest) > 1 and len(label) > _project_width(width) else label


def _project_width(width: int) -> int:
    return min(max(width // 7, 12), 28)


def _joined(cells: list[Text], width: int) -> Text:
    *fixed, title = cells
    widths = (10, 7, _project_width(width), 4, 9)
    line = Text(" ").join(
        fit_to_width(cell, size, right=column >= 3)
        for column, (cell, size) in enumerate(zip(fixed, widths, strict=True))
    )
    return Text.assemble(line, "  ", fit_to_width(title, width - line.cell_len - 2))
