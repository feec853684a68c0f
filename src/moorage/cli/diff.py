import os
import sys

import click

from moorage.cli import common, run_common, terminal
from moorage.cli.pager import page
from moorage.cli.terminal import BOLD, CYAN, GREEN, RED, Column
from moorage.core.text import terminal_safe
from moorage.runs import merge

_STYLES = (("diff ", BOLD), ("+++", BOLD), ("---", BOLD), ("@@", CYAN), ("+", GREEN), ("-", RED))
_COLUMNS = (
    Column("ADDED", right=True, style=GREEN),
    Column("REMOVED", right=True, style=RED),
    Column("FILE", shrinks=True, paths=True),
)


@click.command()
@run_common.run_argument
@click.option("--stat", is_flag=True, help="List the files, with their counts of lines.")
@common.store_option
@common.json_option
def diff(name: str, stat: bool, as_json: bool) -> None:
    """Show what a run has changed since it left its base: committed, uncommitted and untracked."""
    with run_common.named(name) as (_, run):
        found = merge.diff(run)
    if as_json:
        terminal.emit(found)
    elif not found.files:
        terminal.note(f"No changes from {found.base}.")
    elif stat:
        rows = [["binary" if c.added is None else str(c.added), str(c.removed or 0), c.path] for c in found.files]
        terminal.say(*terminal.table(_COLUMNS, rows))
    elif sys.stdout.isatty():
        page(map(_painted, terminal_safe(found.patch).removesuffix("\n").split("\n")), enabled=True)
    else:
        sys.stdout.buffer.write(os.fsencode(found.patch))  # exact, so that `git apply` takes it


def _painted(line: str) -> str:
    return terminal.paint(line, next((style for start, style in _STYLES if line.startswith(start)), "")) + "\n"
