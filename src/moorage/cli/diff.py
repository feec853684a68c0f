"""The `moorage diff` command."""

import os
import sys

import click

from moorage.cli import common, run_common, terminal
from moorage.cli.pager import page
from moorage.cli.terminal import Column
from moorage.core.text import terminal_safe
from moorage.render.terminal_layout import BOLD, CYAN, GREEN, RED
from moorage.runs import merge

_STYLES = (("diff ", BOLD), ("+++", BOLD), ("---", BOLD), ("@@", CYAN), ("+", GREEN), ("-", RED))
_COLUMNS = (
    Column("ADDED", right=True, style=GREEN),
    Column("REMOVED", right=True, style=RED),
    Column("FILE", shrinks=True, paths=True),
)


@click.command("diff")
@run_common.run_argument
@click.option("--stat", is_flag=True, help="List the changed files with the numbers of lines added and removed.")
@common.store_option
@common.json_option
def diff_command(name: str, stat: bool, as_json: bool) -> None:
    """Show the changes that a run has made to its files.

    The diff covers everything since the run branched from its base: commits, uncommitted changes and untracked files.
    """
    with run_common.open_run(name) as (_, run):
        changes = merge.diff(run)
    if as_json:
        terminal.print_json(changes)
    elif not changes.files:
        terminal.note(f"No changes from {changes.base}.")
    elif stat:
        rows = [
            ["binary" if file.added is None else str(file.added), str(file.removed or 0), file.path]
            for file in changes.files
        ]
        terminal.say(*terminal.table(_COLUMNS, rows))
    elif sys.stdout.isatty():
        page(map(_colour_line, terminal_safe(changes.patch).removesuffix("\n").split("\n")), enabled=True)
    else:
        sys.stdout.buffer.write(os.fsencode(changes.patch))  # unescaped, so that `git apply` accepts it


def _colour_line(line: str) -> str:
    return terminal.paint(line, next((style for start, style in _STYLES if line.startswith(start)), "")) + "\n"
