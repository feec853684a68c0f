import click

from moorage.cli import common, run_common, terminal
from moorage.runs import pane_io


@click.command()
@run_common.run_argument
@click.option("-n", "--lines", type=click.IntRange(1, 10**6), metavar="N", help="The last N lines, with scrollback.")
@common.store_option
@common.json_option
def peek(name: str, lines: int | None, as_json: bool) -> None:
    """Print a run's screen; for a stopped run, its last one."""
    with run_common.named(name) as (_, run):
        screen, is_live = pane_io.peek(run, lines)
    if as_json:
        terminal.emit({"text": screen, "live": is_live})
        return
    run_common.say(screen)
    if not is_live:
        terminal.note(f"That was the last screen of {run}, which is not running.")
