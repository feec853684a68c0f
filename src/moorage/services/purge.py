"""Removing all that Moorage keeps on this machine, except people's work. Only what is ours by name is touched."""

import os
import shutil
from contextlib import closing
from pathlib import Path

from moorage import store
from moorage.core.errors import Refused
from moorage.platform import machine
from moorage.platform.config import Config
from moorage.runs import records
from moorage.runs.supervisor import Supervisor, launch_folders
from moorage.services import background_service
from moorage.store import backups
from moorage.store import runs as kept
from moorage.store.database import Database, JobLocked, refuse_to_wait

_OURS = (
    "token",
    "sign-in.html",
    "prices.json",
    "prices-memo.json",
    "server.log",
    "lost-calls",
    "quotas.json",
    "statusline-synced",
)


def survey(chosen: Config) -> tuple[dict[Path, int], list[str]]:
    """What a purge removes, with sizes; and what it spares."""
    doomed, spared = [*(chosen.home / name for name in _OURS), machine.id_file()], [str(chosen.file)]
    if chosen.has_store:
        with closing(store.connect(chosen.store, create=False)) as database:  # which refuses any other file
            _require_no_runs(database)
            with database.read() as transaction:
                store_id = kept.store_id(transaction)
                spared += backups.remaining(transaction)
            doomed += [launch_folders(chosen.home, store_id)] if store_id else []
            doomed, supervisor = database.files() + doomed, Supervisor(database, chosen)
            spared += [str(supervisor.worktrees()), str(supervisor.saved_work())]
    spared = [path for path in spared if os.path.lexists(path)]
    if "://" in chosen.store:
        spared.append(f"the history in {background_service.store_name(chosen)}; `moorage erase --all` erases that")
    return {path: _size(path) for path in doomed if os.path.lexists(path)}, spared


def purge(chosen: Config, paths: list[Path]) -> list[Path]:
    """Remove what `survey` listed, and the store's side files as they are now."""
    if chosen.has_store:
        with closing(store.connect(chosen.store, create=False)) as database:
            _require_no_runs(database)
            try:
                with database.job_lock("serve", refuse_to_wait):
                    paths = list(dict.fromkeys([*database.files(), *paths]))
            except JobLocked:
                hint = "Stop it, and purge again."
                raise Refused("a server is still using the store, so nothing was purged", hint=hint) from None
    removed = [path for path in paths if os.path.lexists(path)]
    for path in removed:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    return removed


def _require_no_runs(database: Database) -> None:
    """Their records are the only proof of which panes are ours."""
    if running := [run for run in records.read_all(database) if run.is_local and run.is_alive() is not False]:
        raise Refused(f"{running[0]} may still be running", hint="Nothing was purged. Stop every run first.")


def _size(path: Path) -> int:
    return sum(each.lstat().st_size for each in (path.rglob("*") if path.is_dir() else [path]) if not each.is_dir())
