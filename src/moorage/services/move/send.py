"""The sending side of a move. The package's own file describes the steps."""

import os
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

from moorage.core.errors import InvalidInput, MoorageError, NotFound, Refused, Unproven
from moorage.ingest.ssh.shell import Unreachable
from moorage.runs import activity, observe, records, stop
from moorage.runs.hooks import LaunchFiles
from moorage.runs.ownership import classify
from moorage.runs.records import LAUNCH_VARIABLE, Move, Run, Workspace
from moorage.runs.supervisor import Supervisor
from moorage.runs.unsaved_work import Work
from moorage.services import relaunch
from moorage.services.move import checkout, conversation, messages, settle
from moorage.services.move.connection import Connection, connect


class Moved(Struct):
    host: str
    num: int  # of the run there, as are the name and the folder
    name: str
    cwd: str


class _Snapshot(Struct):
    """What would differ if the original had done anything since it was packed."""

    session_id: str | None
    prompted_at: int
    work: Work | None
    staged: str | None


def move(supervisor: Supervisor, run: Run, host: str, folder: str | None) -> Moved:
    """Move a run to a host. `folder` is the project's folder there, if that is not the same as here."""
    with supervisor.lock_run(run) as run:
        run = _require_movable(supervisor, run)
        was_running = run.is_alive()
        try:
            running = _move_locked(supervisor, run, host, folder)
        except (MoorageError, KeyboardInterrupt) as error:
            run = settle.settle(supervisor, records.reread(supervisor.database, run.id))
            if run.moved and isinstance(error, _AnswerLost):
                running = error.running
            else:
                if was_running and not run.moved and run.is_alive() is False:
                    relaunch.resume_locked(supervisor, run)
                if isinstance(error, MoorageError):
                    error.hint = " ".join(filter(None, [f"Run {run.num} is still here.", error.hint]))
                raise
    return Moved(host, running.num, running.name, running.cwd)


class _AnswerLost(MoorageError):
    """The receiver was asked to keep its copy, and did not say that it has."""

    running: messages.Running


def _require_movable(supervisor: Supervisor, run: Run) -> Run:
    verdict = classify(run)
    if verdict.kind == "unverifiable":
        raise Unproven(f"cannot tell what {run} is doing: {verdict.why}", hint=verdict.hint)
    if run.pane and run.pane.token == os.environ.get(LAUNCH_VARIABLE):
        raise Refused(f"{run} cannot move itself", hint="Give the command in another terminal.")
    records.require_accepted(run)
    run = settle.require_not_moved(supervisor, run)
    if run.is_terminal or not os.path.isdir(run.cwd):
        raise NotFound(f"{run} has no folder to move", hint=f"`moorage resume {run.num}` brings it back.")
    _refuse_in_mid_turn(run)
    return observe.with_current_session(supervisor, observe.reconcile(supervisor, run))


def _refuse_in_mid_turn(run: Run) -> None:
    advice = f"Let it finish with `moorage wait {run.num}`, or interrupt it with `moorage send {run.num} --key Escape`."
    observe.refuse_in_mid_turn(run, advice)


def _move_locked(supervisor: Supervisor, run: Run, host: str, folder: str | None) -> messages.Running:
    workspace = checkout.workspace_of(run)
    if workspace is None and folder is None:
        hint = "Only its conversation can be moved. Name a folder on the other machine with --in DIR."
        raise InvalidInput(f"{run} is not in a git checkout", hint=hint)
    packed = _snapshot(supervisor, run, workspace)
    move_id = f"{run.id}-{os.urandom(4).hex()}"
    with connect(supervisor.config, host) as connection:
        ready = connection.ask(_offer(run, workspace, folder), messages.Ready)
        with tempfile.TemporaryFile() as archive:
            parcel = _pack(supervisor, run, move_id, workspace, packed.work, ready.commits, archive)
            try:
                running = connection.ask(parcel, messages.Running, archive)
            except Unreachable:  # the receiver may have been killed, and then could not drop its copy
                with suppress(MoorageError):
                    settle.inquire(supervisor, host, move_id)
                raise
        for note in running.notes:
            supervisor.notify(f"on {host}: {note}")
        _refuse_in_mid_turn(run)
        _require_unchanged(supervisor, run, workspace, packed)
        stopped = stop.stop_locked(supervisor, run, None)
        if stopped.outcome == "unproven":
            raise Unproven(f"cannot stop {run}: {stopped.why}", hint=stopped.hint)
        _require_unchanged(supervisor, run, workspace, packed)  # it could write until it had stopped
        _hand_over(supervisor, run, Move(move_id, host, running.num), connection, running)
    return running


