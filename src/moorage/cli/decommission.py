import click

from moorage.cli import common, running, terminal
from moorage.runs import decommissioning
from moorage.text import one_line


@click.command()
@running.run_argument
@click.option("--force", is_flag=True, help="Even in mid-turn, or with unsaved work, which is saved first.")
@running.grace_option
@common.store_option
@common.json_option
def decommission(name: str, force: bool, grace: int | None, as_json: bool) -> None:
    """Stop a run, and remove the worktree that Moorage made for it. Its branch stays, and `resume` undoes it."""
    running.outlive_own_pane()
    with running.named(name) as (supervisor, run):
        done = decommissioning.decommission(supervisor, run, force=force, grace=grace)
    running.conclude(run, done.stopped, done.as_json() if as_json else None)
    if as_json:
        return
    running.say(f"Decommissioned {run}.")
    if done.stopped.outcome == "foreign":
        running.say(f"Left alone: {done.stopped.why}.")
    if done.removed and done.saved:
        removed, saved = map(terminal.home_relative, (done.removed, done.saved))
        running.say(f"Removed {removed}; `moorage resume {run.num}` brings it back from {saved}.")
    if strays := [commit[:10] for commit in done.stray_commits]:
        running.say(
            f"Kept under refs/moorage/saved/, since only its reflog had them: {one_line(' '.join(strays), 200)}"
        )
    if done.discarded:
        running.say(f"Not saved, as build output: {one_line(', '.join(done.discarded), 200)}")
    if done.left:
        running.say(f"{done.left}.")
