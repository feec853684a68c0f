"""Keep a second process out of a session, because two would overwrite each other's turns in the transcript."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from moorage.agents import AGENTS
from moorage.agents.base.launcher import Launcher
from moorage.core.errors import Refused, Unproven
from moorage.formats.values import digest
from moorage.platform import process_scan, processes, programs
from moorage.platform.process_scan import ProcessInfo
from moorage.platform.processes import Process, is_alive
from moorage.runs import activity, records
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor, locked
from moorage.store.database import Database

_LOCK_COUNT = 64  # sessions share a fixed number of locks, so that lock folders never pile up


@contextmanager
def claim_session(
    supervisor: Supervisor, run: Run, session_id: str | None, *, original: Process | None = None
) -> Iterator[None]:
    """Check that no process is in the session, and stop other commands from starting one until the block ends.

    `original` is the first process of a pane that has the session in another agent folder, and so does not count.
    """
    launcher = None if session_id is None else activity.launcher_of_run(run)
    if session_id is None or launcher is None:
        yield
        return
    with locked(
        supervisor.config.home / "locks" / str(digest(session_id) % _LOCK_COUNT), f"the session {session_id}", 600
    ):
        require_vacant(supervisor.database, launcher, session_id, excluding=run, original=original)
        yield


def require_vacant(
    database: Database,
    launcher: Launcher,
    session_id: str,
    *,
    excluding: Run | None = None,
    original: Process | None = None,
) -> None:
    """Raise if a run, or any process of the agent outside Moorage, is in the session or may be."""
    run_sids: set[int] = set()  # the process sessions of live runs, whose records already say which session they are in
    if original and is_alive(original):
        run_sids.add(original.pid)
    for run in map(activity.follow_session, records.read_all(database)):
        if run.agent != launcher.agent.name or run.pane is None or (excluding and run.id == excluding.id):
            continue
        alive = run.is_alive() if run.is_local or run.state in ("provisioning", "active") else False
        if alive and run.pane.process:
            run_sids.add(run.pane.process.pid)
        if run.session_id == session_id and alive:
            raise Refused(f"{run} is in the session {session_id}", hint=f"Join it: moorage attach {run.num}")
        if run.session_id == session_id and alive is None:
            hint = f"Stop it on {run.machine} first."
            raise Unproven(f"{run} may still be in the session {session_id}", hint=hint)
    statuses = {status.pid: status for status in launcher.statuses() if activity.is_current(status)}
    for info in process_scan.all_processes():
        status = statuses.get(info.process.pid)
        is_in_session = (
            status.session_id == session_id if status else _has_session_open(info, launcher, session_id, run_sids)
        )
        if is_in_session:
            raise Refused(f"{info} is in the session {session_id}", hint="Go on there, or end it first.")


def agent_of(info: ProcessInfo) -> str | None:
    """Return the name of the agent that a process runs, either directly or as an interpreter's script."""
    names = set(map(programs.name_of, (info.name, *info.command()[:1])))
    if names & {"node", "bun", "sh", "bash"} or info.name.lower().startswith("python"):
        names |= set(map(os.path.basename, info.command()[1:2]))
        # On Windows, Node.js is given the script within its package, such as @google/gemini-cli.
        for script in info.command()[1:2]:
            names |= set(re.findall(r"\\node_modules\\(?:@[\w-]+\\)?([a-z]+)", script))
    return next((agent.name for agent in AGENTS.values() if agent.name in names and agent.spec.launcher), None)


def _has_session_open(info: ProcessInfo, launcher: Launcher, session_id: str, run_sids: set[int]) -> bool:
    try:
        if processes.session_leader(info.process.pid) in run_sids or agent_of(info) != launcher.agent.name:
            return False
    except OSError:
        return False
    has_it_open = any(session_id in os.path.basename(path) for path in info.files())
    return has_it_open or launcher.split_session_flags(info.command()[1:])[1] == session_id
