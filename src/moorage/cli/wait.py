"""The `moorage wait` command."""

import click

from moorage.cli import common, run_common, terminal
from moorage.runs import pane_io

_ACTIVITIES = click.Choice(["idle", "waiting", "working", "failed", "interrupted", "unknown", pane_io.ENDED])


@click.command("wait")
@run_common.run_argument
@click.option(
    "--until",
    type=_ACTIVITIES,
    multiple=True,
    help="Wait for this activity. Repeat the option to accept any of several.  [default: idle, waiting]",
)
@click.option(
    "--timeout", type=run_common.Duration(), help="Give up after this long, such as 30s or 5m, and exit with status 1."
)
@common.store_option
@common.json_option
def wait_command(name: str, until: tuple[str, ...], timeout: int | None, as_json: bool) -> None:
    """Wait until a run is idle or needs your answer.

    Use --until to wait for a different activity. The activity that was reached is printed. The command fails if the run
    ends first. Waiting for `idle` also fails if the last turn ended in an error or was interrupted.
    """
    with run_common.open_run(name) as (supervisor, run):
        reached = pane_io.wait(supervisor, run, until or ("idle", "waiting"), timeout)
        if as_json:
            terminal.print_json(run_common.runs_as_json(supervisor, [reached.run])[0] | {"activity": reached.activity})
        else:
            terminal.say(pane_io.ENDED if reached.is_over else reached.activity)
