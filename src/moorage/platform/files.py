"""Write files privately, durably and atomically."""

import errno
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from moorage.platform import permissions
from moorage.platform.descriptors import open_private

if sys.platform == "win32":
    from moorage.platform.windows import files as windows

TEMPORARY_PREFIX = ".moorage-"
_TEMPORARY_NAME = re.compile(re.escape(TEMPORARY_PREFIX) + "([0-9a-f]{16}|[a-z0-9_]{8})")
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


def make_folder(path: Path) -> None:
    """Create `path` and any missing parents, each accessible only to its owner."""
    if not path.is_dir():
        if path.parent != path:
            make_folder(path.parent)
        try:
            if sys.platform == "win32":
                windows.make_private_folder(path)
            else:
                path.mkdir(mode=0o700)
        except OSError:
            if not path.is_dir():  # another process may have just made it
                raise


def replace_file(path: Path, chunks: Iterable[bytes]) -> None:
    """Create or replace `path` atomically."""
    with _staged(path, chunks) as staged:
        _replace(staged, path)


def replace_if_unchanged(path: Path, expected: bytes, data: bytes) -> bool:
    """Replace `path` atomically, keeping its mode and owner. Return False if it no longer holds `expected`."""
    with _staged(path, [data]) as staged:
        permissions.copy(path, staged)
        # This is checked last, to leave another writer as little time as possible.
        if path.read_bytes() != expected:
            return False
        _replace(staged, path)
    return True


def add_file(path: Path, chunks: Iterable[bytes]) -> None:
    """Create `path` atomically. Raise FileExistsError if anything is there, even if it has only just appeared."""
    with _staged(path, chunks) as staged:
        _link(staged, path)


def move_into_place(staged: Path, path: Path) -> None:
    """Publish a file that was already written on the same disk, with the guarantees of `add_file`."""
    if sys.platform == "win32":
        permissions.make_private(staged)  # its folder may have let it inherit more
    _sync(staged)
    _link(staged, path)
    _sync(path.parent)


def temporary_files(folder: Path) -> list[Path]:
    """Return the files and folders in `folder` that Moorage is writing, or was writing when it was killed."""
    return [path for path in folder.glob(f"{TEMPORARY_PREFIX}*") if _TEMPORARY_NAME.fullmatch(path.name)]


def flush(handle: int) -> None:
    """Make a file's bytes outlast a power cut. On macOS, a plain fsync leaves them in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # some file systems lack it
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
            return
    os.fsync(handle)


def _replace(staged: Path, path: Path) -> None:
    if sys.platform == "win32":
        windows.rename(staged, path, replaces=True)
    else:
        staged.replace(path)


def _link(staged: Path, path: Path) -> None:
    if sys.platform == "win32":
        windows.rename(staged, path, replaces=False)
        return
    try:
        os.link(staged, path)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        os.close(open_private(path, is_new=True))  # claims the name, so that the rename replaces only our own file
        staged.replace(path)


def copy_exactly(original: Path, target: Path) -> None:
    """Copy a file or folder durably, with its modes and times. A link stays a link; a socket or pipe is left out."""
    import shutil

    target.parent.mkdir(parents=True, exist_ok=True)
    if original.is_symlink():
        target.symlink_to(os.readlink(original))
    elif original.is_dir():
        target.mkdir(exist_ok=True)
        for child in original.iterdir():
            copy_exactly(child, target / child.name)
        shutil.copystat(original, target)
    elif original.is_file():
        shutil.copy2(original, target)
        _sync(target)
    _sync(target.parent)


@contextmanager
def _staged(path: Path, chunks: Iterable[bytes]) -> Iterator[Path]:
    staged = path.with_name(TEMPORARY_PREFIX + os.urandom(8).hex())
    try:
        with open(open_private(staged, is_new=True), "wb") as file:
            file.writelines(chunks)
            file.flush()
            flush(file.fileno())
        yield staged
    finally:
        staged.unlink(missing_ok=True)
    _sync(path.parent)


def _sync(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():
        return  # a folder cannot be flushed there, so each rename is written through instead
    handle = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        flush(handle)
    finally:
        os.close(handle)
