"""Adopt a pane or worktree that the user made as a run. Its folder stays the user's, and is never removed."""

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
from moorage.ingest.identify import FileHead
from moorage.ingest.source_files import OpenFile, Unreadable
from moorage.platform import git, processes
from moorage.platform.paths import default_tmux_socket
from moorage.platform.process_scan import ProcessInfo
from moorage.runs import activity, launch, occupancy, ownership, pane_processes, records, start, tmux, worktrees
from moorage.runs.records import COMMAND, Pane, Run, Workspace
from moorage.runs.supervisor import Supervisor, locked
from moorage.runs.tmux import PaneInfo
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
    """Record a worktree as a stopped run, which `resume` starts in the folder's most recent session, if any."""
    with _adoption_lock(supervisor):
        workspace = _adopted_workspace(supervisor, str(path.absolute()), base)
        if session is None:
            with supervisor.database.read() as transaction:
                candidates = sessions.newest(transaction, Filters(agent=agent), everything=False, limit=None)
            session = next((row for row in candidates if row.cwd == workspace.path and _can_run(row.agent)), None)
        agent = session.agent if session else agent or supervisor.config.settings.runs.agent
        run = start.draft(supervisor, agent, flags, workspace.path, workspace=workspace)
        run = replace(run, session_id=session.id, task=session.title) if session else run
        with start.record_and_lock(supervisor, run, name) as run:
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
    """Record the program that is running in an existing tmux pane as an active run."""
    with _adoption_lock(supervisor):
        socket, pane_info = _find_pane(supervisor, target, socket)
        for other in records.read_all(supervisor.database):
            if other.is_local and other.pane and ownership.is_ours(pane_info, other.pane) and not other.is_terminal:
                raise AlreadyExists(
                    f"the pane {pane_info.id} is {other} already", hint=f"Join it: moorage attach {other.num}"
                )
        program_process = _main_process(socket, pane_info)
        agent = occupancy.agent_of(program_process) or COMMAND
        cwd = program_process.cwd() or os.path.expanduser("~")
        program, *program_arguments = program_process.command() or [program_process.name]
        arguments = flags
        if not flags and agent == COMMAND:
            arguments = [program.removeprefix("-"), *program_arguments]  # a login shell's name starts with a dash
        elif not flags and program_arguments:
            # A prompt cannot be told apart from a flag's value, and must not be sent again.
            dropped = one_line(shlex.join(program_arguments), 200)
            supervisor.notify(f"`resume` will not repeat `{dropped}`; give it any flags after --")
        run = start.draft(
            supervisor, agent, arguments, cwd, workspace=_adopted_workspace(supervisor, cwd, base) if worktree else None
        )
        run = replace(
            run, variables=start.folder_variables(agent, flags, cwd, program_process.environment() or dict(os.environ))
        )
        run = replace(run, session_id=session.id) if session else _with_detected_session(run, program_process)
        with start.record_and_lock(supervisor, run, name) as run:
            pane = launch.tag_pane(run, socket, pane_info, os.urandom(8).hex(), ours=False)
            pane = replace(
                pane, agent=program_process.process, since=int(program_process.details.create_time() * 1000) - 1000
            )
            run = records.transition(supervisor.database, run, "active", pane=pane)
    return launch.start_watcher(supervisor, run)


def _adoption_lock(supervisor: Supervisor) -> AbstractContextManager[None]:
    return locked(supervisor.config.home / "locks" / "adopting", "an adoption")


