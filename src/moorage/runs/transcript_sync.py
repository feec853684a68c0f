"""Bringing a run's own transcripts into the store, so that it can be resumed whatever becomes of them."""

import os
from pathlib import Path

from moorage.core.errors import StorageError
from moorage.ingest.sync import sync
from moorage.runs import activity
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor


def transcript_of(run: Run, session_id: str | None, known: str | None) -> Path | None:
    """The agent's own file of one of the run's sessions, if it has one now."""
    if known and os.path.exists(known):
        return Path(known)
    launcher = activity.launcher_of_run(run)
    return next(iter(launcher.transcripts(session_id)), None) if launcher and session_id else None


def sync_transcripts(supervisor: Supervisor, run: Run) -> None:
    sessions = (
        [*run.earlier.items(), (run.session_id, run.transcript)] if run.is_local and supervisor.config.captures else []
    )
    if paths := [path for each in sessions if (path := transcript_of(run, *each))]:
        try:
            sync(supervisor.database, paths)
        except StorageError as error:
            supervisor.tell(f"could not keep the latest history of {run}: {error}")
