"""The `moorage stop` command."""

import click

from moorage.cli import common, run_common
from moorage.runs import stop


@click.command("stop")
@run_common.run_argument
@run_common.grace_option
@common.store_option
@common.json_option
def stop_command(name: str, grace: int | None, as_json: bool) -> None:
    """Stop a run's agent and every process that it started.

    The run's worktree and history are not removed, and `moorage resume` starts it again. Moorage first verifies that
    the tmux pane still belongs to this run. If that cannot be determined, nothing is changed and the exit status is 4.
    """
    run_common.ignore_hangup()
    with run_common.open_run(name) as (supervisor, run):
        stopped = stop.stop(supervisor, run, grace)
    run_common.finish_stop(run, stopped, stopped.as_json() if as_json else None)
    if not as_json:
        message = f"{stopped.outcome}: {run}: {stopped.why}."
        if stopped.outcome == "foreign":
            message += " It was left alone."
        run_common.say(message)