def _find_pane(supervisor: Supervisor, target: str, socket: str | None) -> tuple[str, PaneInfo]:
    """Return the socket and the pane that a pane id or a whole tmux session name refers to.

    tmux's own matching is not used, because it also accepts a prefix or a pattern.
    """
    enclosing_socket = os.environ.get("TMUX", "").rsplit(",", 2)[0]
    default_socket = default_tmux_socket()
    sockets = (
        [os.path.abspath(socket or enclosing_socket)]
        if socket or enclosing_socket
        else [supervisor.socket(), default_socket]
    )
    matches: dict[tuple[str, str], PaneInfo] = {}
    for candidate in dict.fromkeys(sockets):
        with suppress(tmux.NoServer, tmux.NoSocket):
            matches |= {
                (candidate, pane_info.id): pane_info
                for pane_info in tmux.panes(candidate)
                if target in (pane_info.id, pane_info.session)
            }
    if not matches:
        hint = (
            "Name a folder, a pane's id such as %3, or a tmux session's whole name; and any other server with --socket."
        )
        raise NotFound(f"{one_line(target, 80)!r} is no folder, and no pane on {' or '.join(sockets)}", hint=hint)
    if len(matches) > 1:
        listed = "\n".join(f"  {pane} --socket {candidate}" for candidate, pane in matches)
        raise MoorageError(
            f"{one_line(target, 80)!r} could be any of {len(matches)} panes:\n{listed}", hint="Name one."
        )
    [((socket, _), pane_info)] = matches.items()
    return socket, pane_info


def _main_process(socket: str, pane_info: PaneInfo) -> ProcessInfo:
    """Return the pane's main process: an agent, or else the shell's foreground job, or else the shell."""
    pane_tree = pane_processes.process_tree(
        Pane(socket=socket, session=pane_info.session, process=processes.identify(pane_info.pid)), []
    )
    if pane_info.dead or not pane_tree:
        raise MoorageError(f"nothing that could be adopted runs in the pane {pane_info.id}", hint="Choose another.")
    leader = processes.foreground_group(pane_info.pid)
    foreground = next((info for info in pane_tree if info.process.pid == leader), pane_tree[0])
    job = pane_processes.process_tree(Pane(socket=socket, session=pane_info.session, agent=foreground.process), [])
    return next(filter(occupancy.agent_of, job), foreground)


def _adopted_workspace(supervisor: Supervisor, folder: str, base: str | None) -> Workspace:
    """Describe the linked worktree that `folder` is in, refusing one that already belongs to a run."""
    checkout = git.checkout(folder)
    if not checkout.is_linked:
        hint = "To run an agent there, use `moorage new`."
        raise InvalidInput(f"{checkout.top} is a repository's main checkout, not a worktree of it", hint=hint)
    for other in records.read_all(supervisor.database):
        if other.is_local and not other.is_terminal and other.workspace and other.workspace.path == checkout.top:
            raise AlreadyExists(f"{checkout.top} is the worktree of {other} already", hint="See `moorage ls`.")
    if base and not git.resolve_commit(checkout.top, base):
        raise NotFound(f"there is no branch {one_line(base, 80)!r}", hint="Check --base.")
    branch = git.current_branch(checkout.top)
    base = base or git.current_branch(checkout.common)
    workspace = Workspace(path="", repository=checkout.common, made=False, branch=branch, base=base)
    return worktrees.with_path(workspace, checkout.top)


def _with_detected_session(run: Run, info: ProcessInfo) -> Run:
    """Return the run with the session that the process's status file or open transcript names. Never guess one."""
    if (launcher := activity.launcher_of_run(run)) is None:
        return run
    status = launcher.status(info.process.pid)
    if status and activity.is_current(status):
        return replace(run, session_id=status.session_id)
    agent = launcher.agent
    transcripts = {}
    for path in (path for path in info.files() if path.endswith(".jsonl")):
        with suppress(OSError, Unreadable), closing(OpenFile(path)) as file:
            if role := agent.parser.identify(agent.name, file.path, FileHead(file, [agent]).records):
                transcripts[role.session.id] = path
    if len(transcripts) != 1:
        return run
    [(session_id, transcript)] = transcripts.items()
    return replace(run, session_id=session_id, transcript=transcript)


def _can_run(agent: str) -> bool:
    return agent in AGENTS and AGENTS[agent].spec.launcher is not None
