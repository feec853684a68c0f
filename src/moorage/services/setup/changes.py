"""A change that setup offers or takes back, and what came of it."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

MCP_SERVER, STATUS_LINE, PROMPT_HOOK, SERVICE = "MCP server", "status line", "prompt hook", "background service"

Outcome = Literal[
    "planned",  # it has been shown, and not made
    "done",
    "declined",
    "unchanged",  # there was nothing to do
    "skipped",  # the user has something of their own in its place, or the machine cannot run it
    "refused",
    "unknown",  # can't tell
]


class Change(Struct):
    agent: str | None
    part: str
    file: str
    outcome: Outcome = "planned"
    # What is added or removed, each line after + or -. It has only Moorage's own text, and so none of the user's.
    diff: list[str] = []
    note: str | None = None


# A plan fills in a change. It returns the function that makes the change, or None if there is nothing to make.
Action = Callable[[], None] | None
Plan = Callable[[Change], Action]


def nothing_to_do(change: Change, outcome: Outcome, note: str) -> Action:
    change.outcome, change.note = outcome, note
    return None
