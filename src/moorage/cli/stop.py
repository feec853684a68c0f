"""The `moorage stop` command."""

import click

from moorage.cli import common, run_common
from moorage.runs import stop
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor


@click.command("stop")
@run_common.runs_argument
@run_common.grace_option
@common.store_option
@common.json_option
def stop_command(names: tuple[str, ...], grace: int | None, as_json: bool) -> None:
    """Stop the agent of each RUN, and every process that it started.

    A run's worktree and history are not removed, and `moorage resume` starts it again. Moorage first verifies that
    the tmux pane still belongs to this run. If that cannot be determined, nothing is changed and the exit status is 4.
    """

    def stop_one(supervisor: Supervisor, run: Run) -> run_common.Ending:
        stopped = stop.stop(supervisor, run, grace)
        message = f"{stopped.outcome}: {run}: {stopped.why}."
        if stopped.outcome == "foreign":
            message += " It was left alone."
        return run_common.Ending(stopped, stopped.as_json(), [message])

    run_common.act_on_each(names, stop_one, as_json=as_json)
