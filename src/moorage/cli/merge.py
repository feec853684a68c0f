"""The `moorage merge` command."""

import click

from moorage.cli import common, run_common, terminal
from moorage.core.text import count
from moorage.runs import merge


@click.command("merge")
@run_common.run_argument
@click.option("--squash", is_flag=True, help="Combine all of the changes into a single commit.")
@click.option("--into", metavar="BRANCH", help="Merge into this branch instead of the run's base branch.")
@click.option("-m", "--message", metavar="TEXT", help="Use this message for the new commit.")
@common.store_option
@common.json_option
def merge_command(name: str, squash: bool, into: str | None, message: str | None, as_json: bool) -> None:
    """Merge a run's branch into its base branch.

    Only committed work is merged, and the command fails if all that is left to merge is uncommitted. If there is a
    conflict, nothing is changed.
    """
    with run_common.open_run(name) as (_, run):
        result = merge.merge(run, into=into, squash=squash, message=message)
    if as_json:
        terminal.print_json(result)
    elif result.outcome == "unchanged":
        run_common.say(f"{result.base} already has all that is committed on {result.branch}.")
    else:
        run_common.say(
            f"{'Squashed' if squash else 'Merged'} {result.branch} into {result.base}, now at {result.commit[:10]}."
        )
    if result.uncommitted:
        terminal.note(f"Not merged: {count(result.uncommitted, 'uncommitted change')} in the worktree of {run}.")
