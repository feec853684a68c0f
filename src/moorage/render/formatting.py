"""Formatting figures and facts for people, in the same way in every view."""

from typing import TYPE_CHECKING

from moorage.agents import AGENTS
from moorage.core import times
from moorage.core.model import Part, Totals
from moorage.core.text import count, one_line
from moorage.store.hosts import Host

if TYPE_CHECKING:  # importing it would load the price book for every command
    from moorage.query.sessions import Summary

DIVIDER_LABELS = {"compaction": "Conversation compacted", "branch_summary": "Summary of an abandoned branch"}
MAX_FORMATTED_CHARS = 200_000  # characters. Longer text is shown without formatting

_AGES = ((365 * 86_400, "y"), (86_400, "d"), (3600, "h"), (60, "m"))


def dollars(totals: Totals, *, fine: bool = False) -> str:
    """Format a cost, to a hundredth of a cent if `fine`. A final + means that the real cost is known to be higher."""
    if totals.unpriced_tokens and not totals.cost_micros:
        return "unpriced"
    if totals.uncounted_calls and not totals.total_tokens:
        return "unknown"
    amount = "<$0.01" if 0 < totals.cost_micros < 5_000 else f"${totals.cost_micros / 1e6:,.2f}"
    if fine and totals.cost_micros < 10**6:
        amount = f"${totals.cost_micros / 1e6:.4f}"
    return f"{amount}+" if totals.unpriced_tokens or is_undercounted(totals) else amount


def is_undercounted(totals: Totals) -> bool:
    return bool(totals.estimated_output or totals.uncounted_calls)


def tokens(totals: Totals, *, exact: bool = False) -> str:
    if totals.uncounted_calls and not totals.total_tokens:
        return "unknown"
    figure = f"{totals.total_tokens:,}" if exact else compact(totals.total_tokens)
    return f"{figure}+" if is_undercounted(totals) else figure


def shortfalls(totals: Totals) -> list[str]:
    """Return a sentence for each thing that those totals are known to lack."""
    sentences = []
    if totals.estimated_output:
        cost = f" (${totals.estimated_cost_micros / 1e6:,.2f})" if totals.estimated_cost_micros >= 5_000 else ""
        sentences.append(
            f"An estimated {count(totals.estimated_output, 'more output token')}{cost} went unrecorded,"
            " because the agent logged some counts before it had written the reply."
        )
    if totals.uncounted_calls:
        sentences.append(f"This is incomplete: there is no usage for at least {count(totals.uncounted_calls, 'call')}.")
    return sentences


def brief_shortfalls(totals: Totals) -> list[str]:
    return [f"{label}: {value}" for label, value in _shortfall_rows(totals)]


def _shortfall_rows(totals: Totals) -> list[tuple[str, str]]:
    rows = []
    if totals.estimated_output:
        missing = dollars(Totals(cost_micros=totals.estimated_cost_micros))
        rows.append(("Unrecorded", f"an estimated {count(totals.estimated_output, 'more output token')}, {missing}"))
    if totals.uncounted_calls:
        rows.append(("Incomplete", f"there is no usage for at least {count(totals.uncounted_calls, 'call')}"))
    return rows


def compact(number: int) -> str:
    """Abbreviate a number, as in 12.3k."""
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= max(size * 0.99995, 1000):
            return f"{number / size:.1f}{suffix}"
    return str(number)


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def seconds(millis: int) -> str:
    if millis < 1000:
        return f"{millis} ms"
    return f"{millis / 1000:.1f} s" if millis < 120_000 else times.duration(millis)


def age(at: int) -> str:
    seconds = (times.now() - at) // 1000
    return next((f"{seconds // size}{unit}" for size, unit in _AGES if seconds >= size), "now")


def local_time(at: int) -> str:
    return f"{times.local(at):%Y-%m-%d %H:%M}"


def usage_limit(resets_at: int | None, on_limit: str | None) -> str:
    """Say when a run's usage limit resets, and what Moorage will do about it."""
    reset = "the agent did not say when its limit resets"
    if resets_at:
        left = resets_at - times.now()
        reset = f"its limit resets at {local_time(resets_at)}, in {times.duration(left)}"
        if left <= 0:
            reset = f"its limit was reset at {local_time(resets_at)}"
    if on_limit is None:
        return reset
    return f"{reset}; it will be continued" if on_limit == "wait" else f"{reset}; it will be handed to {on_limit}"


def staleness(host: Host) -> str:
    last = f"last reached {local_time(host.reached_at)}" if host.reached_at else "never reached"
    return one_line(f"{host.name} is stale ({last}): {host.failure}")


def match_note(match: str, missing: list[str]) -> str:
    """Say how a search hit falls short of the query, or return "" if it has every word."""
    if match == "meaning":
        return "similar in meaning"
    return one_line(f"lacks {', '.join(missing)}", 70) if missing else ""


def agent_label(name: str) -> str:
    return AGENTS[name].label if name in AGENTS else name


def facts(summary: "Summary") -> list[tuple[str, str]]:
    """Return the labels and values that describe a session in a header."""
    row, totals = summary.row, summary.totals
    rows = [("Agent", agent_label(row.agent)), ("Session", row.id), ("Project", row.project)]
    is_elsewhere = row.pusher or summary.is_from_other_machine
    rows.append(("User", row.user))
    if row.machine and is_elsewhere:
        rows.append(("Machine", f"{row.machine} (stale)" if summary.is_stale else row.machine))
    rows += [(f"{(row.parent_kind or '').capitalize()} of", row.parent_id), ("Started", local_time(row.created_at))]
    rows += [("Earlier turns", row.base_id and f"are in {row.parent_id or row.base_id}")]
    rows += [("Prompts only", "its transcript was deleted before it was synced" if row.is_prompts_only else None)]
    rows += [("Tokens", tokens(totals, exact=True)), ("At API prices", dollars(totals))]
    return [(label, value) for label, value in rows + _shortfall_rows(totals) if value]


def outcome(result: Part | None, change: str | None) -> str:
    """Describe the outcome of a tool call in a word or two."""
    if result and result.refused:
        return "refused"
    if result and result.failed:
        return "failed"
    if change:
        marks = [line[:1] for line in change.split("\n")]
        return f"+{marks.count('+')} −{marks.count('-')}"
    if result is None:
        return ""
    if result.full_output:
        return "long output"
    return count(line_count(result.text), "line") if result.text else "done"


def line_count(text: str) -> int:
    return text.strip("\n").count("\n") + 1 if text.strip() else 0


def is_plain_text(role: str | None, text: str) -> bool:
    """Tell whether to show a text without Markdown. That is so for a person's prompt, unless it has a code fence."""
    return role == "user" and "```" not in text
