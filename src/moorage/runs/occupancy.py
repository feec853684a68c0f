"""Who is in a session now? Two processes on one transcript would write over each other's turns."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from moorage.agents import AGENTS
from moorage.agents.base.launcher import Launcher
from moorage.core.errors import Refused, Unproven
from moorage.formats.values import digest
from moorage.platform import process_scan
from moorage.platform.process_scan import Member
from moorage.runs import activity, records
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor, locked
from moorage.store.database import Database

_LOCKS = 64  # shared among all sessions, so that they never pile up


@contextmanager
def claiming(supervisor: Supervisor, run: Run, session_id: str | None) -> Iterator[None]:
    """See that no process is in the session, and keep other commands from starting one until this block is over."""
    if session_id is None or (launcher := activity.launcher_of_run(run)) is None:
        yield
        return
    with locked(supervisor.config.home / "locks" / str(digest(session_id) % _LOCKS), f"the session {session_id}", 600):
        require_vacant(supervisor.database, launcher, session_id, but=run)
        yield


def require_vacant(database: Database, launcher: Launcher, session_id: str, *, but: Run | None = None) -> None:
    accounted: set[int] = set()  # the terminal sessions of runs, which tell for themselves where they are
    for run in map(activity.followed, records.read_all(database)):
        if run.agent != launcher.agent.name or run.pane is None or (but and run.id == but.id):
            continue
        alive = run.is_alive() if run.is_local or run.state in ("provisioning", "active") else False
        accounted |= {run.pane.process.pid} if alive and run.pane.process else set()
        if run.session_id == session_id and alive:
            raise Refused(f"{run} is in the session {session_id}", hint=f"Join it: moorage attach {run.num}")
        if run.session_id == session_id and alive is None:
            hint = f"Stop it on {run.machine} first."
            raise Unproven(f"{run} may still be in the session {session_id}", hint=hint)
    statuses = {status.pid: status for status in launcher.statuses() if activity.is_current(status)}
    for member in process_scan.everyone():
        status = statuses.get(member.process.pid)
        if status.session_id == session_id if status else _is_in(member, launcher, session_id, accounted):
            raise Refused(f"{member} is in the session {session_id}", hint="Go on there, or end it first.")


def agent_of(member: Member) -> str | None:
    """The agent that a process is, be it a program of its own or a script."""
    names = {member.name, *map(os.path.basename, member.command()[:1])}
    if names & {"node", "bun", "sh", "bash"} or member.name.startswith("python"):
        names |= set(map(os.path.basename, member.command()[1:2]))
    return next((agent.name for agent in AGENTS.values() if agent.name in names and agent.spec.launcher), None)


def _is_in(member: Member, launcher: Launcher, session_id: str, accounted: set[int]) -> bool:
    try:
        if os.getsid(member.process.pid) in accounted or agent_of(member) != launcher.agent.name:
            return False
    except OSError:
        return False
    has_it_open = any(session_id in os.path.basename(path) for path in member.files())
    return has_it_open or launcher.split(member.command()[1:])[1] == session_id
