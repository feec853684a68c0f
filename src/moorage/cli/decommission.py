"""The `moorage decommission` command."""

from collections.abc import Iterator

import click

from moorage.cli import common, run_common, terminal
from moorage.core.text import one_line
from moorage.runs import decommission
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor


@click.command("decommission")
@run_common.runs_argument
@click.option(
    "--force",
    is_flag=True,
    help="Proceed even if the agent is in the middle of a turn or there is unsaved work. The work is saved first.",
)
@run_common.grace_option
@common.store_option
@common.json_option
def decommission_command(names: tuple[str, ...], force: bool, grace: int | None, as_json: bool) -> None:
    """Stop each RUN and remove the worktree that Moorage created for it.

    A branch that Moorage named is removed too, if it is proven to be merged. `moorage resume` brings a run back, with
    its worktree and branch. Without --force, the command refuses if the agent is in the middle of a turn or the
    worktree has unsaved work.
    """

    def decommission_one(supervisor: Supervisor, run: Run) -> run_common.Ending:
        result = decommission.decommission(supervisor, run, force=force, grace=grace)
        return run_common.Ending(result.stopped, result.as_json(), list(_lines(run, result)))

    run_common.act_on_each(names, decommission_one, as_json=as_json)


def _lines(run: Run, result: decommission.Decommissioned) -> Iterator[str]:
    yield f"Decommissioned {run}."
    if result.stopped.outcome == "foreign":
        yield f"Left alone: {result.stopped.why}."
    if result.removed and result.saved:
        removed, saved = map(terminal.home_relative, (result.removed, result.saved))
        yield f"Removed {removed}; `moorage resume {run.num}` brings it back from {saved}."
    if result.removed_branch:
        yield f"Removed the branch {result.removed_branch}, which is merged."
    if stray_commits := " ".join(commit[:10] for commit in result.stray_commits):
        yield f"Kept under refs/moorage/saved/, since only its reflog had them: {one_line(stray_commits, 200)}"
    if result.discarded:
        yield f"Not saved, as build output: {one_line(', '.join(result.discarded), 200)}"
    if result.left_in_place:
        yield f"{result.left_in_place}."
