import os

import click

from moorage.cli import common, run_common, terminal
from moorage.runs import stop


@click.command()
@run_common.run_argument
@click.option("--force", is_flag=True, help="Even if it is, or may be, still running. It is not stopped.")
@common.store_option
@common.json_option
def delete(name: str, force: bool, as_json: bool) -> None:
    """Delete a run's record, and nothing else: no process, no worktree, no history."""
    with run_common.named(name) as (supervisor, run):
        left_running = stop.delete(supervisor, run, force=force)
    if as_json:
        terminal.emit({"leftRunning": left_running})
        return
    run_common.say("\n".join(filter(None, (f"Deleted the record of {run}.", left_running))))
    if run.workspace and os.path.isdir(run.workspace.path):
        run_common.say(f"Its worktree stays: {terminal.home_relative(run.workspace.path)}")
