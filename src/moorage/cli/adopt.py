from pathlib import Path

import click

from moorage.agents import AGENTS
from moorage.cli import common, run_common, terminal
from moorage.query.session_names import find
from moorage.runs.adopt import adopt_pane, adopt_worktree
from moorage.services.resume import require_resumable

_AGENTS = [name for name, agent in AGENTS.items() if agent.spec.launcher]


@click.command(cls=run_common.WithFlags)
@click.argument("target")
@click.option("-n", "--name", metavar="NAME", help="Call it that, not by its project and a serial.")
@click.option("--socket", metavar="PATH", help="The pane's tmux server.  [default: this one, or ours and your own]")
@click.option("--session", "session_name", metavar="SESSION", help="The session that it is in, or is to go on with.")
@click.option("--agent", type=click.Choice(_AGENTS), help="The agent that is to work in the worktree.")
@click.option("-w", "--worktree", is_flag=True, help="Also adopt the worktree that the pane works in.")
@click.option("--base", metavar="BRANCH", help="What the worktree is merged into.  [default: the main checkout's]")
@common.reading_options
@common.json_option
def adopt(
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
    """Make a run of TARGET: a tmux pane (%3, or a session's name), or a git worktree's folder.

    FLAGS are given to the agent when the run is resumed. An adopted folder is never removed.
    """
    is_folder = socket is None and not target.startswith("%") and Path(target).is_dir()
    with run_common.supervising(create=True) as supervisor:
        if (is_folder or session_name) and common.catches_up(supervisor.config):
            common.report_problems(common.run_sync(supervisor.database))
        with supervisor.database.read() as transaction:
            if session := find(transaction, session_name) if session_name else None:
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
