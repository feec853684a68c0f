"""Calls that the proxy could not record. They are noted in a file, since it is the store that failed."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from moorage.core.text import count
from moorage.platform import descriptors, paths
from moorage.platform.files import make_folder

_FILE_NAME = "lost-calls"


def add(cause: str) -> None:
    """Note that a call was lost, and why."""
    with suppress(OSError):  # on a full disk, the proxy's own count is all that there is
        home = paths.moorage_folders()[0]
        make_folder(home)
        os.close(descriptors.open_private(home / _FILE_NAME, is_new=False))
        with open(home / _FILE_NAME, "a", encoding="utf-8", errors="replace") as file:
            file.write(f"{cause}\n")


def take(home: Path) -> Counter[str]:
    """Count the calls that were lost since the last time, by cause, and clear the file."""
    with suppress(OSError):
        taken = (home / _FILE_NAME).rename(home / f"{_FILE_NAME}.{os.getpid()}")
        causes = Counter(taken.read_text("utf-8", errors="replace").splitlines())
        taken.unlink()
        return causes
    return Counter()


def describe(causes: Counter[str]) -> str:
    return f"{count(causes.total(), 'call')} went through the proxy unrecorded: {'; '.join(causes)}"
