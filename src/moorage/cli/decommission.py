import click

from moorage.cli import common, run_common, terminal
from moorage.core.text import one_line
from moorage.runs import decommission as decommissioning


@click.command()
@run_common.run_argument
@click.option("--force", is_flag=True, help="Even in mid-turn, or with unsaved work, which is saved first.")
@run_common.grace_option
@common.store_option
@common.json_option
def decommission(name: str, force: bool, grace: int | None, as_json: bool) -> None:
    """Stop a run, and remove the worktree that Moorage made for it. Its branch stays, and `resume` undoes it."""
    run_common.outlive_own_pane()
    with run_common.named(name) as (supervisor, run):
        done = decommissioning.decommission(supervisor, run, force=force, grace=grace)
    run_common.conclude(run, done.stopped, done.as_json() if as_json else None)
    if as_json:
        return
    run_common.say(f"Decommissioned {run}.")
    if done.stopped.outcome == "foreign":
        run_common.say(f"Left alone: {done.stopped.why}.")
    if done.removed and done.saved:
        removed, saved = map(terminal.home_relative, (done.removed, done.saved))
        run_common.say(f"Removed {removed}; `moorage resume {run.num}` brings it back from {saved}.")
    if strays := [commit[:10] for commit in done.stray_commits]:
        run_common.say(
            f"Kept under refs/moorage/saved/, since only its reflog had them: {one_line(' '.join(strays), 200)}"
        )
    if done.discarded:
        run_common.say(f"Not saved, as build output: {one_line(', '.join(done.discarded), 200)}")
    if done.left_in_place:
        run_common.say(f"{done.left_in_place}.")
