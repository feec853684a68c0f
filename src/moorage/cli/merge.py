import click

from moorage.cli import common, run_common, terminal
from moorage.core.text import count
from moorage.runs import merge as merging


@click.command()
@run_common.run_argument
@click.option("--squash", is_flag=True, help="Make one commit of it all.")
@click.option("--into", metavar="BRANCH", help="Merge into this instead of the run's base.")
@click.option("-m", "--message", metavar="TEXT", help="The message of the new commit.")
@common.store_option
@common.json_option
def merge(name: str, squash: bool, into: str | None, message: str | None, as_json: bool) -> None:
    """Merge a run's branch into its base. A conflict changes nothing.

    It fails if all that is left to merge is uncommitted.
    """
    with run_common.named(name) as (_, run):
        done = merging.merge(run, into=into, squash=squash, message=message)
    if as_json:
        terminal.emit(done)
    elif done.outcome == "unchanged":
        run_common.say(f"{done.base} already has all that is committed on {done.branch}.")
    else:
        run_common.say(
            f"{'Squashed' if squash else 'Merged'} {done.branch} into {done.base}, now at {done.commit[:10]}."
        )
    if done.uncommitted:
        terminal.note(f"Not merged: {count(done.uncommitted, 'uncommitted change')} in the worktree of {run}.")
