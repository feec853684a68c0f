"""The `moorage adopt` command."""

from pathlib import Path

import click

from moorage.agents import AGENTS
from moorage.cli import common, run_common, terminal
from moorage.runs.adopt import adopt_pane, adopt_worktree
from moorage.services.resume import require_resumable
from moorage.services.session_refs import find

_LAUNCHABLE_AGENTS = [name for name, agent in AGENTS.items() if agent.spec.launcher]


@click.command("adopt", cls=run_common.CommandWithFlags)
@click.argument("target")
@click.option(
    "-n",
    "--name",
    metavar="NAME",
    help="Give the run this name. By default it gets the project's name and a number, such as shop-01.",
)
@click.option(
    "--socket",
    metavar="PATH",
    help="Look for the pane on the tmux server with this socket.  [default: the server that you are in, or else "
    "Moorage's and your default one]",
)
@click.option(
    "--session",
    "session_name",
    metavar="SESSION",
    help="Name the session that the agent has open, or that it should continue.",
)
@click.option(
    "--agent", type=click.Choice(_LAUNCHABLE_AGENTS), help="Choose the agent that will work in the adopted worktree."
)
@click.option("-w", "--worktree", is_flag=True, help="Also adopt the git worktree that the pane is working in.")
@click.option(
    "--base",
    metavar="BRANCH",
    help="Set the branch that the worktree will be merged into.  [default: the main checkout's branch]",
)
@common.reading_options
@common.json_option
def adopt_command(
    target: str,
    flags: list[str],
    name: str | None,
    socket: str | None,
    session_name: str | None,
    agent: str | None,
    worktree: bool,
    base: str | None,
    as_json: bool,
) -> None:
    """Turn an existing tmux pane or git worktree into a run.

    TARGET is a pane id such as %3, the name of a tmux session, or the folder of a git worktree. Any FLAGS after -- are
    passed to the agent when the run is resumed. Moorage never removes a folder that it adopted.
    """
    is_folder = socket is None and not target.startswith("%") and Path(target).is_dir()
    with run_common.open_supervisor(create=True) as supervisor:
        if (is_folder or session_name) and common.syncs_before_reading(supervisor.config):
            common.report_problems(common.run_sync(supervisor.database))
        with supervisor.database.read() as transaction:
            session = find(transaction, session_name) if session_name else None
            if session:
                require_resumable(session)
        if is_folder:
            run = adopt_worktree(
                supervisor, Path(target), name=name, agent=agent, session=session, flags=flags, base=base
            )
        else:
            run = adopt_pane(
                supervisor, target, socket=socket, name=name, session=session, flags=flags, worktree=worktree, base=base
            )
        run_common.report_start(supervisor, run, "Adopted", as_json=as_json)
    if is_folder:
        terminal.note(f"`moorage resume {run.num}` starts {run.agent} there.")
    elif run.agent in AGENTS and run.session_id is None:
        terminal.note("Its session is unknown, so `resume` would start a new one. Adopting with --session names it.")
