"""The `moorage move` command."""

import click

from moorage.cli import common, run_common, terminal
from moorage.services.move.send import move


@click.command("move")
@run_common.run_argument
@click.option("--to", "host", required=True, metavar="HOST", help="Move it to this machine, named as you would to ssh.")
@click.option(
    "--in",
    "folder",
    metavar="DIR",
    help="Use this folder there for the project. If it does not exist, a clone is made.  [default: the same as here]",
)
@common.store_option
@common.json_option
def move_command(name: str, host: str, folder: str | None, as_json: bool) -> None:
    """Move a run to another machine over ssh, and resume it there.

    Its conversation, its commits and its uncommitted work go into a new worktree there. The other machine needs
    Moorage, tmux, git and the agent.

    The run is stopped here only once its copy is proven to run, and its files stay. If the move fails, it goes on here.
    """
    with run_common.open_run(name) as (supervisor, run):
        moved = move(supervisor, run, host, folder)
    if as_json:
        terminal.print_json(moved)
    else:
        run_common.say(f"Moved {run} to {host}. It is run {moved.num} ({moved.name}) there, in {moved.cwd}.")
        terminal.note(f"`moorage ls --host {host}` shows it. Its files here stay until you decommission run {run.num}.")
