"""The `moorage decommission` command."""

import click

from moorage.cli import common, run_common, terminal
from moorage.core.text import one_line
from moorage.runs import decommission


@click.command("decommission")
@run_common.run_argument
@click.option(
    "--force",
    is_flag=True,
    help="Proceed even if the agent is in the middle of a turn or there is unsaved work. The work is saved first.",
)
@run_common.grace_option
@common.store_option
@common.json_option
def decommission_command(name: str, force: bool, grace: int | None, as_json: bool) -> None:
    """Stop a run and remove the worktree that Moorage created for it.

    The run's branch is not removed, and `moorage resume` brings the run and its worktree back. Without --force, the
    command refuses if the agent is in the middle of a turn or the worktree has unsaved work.
    """
    run_common.ignore_hangup()
    with run_common.open_run(name) as (supervisor, run):
        result = decommission.decommission(supervisor, run, force=force, grace=grace)
    run_common.finish_stop(run, result.stopped, result.as_json() if as_json else None)
    if as_json:
        return
    run_common.say(f"Decommissioned {run}.")
    if result.stopped.outcome == "foreign":
        run_common.say(f"Left alone: {result.stopped.why}.")
    if result.removed and result.saved:
        removed, saved = map(terminal.home_relative, (result.removed, result.saved))
        run_common.say(f"Removed {removed}; `moorage resume {run.num}` brings it back from {saved}.")
    if stray_commits := [commit[:10] for commit in result.stray_commits]:
        run_common.say(
            f"Kept under refs/moorage/saved/, since only its reflog had them: {one_line(' '.join(stray_commits), 200)}"
        )
    if result.discarded:
        run_common.say(f"Not saved, as build output: {one_line(', '.join(result.discarded), 200)}")
    if result.left_in_place:
        run_common.say(f"{result.left_in_place}.")
