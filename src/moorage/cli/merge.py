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
@click.option("--commit", metavar="MESSAGE", help="First commit the run's uncommitted work, with this message.")
@common.store_option
@common.json_option
def merge_command(
    name: str, squash: bool, into: str | None, message: str | None, commit: str | None, as_json: bool
) -> None:
    """Merge a run's branch into its base branch.

    Only committed work is merged, so the command fails if all that is left is uncommitted, unless you give --commit.
    If there is a conflict, the base branch is not changed.
    """
    with run_common.open_run(name) as (supervisor, run):
        result = merge.commit_and_merge(supervisor, run, commit, into=into, squash=squash, message=message)
    if result.committed and not as_json:
        run_common.say(f"Committed the work of {run} as {result.committed[:10]}.")
    if as_json:
        terminal.print_json(result)
    else:
        run_common.say(result.describe())
    if result.uncommitted:
        terminal.note(f"Not merged: {count(result.uncommitted, 'uncommitted change')} in the worktree of {run}.")
