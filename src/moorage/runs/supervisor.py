"""The context that every operation on runs needs: the store, the settings, and the paths and locks they imply."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from moorage.core.errors import InvalidInput, Refused
from moorage.formats.values import digest
from moorage.platform import locks, paths, systems
from moorage.platform.config import Config
from moorage.platform.files import make_folder
from moorage.runs import records
from moorage.runs.records import Run
from moorage.store import runs
from moorage.store.database import Database

_SOCKET_BYTES = 98  # macOS allows 103, and tmux adds ".lock"
_LOCK_WAIT_SECONDS = 30


class Busy(Refused):
    """Another command holds the lock."""


class Supervisor(Struct):
    """The store and settings that a command manages runs with."""

    database: Database
    config: Config
    notify: Callable[[str], None] = lambda text: None  # shows the user a note besides the result

    def store_id(self) -> str:
        return runs.ensure_store_id(self.database)

    def worktrees(self) -> Path:
        configured = self.config.settings.worktrees.folder
        return Path(os.path.realpath(self.config.path(configured) if configured else self.config.home / "worktrees"))

    def saved_work(self) -> Path:
        return self.config.home / "saved"

    def socket(self) -> str:
        return socket_of(self.config)

    @contextmanager
    def lock_run(self, run: Run, *, wait: bool = True) -> Iterator[Run]:
        """Lock a run against this machine's other commands, and yield its record as read under the lock."""
        if not run.is_local:
            yield records.reread(self.database, run.id)
            return
        with locked(Path(run.folder), str(run), _LOCK_WAIT_SECONDS if wait else 0):
            yield records.reread(self.database, run.id)


def socket_of(config: Config) -> str:
    """Return the tmux socket for new runs. An existing run's record names its own socket."""
    if not systems.HAS_TMUX:
        return ""
    variable = os.environ.get("MOORAGE_TMUX_SOCKET")
    setting = config.settings.runs.socket
    if not (variable or setting):
        default = config.home / "tmux.sock"
        return str(default if len(bytes(default)) <= _SOCKET_BYTES else _short_socket(default))
    configured = Path(variable).expanduser().absolute() if variable else config.path(setting or "")
    if len(bytes(configured)) > _SOCKET_BYTES:
        hint = f"Set runs.socket or MOORAGE_TMUX_SOCKET to a path of at most {_SOCKET_BYTES} bytes."
        raise InvalidInput(f"the path of the tmux socket is too long: {configured}", hint=hint)
    return str(configured)


def launch_folders(home: Path, store_id: str) -> Path:
    return home / "runs" / store_id


@contextmanager
def locked(folder: Path, what: str, seconds: float = _LOCK_WAIT_SECONDS) -> Iterator[None]:
    """Lock a folder, waiting up to `seconds` before raising `Busy`. The lock is freed if its holder is killed."""
    make_folder(folder)
    handle = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + seconds
    try:
        while not locks.try_lock(handle):
            if time.monotonic() >= deadline:
                raise Busy(f"another command is at work on {what}", hint="Try again when it has finished.")
            time.sleep(0.01)
        yield
    finally:
        os.close(handle)


def is_run_locked(run: Run) -> bool:
    """Return whether a command holds the run's lock, or might. Nothing is changed."""
    return is_locked(run.folder)


def is_locked(folder: str) -> bool:
    try:
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    try:
        return not locks.try_lock(handle, shared=True)
    finally:
        os.close(handle)


def _short_socket(long_path: Path) -> Path:
    """Return a replacement for a socket path that is too long, in a folder that only this user can enter."""
    return paths.private_short_folder() / f"{digest(str(long_path)) + 2**63:016x}.sock"
