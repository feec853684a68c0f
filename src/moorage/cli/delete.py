"""The `moorage delete` command."""

import os

import click

from moorage.cli import common, run_common, terminal
from moorage.runs import stop


@click.command("delete")
@run_common.run_argument
@click.option(
    "--force", is_flag=True, help="Delete the record even if the run may still be running. The run is not stopped."
)
@common.store_option
@common.json_option
def delete_command(name: str, force: bool, as_json: bool) -> None:
    """Delete a run's record.

    Nothing else is changed: the run's process is not stopped, and its worktree and history are not removed.
    """
    with run_common.open_run(name) as (supervisor, run):
        left_running = stop.delete(supervisor, run, force=force)
    if as_json:
        terminal.print_json({"leftRunning": left_running})
        return
    run_common.say("\n".join(filter(None, (f"Deleted the record of {run}.", left_running))))
    if run.workspace and os.path.isdir(run.workspace.path):
        run_common.say(f"Its worktree stays: {terminal.home_relative(run.workspace.path)}")
