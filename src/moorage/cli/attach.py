"""The `moorage attach` command."""

import click

from moorage.cli import common, run_common


@click.command("attach")
@run_common.run_argument
@common.store_option
def attach_command(name: str) -> None:
    """Connect this terminal to a run.

    RUN is the run's number or name, as `moorage ls` shows it. This also works from inside tmux. To leave the run
    without stopping it, press Ctrl+B and then D.
    """
    with run_common.open_run(name) as (_, run):
        pass
    run_common.attach_to(run)
