"""Making a run of a pane or a worktree that the user made. Its folder stays the user's, and is never removed."""

import os
import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.core.errors import AlreadyExists, InvalidInput, MoorageError, NotFound
from moorage.core.model import Filters
from moorage.core.text import one_line
from moorage.ingest.identify import Head
from moorage.ingest.source_files import OpenFile, Unreadable
from moorage.platform import processes
from moorage.platform.paths import default_tmux_socket
from moorage.platform.process_scan import Member
from moorage.runs import activity, git, launch, occupancy, ownership, pane_processes, records, start, tmux, worktrees
from moorage.runs.records import COMMAND, Pane, Run, Workspace
from moorage.runs.supervisor import Supervisor, locked
from moorage.runs.tmux import Seen
from moorage.store import sessions
from moorage.store.sessions import SessionRow


def adopt_worktree(
    supervisor: Supervisor,
    path: Path,
    *,
    name: str | None,
    agent: str | None,
    session: SessionRow | None,
    flags: Sequence[str],
    base: str | None,
) -> Run:
    """A stopped run, which `resume` starts: in the session that was last held there, if there is one."""
    with _adopting(supervisor):
        workspace = _workspace(supervisor, str(path.absolute()), base)
        if session is None:
            with supervisor.database.read() as transaction:
                held = sessions.newest(transaction, Filters(agent=agent), everything=False, limit=None)
            session = next((row for row in held if row.cwd == workspace.path and _can_run(row.agent)), None)
        agent = session.agent if session else agent or supervisor.config.settings.runs.agent
        run = start.draft(supervisor, agent, flags, workspace.path, workspace=workspace)
        run = replace(run, session_id=session.id, task=session.title) if session else run
        with start.recorded(supervisor, run, name) as run:
            return records.transition(
                supervisor.database, run, "stopped", why="it was adopted, and has yet to be started"
            )


def adopt_pane(
    supervisor: Supervisor,
    target: str,
    *,
    socket: str | None,
    name: str | None,
    session: SessionRow | None,
    flags: Sequence[str],
    worktree: bool,
    base: str | None,
) -> Run:
    with _adopting(supervisor):
        socket, seen = _find(supervisor, target, socket)
        for other in records.read_all(supervisor.database):
            if other.is_local and other.pane and ownership.is_ours(seen, other.pane) and not other.is_terminal:
                raise AlreadyExists(
                    f"the pane {seen.id} is {other} already", hint=f"Join it: moorage attach {other.num}"
                )
        member = _in_front(socket, seen)
        agent, cwd = occupancy.agent_of(member) or COMMAND, member.cwd() or os.path.expanduser("~")
        program, *own = member.command() or [member.name]
        arguments = flags or ([program.removeprefix("-"), *own] if agent == COMMAND else ())  # a login shell has a dash
        if (
            agent != COMMAND and own and not flags
        ):  # a prompt cannot be told from a flag's value, and must not be sent again
            supervisor.tell(f"`resume` will not repeat `{one_line(shlex.join(own), 200)}`; give it any flags after --")
        run = start.draft(
            supervisor, agent, arguments, cwd, workspace=_workspace(supervisor, cwd, base) if worktree else None
        )
        run = replace(
            run, variables=start.folder_variables(agent, flags, cwd, member.environment() or dict(os.environ))
        )
        run = replace(run, session_id=session.id) if session else _in_its_session(run, member)
        with start.recorded(supervisor, run, name) as run:
            pane = launch.mark(run, socket, seen, os.urandom(8).hex(), ours=False)
            pane = replace(pane, agent=member.process, since=int(member.details.create_time() * 1000) - 1000)
            run = records.transition(supervisor.database, run, "active", pane=pane)
    launch.watch(supervisor, run)
    return run


def _adopting(supervisor: Supervisor) -> AbstractContextManager[None]:
    return locked(supervisor.config.home / "locks" / "adopting", "an adoption")


def _find(supervisor: Supervisor, target: str, socket: str | None) -> tuple[str, Seen]:
    """By a pane's id or a session's whole name. tmux's own matching would also take a prefix or a pattern."""
    inside = os.environ.get("TMUX", "").rsplit(",", 2)[0]
    usual = default_tmux_socket()
    sockets = [os.path.abspath(socket or inside)] if socket or inside else [supervisor.socket(), usual]
    found: dict[tuple[str, str], Seen] = {}
    for each in dict.fromkeys(sockets):
        with suppress(tmux.NoServer, tmux.NoSocket):
            found |= {(each, seen.id): seen for seen in tmux.panes(each) if target in (seen.id, seen.session)}
    if not found:
        hint = (
            "Name a folder, a pane's id such as %3, or a tmux session's whole name; and any other server with --socket."
        )
        raise NotFound(f"{one_line(target, 80)!r} is no folder, and no pane on {' or '.join(sockets)}", hint=hint)
    if len(found) > 1:
        listed = "\n".join(f"  {pane} --socket {each}" for each, pane in found)
        raise MoorageError(f"{one_line(target, 80)!r} could be any of {len(found)} panes:\n{listed}", hint="Name one.")
    [((socket, _), seen)] = found.items()
    return socket, seen


def _in_front(socket: str, seen: Seen) -> Member:
    """What a person would say runs in the pane: an agent, else the shell's foreground job, else the shell."""
    members = pane_processes.family(Pane(socket=socket, session=seen.session, process=processes.identify(seen.pid)), [])
    if seen.dead or not members:
        raise MoorageError(f"nothing that could be adopted runs in the pane {seen.id}", hint="Choose another.")
    leader = processes.foreground(seen.pid)
    front = next((member for member in members if member.process.pid == leader), members[0])
    job = pane_processes.family(Pane(socket=socket, session=seen.session, agent=front.process), [])
    return next(filter(occupancy.agent_of, job), front)


def _workspace(supervisor: Supervisor, folder: str, base: str | None) -> Workspace:
    checkout = git.checkout(folder)
    if not checkout.is_linked:
        hint = "To run an agent there, use `moorage new`."
        raise InvalidInput(f"{checkout.top} is a repository's main checkout, not a worktree of it", hint=hint)
    for other in records.read_all(supervisor.database):
        if other.is_local and not other.is_terminal and other.workspace and other.workspace.path == checkout.top:
            raise AlreadyExists(f"{checkout.top} is the worktree of {other} already", hint="See `moorage ls`.")
    if base and not git.commit(checkout.top, base):
        raise NotFound(f"there is no branch {one_line(base, 80)!r}", hint="Check --base.")
    branch, base = git.current_branch(checkout.top), base or git.current_branch(checkout.common)
    found = Workspace(path="", repository=checkout.common, made=False, branch=branch, base=base)
    return worktrees.placed(found, checkout.top)


def _in_its_session(run: Run, member: Member) -> Run:
    """By the process's own word, or by the transcript that it has open. Never by a guess."""
    if (launcher := activity.launcher_of_run(run)) is None:
        return run
    if (status := launcher.status(member.process.pid)) and activity.is_current(status):
        return replace(run, session_id=status.session_id)
    agent, held = launcher.agent, {}
    for path in (path for path in member.files() if path.endswith(".jsonl")):
        with suppress(OSError, Unreadable), closing(OpenFile(path)) as file:
            if role := agent.parser.identify(agent.name, file.path, Head(file, [agent]).records):
                held[role.session.id] = path
    return replace(run, session_id=min(held), transcript=held[min(held)]) if len(held) == 1 else run


def _can_run(agent: str) -> bool:
    return agent in AGENTS and AGENTS[agent].spec.launcher is not None
