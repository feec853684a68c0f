"""What every operation on runs works with: the store, the settings, and the places that follow from them."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from moorage.core.errors import InvalidInput, Refused
from moorage.formats.values import digest
from moorage.platform import locks, paths
from moorage.platform.config import Config
from moorage.platform.files import make_folder
from moorage.runs import records
from moorage.runs.records import Run
from moorage.store import runs as kept
from moorage.store.database import Database

_SOCKET_BYTES = 98  # macOS allows 103, and tmux adds ".lock"
_TURN_SECONDS = 30


class Busy(Refused):
    """Another command is at work on the run."""


class Supervisor(Struct):
    database: Database
    config: Config
    tell: Callable[[str], None] = lambda text: None  # what a person should know, beside the result

    def store_id(self) -> str:
        return kept.ensure_store_id(self.database)

    def worktrees(self) -> Path:
        chosen = self.config.settings.worktrees.folder
        return Path(os.path.realpath(self.config.path(chosen) if chosen else self.config.home / "worktrees"))

    def saved_work(self) -> Path:
        return self.config.home / "saved"

    def socket(self) -> str:
        return socket_of(self.config)

    @contextmanager
    def holding(self, run: Run, *, wait: bool = True) -> Iterator[Run]:
        """Keep this machine's other commands off a run. Yields its record as it is by then."""
        if not run.is_local:
            yield records.reread(self.database, run.id)
            return
        with locked(Path(run.folder), str(run), _TURN_SECONDS * wait):
            yield records.reread(self.database, run.id)


def socket_of(config: Config) -> str:
    """Where new runs go. Each record names the socket of its own."""
    variable, setting = os.environ.get("MOORAGE_TMUX_SOCKET"), config.settings.runs.socket
    if not (variable or setting):
        usual = config.home / "tmux.sock"
        return str(usual if len(bytes(usual)) <= _SOCKET_BYTES else _short_socket(usual))
    chosen = Path(variable).expanduser().absolute() if variable else config.path(setting or "")
    if len(bytes(chosen)) > _SOCKET_BYTES:
        hint = f"Set runs.socket or MOORAGE_TMUX_SOCKET to a path of at most {_SOCKET_BYTES} bytes."
        raise InvalidInput(f"the path of the tmux socket is too long: {chosen}", hint=hint)
    return str(chosen)


def launch_folders(home: Path, store_id: str) -> Path:
    return home / "runs" / store_id


@contextmanager
def locked(folder: Path, what: str, seconds: float = _TURN_SECONDS) -> Iterator[None]:
    """Take turns on a folder. A holder that is killed frees it."""
    make_folder(folder)
    handle, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + seconds
    try:
        while not locks.try_lock(handle):
            if time.monotonic() >= deadline:
                raise Busy(f"another command is at work on {what}", hint="Try again when it has finished.")
            time.sleep(0.01)
        yield
    finally:
        os.close(handle)


def is_held(run: Run) -> bool:
    """Whether a command is at work on the run, or that cannot be told. Changes nothing."""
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


def _short_socket(usual: Path) -> Path:
    """A stand-in for a socket whose path would be too long, in a folder that only this user can enter."""
    return paths.private_short_folder() / f"{digest(str(usual)) + 2**63:016x}.sock"
