"""Packing the files of a run's conversation, and putting them where the agent on another machine finds them."""

import filecmp
import os
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from moorage.agents.base.launcher import Launcher
from moorage.agents.base.restorer import DatabaseRestorer, restorer_of
from moorage.core.errors import NotFound, Refused
from moorage.platform.files import add_file, make_folder
from moorage.query.session_names import SessionRef, candidates
from moorage.runs import transcript_sync
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor
from moorage.services import restore, restore_database

_FOLDER = "conversation"


def pack(supervisor: Supervisor, run: Run, into: Path) -> list[str]:
    """Put the files of the run's session in a folder. Return their places, the transcript's first."""
    if run.session_id is None:
        return []
    with transcript_sync.current_history(supervisor, run) as database, database.read() as transaction:
        rows = candidates(transaction, SessionRef(run.session_id, "id", run.agent))
        session = run.session_among(rows)
        if session is None or not (session.event_count or session.base_id):
            return []
        restored = restore.restore(transaction, session, into / _FOLDER)
    if restored.missing_ancestor:
        hint = "Nothing was changed. Sync the folder that has it, and try again."
        raise NotFound(f"the conversation needs that of {restored.missing_ancestor}, which is not stored", hint=hint)
    return [path.relative_to(into / _FOLDER).as_posix() for path in restored.paths]


def unpack(supervisor: Supervisor, run: Run, launcher: Launcher, places: list[str], unpacked: Path) -> Path:
    """Give the agent the conversation, and return its transcript. No file is overwritten."""
    assert run.session_id
    restorer = restorer_of(launcher.agent)
    if isinstance(restorer, DatabaseRestorer):
        return _import(run, restorer, [unpacked / _FOLDER / place for place in places])
    # A run that comes back finds an older state of its own conversation here.
    transcript_sync.sync_transcripts(supervisor, replace(run, transcript=None))
    targets = []
    for place in places:
        root, relative = restorer.locate(restorer.place_for_cwd(restorer.place_to_resume(place), run.cwd))
        if relative.is_absolute() or ".." in relative.parts:
            raise Refused(f"{place} leads outside {root}")
        targets.append(root / relative)
    for older in list(launcher.transcripts(run.session_id)):
        if older not in targets:
            _set_aside(supervisor, older)
    for place, target in reversed(list(zip(places, targets, strict=True))):
        source = unpacked / _FOLDER / place
        if target.exists() and filecmp.cmp(source, target, shallow=False):
            continue
        if os.path.lexists(target):
            _set_aside(supervisor, target)
        make_folder(target.parent)
        with source.open("rb") as file:
            add_file(target, iter(partial(file.read, 2**20), b""))
    return targets[0]


def _set_aside(supervisor: Supervisor, path: Path) -> None:
    aside = path.with_name(f"before-move-{os.urandom(4).hex()}-{path.name}.old")
    path.rename(aside)
    supervisor.notify(f"an earlier state of the conversation was there, and is now {aside}")


def _import(run: Run, restorer: DatabaseRestorer, exports: list[Path]) -> Path:
    assert run.session_id
    if restorer.database_with(run.session_id):
        hint = f"Moorage does not write to its database. Delete the session in {restorer.agent.label} there first."
        raise Refused(f"{restorer.agent.label} has an earlier state of this conversation", hint=hint)
    outputs = [restore_database.run_import(restorer, export.read_bytes(), run.cwd) for export in exports]
    if (database := restorer.database_with(run.session_id)) is None:
        raise NotFound(f"{restorer.agent.label} did not import the conversation: {outputs[0]}")
    return database