def _hand_over(supervisor: Supervisor, run: Run, move: Move, connection: Connection, running: messages.Running) -> None:
    why = f"its move to {move.host} was cut short; `moorage resume {run.num}` finds out where it is"
    run = records.amend(supervisor.database, run, moved=move, why=why)
    try:
        connection.ask(messages.Keep(), messages.Decision)
    except MoorageError as error:
        lost = _AnswerLost(error.message, hint=error.hint)
        lost.running = running
        raise lost from None
    settle.record_decision(supervisor, run, is_kept=True)


def _snapshot(supervisor: Supervisor, run: Run, workspace: Workspace | None) -> _Snapshot:
    work = checkout.examine(supervisor, workspace) if workspace else None
    staged = checkout.staged_tree(workspace) if workspace else None
    return _Snapshot(activity.follow_session(run).session_id, LaunchFiles(run).payload("last-prompt")[1], work, staged)


def _require_unchanged(supervisor: Supervisor, run: Run, workspace: Workspace | None, packed: _Snapshot) -> None:
    if _snapshot(supervisor, run, workspace) != packed:
        hint = "Its copy was dropped. End whatever is writing there, and try again."
        raise Refused(f"the conversation or the files of {run} changed while it was being moved", hint=hint)


def _offer(run: Run, workspace: Workspace | None, folder: str | None) -> messages.Offer:
    if folder is None:
        assert workspace
        project, home = Path(workspace.source or workspace.path), Path.home().resolve()
        folder = f"~/{project.relative_to(home)}" if project.is_relative_to(home) else str(project)
    roots = checkout.roots(workspace.path) if workspace else None
    flags, process = tuple(activity.relaunch_flags(run)), run.pane.process if run.pane else None
    return messages.Offer(messages.VERSION, run.id, run.agent, flags, folder, roots, process, run.transcript)


def _pack(
    supervisor: Supervisor,
    run: Run,
    move_id: str,
    workspace: Workspace | None,
    work: Work | None,
    their_commits: list[str],
    archive: IO[bytes],
) -> messages.Parcel:
    """Write the run's files to `archive`, and return the message that describes them."""
    with tempfile.TemporaryDirectory(prefix="moorage-") as temporary:
        folder = Path(temporary)
        packed = checkout.pack(supervisor, run, workspace, work, their_commits, folder) if workspace and work else None
        places = conversation.pack(supervisor, run, folder)
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
            for child in folder.iterdir():
                tar.add(child, child.name, filter=_without_owner)
    files = LaunchFiles(run)
    last_prompt = files.payload("last-prompt")[0]
    if not places and last_prompt and last_prompt.get("session_id") == run.session_id:
        raise NotFound(f"the transcript of {run} is gone, and was never stored")
    size = archive.tell()
    archive.seek(0)
    return messages.Parcel(
        id=move_id,
        size=size,
        name=run.name,
        task=run.task,
        prompt=None if places or last_prompt else files.text("prompt"),
        on_limit=run.on_limit,
        is_recorded=run.is_recorded,
        session_id=run.session_id if places else None,
        places=places,
        unfinished=activity.unfinished_turn(run) if places else None,
        checkout=packed,
    )


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
