"""The command that a run's hook starts after each turn, to sync its transcripts, so that no daemon is needed.

Live runs call it as `python -m moorage.runs.companion keep RUN_ID`, so that must not change.
"""

import sys
from contextlib import closing, suppress

from moorage import store
from moorage.platform import config
from moorage.runs import observe, records, transcript_sync
from moorage.runs.records import Run
from moorage.runs.supervisor import Busy, Supervisor


def sync_run(supervisor: Supervisor, run: Run) -> None:
    """Record which session the run is in now, and sync its transcripts into the store."""
    with suppress(Busy), supervisor.lock_run(run, wait=False) as run:
        run = observe.with_current_session(supervisor, run)
    transcript_sync.sync_transcripts(supervisor, run)


if __name__ == "__main__":
    configuration = config.load()
    with closing(store.connect(configuration.store, create=False)) as database:
        sync_run(Supervisor(database, configuration), records.reread(database, sys.argv[2]))
