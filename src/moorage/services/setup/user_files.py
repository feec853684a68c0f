"""Reading and writing a file that belongs to the user, who or whose agent may change it at any moment."""

import os
from pathlib import Path

from moorage.core.errors import Refused
from moorage.platform import files


def read(file: Path) -> bytes | None:
    """Return a file's bytes, or None if there is no such file."""
    try:
        if file.exists() and not file.is_file():
            raise Refused(f"{file} is not a regular file", hint="Move it away, and run this again.")
        return file.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Refused(f"cannot read {file}: {error.strerror}", hint="Make it readable, and run this again.") from None


def write(file: Path, before: bytes | None, after: bytes | None) -> None:
    """Change a file from one content to another, where None is no file. A link stays, and its target is changed."""
    target = Path(os.path.realpath(file))
    hint = "Make it writable and run this again, or make the change by hand."
    try:
        # Replacing a file needs no right to write to it, so its mode would not stop us.
        if before is not None and not (target.stat().st_mode & 0o200 and os.access(target, os.W_OK)):
            raise Refused(f"{file} is read-only", hint=hint)
        is_done = _write_if_unchanged(target, before, after)
    except (FileExistsError, FileNotFoundError):
        is_done = False
    except OSError as error:
        raise Refused(f"cannot write {file}: {error.strerror}", hint=hint) from None
    if not is_done:
        hint = "Run this again. If a running agent keeps changing the file, close that agent first."
        raise Refused(f"{file} has changed since the change was shown", hint=hint)


def _write_if_unchanged(target: Path, before: bytes | None, after: bytes | None) -> bool:
    if after is None:
        if target.read_bytes() != before:
            return False
        target.unlink()
    elif before is None:
        files.make_folder(target.parent)
        files.add_file(target, [after])
    else:
        return files.replace_if_unchanged(target, before, after)
    return True
