"""Removing Moorage's own files from this machine. Only files with known names are touched, and never users' work."""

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
from moorage.store import backups, runs
from moorage.store.database import Database, JobLocked, refuse_to_wait

_OWN_FILES = (
    "token",
    "action-token",
    "sign-in.html",
    "prices.json",
    "prices-memo.json",
    "server.log",
    "lost-calls",
    "memos",
    "models",
    "quotas.json",
    "statusline-synced",
    "standby.sock",
    "watcher.sock",
)


def survey(config: Config) -> tuple[dict[Path, int], list[str]]:
    """Return the paths that a purge would remove, with their sizes, and a list of what it would leave."""
    to_remove = [*(config.home / name for name in _OWN_FILES), machine.id_file()]
    spared = [str(config.file)]
    if config.has_store:
        with closing(store.connect(config.store, create=False)) as database:  # which refuses any other file
            _require_no_runs(database)
            with database.read() as transaction:
                store_id = runs.store_id(transaction)
                spared += backups.remaining(transaction)
            if store_id:
                to_remove.append(launch_folders(config.home, store_id))
            to_remove = database.files() + to_remove
            supervisor = Supervisor(database, config)
            spared += [str(supervisor.worktrees()), str(supervisor.saved_work())]
    spared = [path for path in spared if os.path.lexists(path)]
    if "://" in config.store:
        spared.append(f"the history in {background_service.store_name(config)}; `moorage erase --all` erases that")
    return {path: _size(path) for path in to_remove if os.path.lexists(path)}, spared


def purge(config: Config, paths: list[Path]) -> list[Path]:
    """Remove what `survey` listed, and the store's side files as they are now."""
    if config.has_store:
        with closing(store.connect(config.store, create=False)) as database:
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
    """Refuse if a run may be alive, since the runs' records are the only proof of which panes are ours."""
    if running := [run for run in records.read_all(database) if run.is_local and run.is_alive() is not False]:
        raise Refused(f"{running[0]} may still be running", hint="Nothing was purged. Stop every run first.")


def _size(path: Path) -> int:
    return sum(file.lstat().st_size for file in (path.rglob("*") if path.is_dir() else [path]) if not file.is_dir())
