"""The receiving side of a move. The package's own file describes the steps."""

import os
import select
import tarfile
import tempfile
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from moorage.core.errors import InvalidInput, MoorageError, NotFound, Refused, Unproven
from moorage.core.text import one_line
from moorage.platform import git, processes
from moorage.runs import activity, decommission, launch, occupancy, pane_io, records, saved_work, start, worktree_setup
from moorage.runs.hooks import LaunchFiles
from moorage.runs.observe import observe
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor
from moorage.services.move import checkout, conversation, messages

_START_SECONDS = 60
_QUESTION_SECONDS = 3  # some agents show a dialog for a moment as they start
_STEADY_SECONDS = 1
_DECISION_SECONDS = 300


def receive(supervisor: Supervisor, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    """Take one run, or answer one inquiry."""
    notes: list[str] = []
    supervisor = replace(supervisor, notify=notes.append)
    try:
        try:
            first = messages.read(incoming)
        except ValueError:
            first = None
        if isinstance(first, messages.Inquiry):
            messages.write(outgoing, messages.Decision(_decide(supervisor, first.id)))
        elif isinstance(first, messages.Offer) and first.version == messages.VERSION:
            _take(supervisor, first, incoming, outgoing, notes)
        else:
            hint = "It is only for `moorage move`, with the same version of Moorage on both machines."
            raise InvalidInput("`moorage receive` was not given a move that it can read", hint=hint)
    except (MoorageError, OSError, tarfile.TarError) as error:
        failure = error if isinstance(error, MoorageError) else MoorageError(str(error))
        with suppress(OSError):
            messages.write(outgoing, messages.Failure(failure.message, failure.hint))
        raise failure from None


def _take(
    supervisor: Supervisor, offer: messages.Offer, incoming: IO[bytes], outgoing: IO[bytes], notes: list[str]
) -> None:
    for run in _copies(supervisor):
        if str(run.arrival).startswith(f"{offer.origin}-"):  # left by an earlier try that was killed
            _decide(supervisor, str(run.arrival))
    folder = Path.home() / os.path.expanduser(offer.folder)
    if offer.roots is None and not folder.is_dir():
        raise NotFound(f"there is no folder {folder}", hint="Name one with --in DIR.")
    draft = start.draft(supervisor, offer.agent, offer.arguments, str(folder))
    _refuse_own_run(supervisor, offer, draft)
    if "/" not in "".join(offer.arguments[:1]) or offer.agent != records.COMMAND:  # else it may be in the worktree
        launch.locate_program(draft)
    commits = checkout.known_commits(folder, offer.roots) if offer.roots else []
    messages.write(outgoing, messages.Ready(commits))
    parcel = messages.read(incoming)
    if not isinstance(parcel, messages.Parcel):
        return
    try:
        with tempfile.TemporaryDirectory(prefix="moorage-") as temporary:
            _extract(incoming, parcel.size, temporary)
            if parcel.checkout:
                checkout.unpack_commits(supervisor, parcel.checkout, Path(temporary), folder, is_new=not commits)
            run = _start_copy(supervisor, offer, parcel, Path(temporary), folder)
        with supervisor.lock_run(run) as run:  # an inquiry has to wait for this decision
            _prove_running(run)
            messages.write(outgoing, messages.Running(run.num, run.name, run.cwd, notes))
            has_answer = select.select([incoming], [], [], _DECISION_SECONDS)[0]
            if has_answer and isinstance(messages.read(incoming), messages.Keep):
                _prove_running(run, steady_seconds=0)
                records.log(supervisor.database, run, "Moved here from another machine.", is_on_trial=False)
                messages.write(outgoing, messages.Decision(is_kept=True))
    finally:
        _decide(supervisor, parcel.id)


def _refuse_own_run(supervisor: Supervisor, offer: messages.Offer, draft: Run) -> None:
    launcher = activity.launcher_of_run(draft)
    is_in_our_folder = launcher and offer.transcript and launcher.agent.has_in_home(Path(offer.transcript))
    is_our_run = any(run.id == offer.origin and run.is_local for run in records.read_all(supervisor.database))
    if is_our_run or (is_in_our_folder and processes.is_alive(offer.process)):
        raise Refused("that is where the run is already", hint="Name another machine.")


def _extract(incoming: IO[bytes], size: int, folder: str) -> None:
    with tempfile.TemporaryFile() as archive:
        while archive.tell() < size:
            if not archive.write(incoming.read(min(size - archive.tell(), 2**20))):
                raise MoorageError("the connection ended before the run had arrived")
        archive.seek(0)
        with tarfile.open(fileobj=archive) as tar:
            # The sender has a shell here, so a filter would protect nothing, and would change modes and links.
            tar.extraction_filter = lambda member, path: member
            tar.extractall(folder)


def _start_copy(
    supervisor: Supervisor, offer: messages.Offer, parcel: messages.Parcel, unpacked: Path, folder: Path
) -> Run:
    packed = parcel.checkout
    cwd = os.path.normpath(f"{git.checkout(str(folder)).top}/{packed.subfolder}") if packed else str(folder)
    run = start.draft(supervisor, offer.agent, offer.arguments, cwd, arrival=parcel.id, is_on_trial=True)
    run = replace(run, task=parcel.task, on_limit=parcel.on_limit, is_recorded=parcel.is_recorded)
    run = replace(run, session_id=parcel.session_id)
    if packed:
        run = replace(run, workspace=checkout.plan_worktree(supervisor, run, packed, folder))
    with (
        occupancy.claim_session(supervisor, run, parcel.session_id, original=offer.process),
        start.record_and_lock(supervisor, run, _free_name(supervisor, parcel.name)) as run,
    ):
        if packed and (workspace := run.workspace):
            run = worktree_setup.populate(
                supervisor, run, workspace, packed.head, lambda: checkout.unpack_work(packed, unpacked, workspace.path)
            )
        if parcel.prompt:
            LaunchFiles(run).write("prompt", os.fsencode(parcel.prompt))
        request = launch.launch_request(run, parcel.prompt)
        if parcel.places and (launcher := activity.launcher_of_run(run)):
            request.transcript = conversation.unpack(supervisor, run, launcher, parcel.places, unpacked)
            request.session_id, request.unfinished = parcel.session_id, parcel.unfinished
        return launch.launch(supervisor, run, request)


def _free_name(supervisor: Supervisor, wanted: str) -> str:
    taken = {run.name for run in records.read_all(supervisor.database)}
    return next(name for name in (f"{wanted[:70]}-{n}" if n > 1 else wanted for n in count(1)) if name not in taken)


def _prove_running(run: Run, steady_seconds: float = _STEADY_SECONDS) -> None:
    """Wait until the copy's agent is steadily at its prompt, in the conversation. Raise if it does not get there."""
    began = changed_at = time.monotonic()
    last = None
    while time.monotonic() - began < _START_SECONDS:
        observed = observe(run)
        if not (observed.verdict and observed.verdict.kind == "owned" and observed.verdict.alive):
            raise _not_started(run, "it ended as it started")
        if observed.activity != last:
            last, changed_at = observed.activity, time.monotonic()
        unchanged_for = time.monotonic() - changed_at
        if last == "waiting" and unchanged_for > _QUESTION_SECONDS:
            project = run.workspace.source if run.workspace else run.cwd
            hint = f"Start {run.agent} there once, in {project}, and answer it. Then move the run again."
            raise _not_started(run, "it asks a question as it starts", hint)
        is_ready = run.agent == records.COMMAND or last in (*activity.BETWEEN_TURNS, "working")
        if is_ready and unchanged_for >= steady_seconds:
            if run.transcript and observed.run.session_id != run.session_id:
                raise _not_started(run, "it did not open the conversation")
            return
        time.sleep(0.1)
    raise _not_started(run, f"it gave no sign of being ready in {_START_SECONDS} s")


def _not_started(run: Run, why: str, hint: str | None = None) -> MoorageError:
    screen = ""
    with suppress(MoorageError):
        screen = "".join(f"\n  {one_line(line)}" for line in pane_io.peek(run, None)[0].split("\n")[-25:] if line)
    return MoorageError(f"the copy did not start, because {why}{screen and ':'}{screen}", hint=hint)


def _copies(supervisor: Supervisor) -> list[Run]:
    return [run for run in records.read_all(supervisor.database) if run.arrival and run.is_local]


def _decide(supervisor: Supervisor, move_id: str) -> bool:
    """Return whether the copy of a move was kept. If it is still on trial, drop it."""
    for listed in _copies(supervisor):
        if listed.arrival == move_id:
            with supervisor.lock_run(listed) as run:
                if not run.is_on_trial:
                    return True
            if not run.is_terminal:
                _drop(supervisor, run)
    return False


def _drop(supervisor: Supervisor, run: Run) -> None:
    """Decommission a copy, which saves its work, and free its name and its branch for the next try."""
    result = decommission.decommission(supervisor, run, force=True)
    if result.stopped.outcome == "unproven":
        raise Unproven(f"cannot stop the copy, {run}: {result.stopped.why}", hint=result.stopped.hint)
    if result.saved and run.workspace and run.workspace.branch:
        saved = saved_work.read(Path(result.saved))
        if saved:  # its ref keeps the commits
            git.try_call(run.workspace.repository, "update-ref", "-d", f"refs/heads/{run.workspace.branch}", saved.head)
    run = records.rename(supervisor.database, run, f"{run.name[:60]}-dropped-{run.id[:4]}")
    records.log(supervisor.database, run, "Dropped, because its move here was not completed.")
