"""Seeing whether an agent's input box holds a draft, which is text that was typed there and not sent."""

import re

from moorage.runs import tmux
from moorage.runs.activity import launcher_of_run
from moorage.runs.records import Pane, Run

_RULE = re.compile("─{20,}")
_BOX_STARTS = ("❯\xa0", "› ")


def has_draft(run: Run, pane: Pane) -> bool:
    """Return true if the cursor is in the input box and past its start. An empty box can show a placeholder."""
    launcher = launcher_of_run(run)
    if not (launcher and launcher.put_aside_key):
        return False
    cursor = ["display-message", "-p", "-t", str(pane.id), "#{cursor_x} #{cursor_y}"]
    output = tmux.call_if_ours(pane, cursor, ["capture-pane", "-p", "-t", str(pane.id)])
    if not output:
        return False
    position, *lines = output.split("\n")
    column, row = map(int, position.split())
    rules = [number for number, line in enumerate(lines) if _RULE.match(line)]
    if len(rules) < 2 or not rules[-2] < row < rules[-1]:
        return False
    first_row = rules[-2] + 1
    return lines[first_row].startswith(_BOX_STARTS) and (row, column) > (first_row, len(_BOX_STARTS[0]))
