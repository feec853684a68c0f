"""What runs lose when their sessions are erased. Their records stay, because those protect worktrees."""

import os

from msgspec.structs import replace

from moorage.platform.paths import moorage_folders
from moorage.runs import activity, records
from moorage.runs.supervisor import is_locked, launch_folders
from moorage.store import machines, scrub
from moorage.store import runs as kept
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow


def forget(transaction: Transaction, erased: list[SessionRow] | None) -> list[str]:
    """For the runs that were in those sessions; with None, for all. Returns the saved work that they leave."""
    if (store_id := kept.store_id(transaction)) is None:  # there never was a run
        return []
    kept.take_turn(transaction)
    names = {(row.agent, row.id) for row in erased or ()}
    runs = records.everything(transaction)
    affected = [
        run
        for run in map(activity.followed, runs)  # now, because the hooks' word of its session is about to go
        if erased is None or any((run.agent, each) in names for each in (run.session_id, *run.earlier))
    ]
    for run in affected:
        arguments = activity.lasting_flags(run) if run.is_local else run.arguments
        records.overwrite(transaction, replace(run, task=None, arguments=tuple(arguments)))
    # An evicted run's folder waits for a later sweep, and no longer tells whose prompts it holds.
    recorded = {run.id for run in runs}
    evicted = [
        str(path) for path in launch_folders(moorage_folders()[0], store_id).glob("*") if path.name not in recorded
    ]
    owed = [(run.machine, run.folder) for run in affected]
    scrub.owe_folders(
        transaction, owed + [(machines.own(transaction), path) for path in evicted if not is_locked(path)]
    )
    return [run.saved for run in affected if run.saved and run.is_local and os.path.isdir(run.saved)]
