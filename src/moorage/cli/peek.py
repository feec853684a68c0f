"""The `moorage peek` command."""

import click

from moorage.cli import common, run_common, terminal
from moorage.runs import pane_io


@click.command("peek")
@run_common.run_argument
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="Print the last N lines, including those that have scrolled off the screen.",
)
@common.store_option
@common.json_option
def peek_command(name: str, lines: int | None, as_json: bool) -> None:
    """Print what is on a run's screen.

    If the run has stopped, this prints the last screen that it showed.
    """
    with run_common.open_run(name) as (_, run):
        screen, is_live = pane_io.peek(run, lines)
    if as_json:
        terminal.print_json({"text": screen, "live": is_live})
        return
    run_common.say(screen)
    if not is_live:
        terminal.note(f"That was the last screen of {run}, which is not running.")
