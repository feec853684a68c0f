"""Remove the text of erased sessions from their runs. The records stay, because they protect worktrees."""

import os

from msgspec.structs import replace

from moorage.platform.paths import moorage_folders
from moorage.runs import activity, records
from moorage.runs.supervisor import is_locked, launch_folders
from moorage.store import machines, runs, scrub
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow


def erase_prompts(transaction: Transaction, erased: list[SessionRow] | None) -> list[str]:
    """Remove the prompts of the runs that were in the erased sessions, or of all runs if `erased` is None.

    Return the folders of saved work that those runs leave behind.
    """
    if (store_id := runs.store_id(transaction)) is None:  # there never was a run
        return []
    runs.lock_runs(transaction)
    erased_names = {(row.agent, row.id) for row in erased or ()}
    all_runs = records.all_runs_in(transaction)
    affected = [
        run
        # Do this now, because the hook files that name the session are about to be deleted.
        for run in map(activity.follow_session, all_runs)
        if erased is None or any((visit.agent, visit.session_id) in erased_names for visit in run.visits)
    ]
    for run in affected:
        arguments = activity.relaunch_flags(run) if run.is_local else run.arguments
        records.overwrite(transaction, replace(run, task=None, arguments=tuple(arguments)))
    # An evicted run's folder remains until a later sweep, and nothing says which session its prompts belong to.
    recorded_ids = {run.id for run in all_runs}
    evicted = [
        str(path) for path in launch_folders(moorage_folders()[0], store_id).glob("*") if path.name not in recorded_ids
    ]
    folders = [(run.machine, run.folder) for run in affected]
    scrub.schedule_folders(
        transaction, folders + [(machines.own_name(transaction), path) for path in evicted if not is_locked(path)]
    )
    return [run.saved for run in affected if run.saved and run.is_local and os.path.isdir(run.saved)]
