"""Sync a run's transcripts into the store, so that it can be resumed even if the files are lost."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from moorage import store
from moorage.core.errors import StorageError
from moorage.ingest.sync import sync
from moorage.runs import activity
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor
from moorage.store.database import Database


def transcript_of(run: Run, session_id: str | None, recorded_path: str | None) -> Path | None:
    """Return the agent's own file for one of the run's sessions, if it has one now."""
    if recorded_path and os.path.exists(recorded_path):
        return Path(recorded_path)
    launcher = activity.launcher_of_run(run)
    return next(iter(launcher.transcripts(session_id)), None) if launcher and session_id else None


def sync_transcripts(supervisor: Supervisor, run: Run) -> None:
    if not (run.is_local and supervisor.config.history_enabled):
        return
    sessions = [*run.earlier.items(), (run.session_id, run.transcript)]
    transcripts = (transcript_of(run, session_id, path) for session_id, path in sessions)
    if paths := [path for path in transcripts if path]:
        try:
            sync(supervisor.database, paths)
        except StorageError as error:
            supervisor.notify(f"could not keep the latest history of {run}: {error}")


@contextmanager
def current_history(supervisor: Supervisor, run: Run) -> Iterator[Database]:
    """Yield a store that has all of the run's current session. While capture is off, that is one in memory."""
    is_captured = supervisor.config.history_enabled
    with nullcontext(supervisor.database) if is_captured else closing(store.connect(":memory:")) as database:
        if transcript := transcript_of(run, run.session_id, run.transcript):
            sync(database, [transcript])
        yield database
