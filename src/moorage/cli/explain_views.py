"""Printing `cost --explain` and `limits --explain`."""

from moorage.cli import terminal
from moorage.cli.terminal import Column
from moorage.core import times
from moorage.core.model import Filters, Totals
from moorage.core.text import count, one_line
from moorage.render import formatting
from moorage.render.terminal_layout import BOLD, CYAN, DIM, YELLOW
from moorage.services.context import Context
from moorage.services.explain import CauseRow, Window, explain_cost

_ITEMS_LISTED = _SESSIONS_LISTED = 10
_TOOLS_LISTED = 6
_CAUSE_COLUMNS = (
    Column("CAUSE", shrinks=True),
    Column("API COST", right=True),
    Column("SHARE", right=True),
    Column("BASIS", style=DIM),
)
_WINDOW_COLUMNS = (
    Column("ID", style=YELLOW),
    Column("SHARE", right=True),
    Column("OF LIMIT", right=True),
    Column("TOKENS", right=True),
    Column("API COST", right=True),
    Column("PROJECT", style=CYAN, shrinks=True),
    Column("TITLE", shrinks=True),
)
_BASES = (
    "Measured parts come from the token counts of each reply. For apportioned parts, the growth of the context is"
    " measured, and is divided among the tool results and messages by their sizes."
)


def print_explanation(
    context: Context, filters: Filters, subject: int | None, abbreviations: dict[str, str], as_json: bool
) -> dict[str, int]:
    """Print the causes of a cost, and return the tokens that have no price, by model."""
    explanation = explain_cost(context, filters, _ITEMS_LISTED, subject)
    total = explanation.total
    if as_json:
        terminal.print_json(explanation)
    elif not explanation.causes:
        terminal.say("Those tokens cost nothing, or have no price." if total.total_tokens else "No tokens were used.")
    else:
        rows = [
            [row.label, _dollars(row.cost_micros), formatting.percent(row.cost_micros / total.cost_micros), row.basis]
            for row in _with_small_tools_together(explanation.causes)
        ]
        rows.append(["Total", formatting.dollars(total), "100%", ""])
        terminal.say(*terminal.table(_CAUSE_COLUMNS, rows, has_total=True), "", terminal.paint("Largest items", BOLD))
        for item in explanation.items:
            place = one_line(abbreviations[item.session_id] + (f" #{item.seq}" if item.seq else ""))
            cost, place = _dollars(item.cost_micros), terminal.paint(place.ljust(14), YELLOW)
            terminal.say(f"{cost:>8}  {place}  {one_line(item.description)}")
            terminal.say(terminal.paint(f"{'':10}{item.advice}", DIM))
        terminal.say("")
        terminal.print_wrapped([_BASES, *formatting.shortfalls(total)])
    return explanation.unpriced_models


def _with_small_tools_together(causes: list[CauseRow]) -> list[CauseRow]:
    small = [row for row in causes if row.cause == "tool output"][_TOOLS_LISTED:]
    if len(small) < 2:
        return causes
    label, micros = f"Output of {len(small)} other tools", sum(row.cost_micros for row in small)
    return [*(row for row in causes if row not in small), CauseRow("tool output", None, label, "apportioned", micros)]


def print_windows(windows: list[Window], abbreviations: dict[str, str]) -> None:
    for window in windows:
        since = formatting.local_time(times.from_record(window.since) or 0)
        state = "no current reading" if window.used_percent is None else f"{window.used_percent:.0f}% used"
        heading = f"{formatting.agent_label(window.agent)}, {window.window} window, since {since} ({state})"
        terminal.say("", terminal.paint(one_line(heading), BOLD))
        rows = [
            [
                abbreviations.get(session.session_id, "(erased)"),
                formatting.percent(session.share),
                "unknown" if session.used_percent is None else f"~{session.used_percent:.0f}%",
                formatting.tokens(session.totals),
                formatting.dollars(session.totals),
                session.project_label or "",
                one_line(session.title or "(untitled)", 60),
            ]
            for session in window.sessions[:_SESSIONS_LISTED]
        ]
        terminal.say(*(terminal.table(_WINDOW_COLUMNS, rows) if rows else ["No stored session used it."]))
        if len(window.sessions) > len(rows):
            terminal.say(f"and {count(len(window.sessions) - len(rows), 'more session')}")
    terminal.say("")
    sentence = "Shares are apportioned by API cost, with subagents. Use that this store has not seen is not among them."
    terminal.print_wrapped([sentence if windows else "No stored session has used a subscription in the last week."])


def _dollars(micros: int) -> str:
    return formatting.dollars(Totals(cost_micros=micros))
