"""How Gemini CLI names a project: by a hash in each chat, and by a short name for the folder of its chats."""

import os
import re
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath

from moorage.core import portable_paths
from moorage.formats.documents import read_settings
from moorage.formats.values import Record, as_dict, as_string, file_name

_MARKER = ".project_root"  # in a folder of chats, this file has the project's path


def project_hash(project: str) -> str:
    from hashlib import sha256  # imported here because it loads OpenSSL, which is slow

    return sha256(project.encode(errors="surrogateescape")).hexdigest()


def find_project(chats_parent: Path, wanted_hash: object) -> str | None:
    """Return the path of the project that has this hash, if Gemini CLI's files name it."""
    marked = _marked_project(chats_parent)
    for project in (marked, *_registry(chats_parent.parent.parent)):
        if project and project_hash(project) == wanted_hash:
            return project
    # On Windows, these files have the path in lower case and the hash is of the path as typed, so it cannot be checked.
    return _with_real_case(marked) if marked and portable_paths.is_windows(marked) else None


def folder_name(home: Path, project: str) -> str:
    """Return the short name that Gemini CLI has given this project, or else the one that it would give it."""
    if portable_paths.is_windows(project):
        project = project.replace("/", "\\").lower()
    names, chats = _registry(home), home / "tmp"
    name = as_string(names.get(project))
    if name and _marked_project(chats / name) in (None, project):
        return file_name(name)
    for marker in chats.glob(f"*/{_MARKER}"):
        if _marked_project(marker.parent) == project:
            return marker.parent.name
    last_name = PurePosixPath(portable_paths.portable(project)).name
    slug = re.sub("[^a-z0-9]+", "-", last_name.lower()).strip("-") or "project"
    candidates = (f"{slug}-{number}" if number else slug for number in count())
    return next(
        candidate
        for candidate in candidates
        if candidate not in names.values() and _marked_project(chats / candidate) is None
    )


def _with_real_case(project: str) -> str:
    """Return a Windows path as the disk spells it, if it is on one of this machine's drives."""
    with suppress(OSError, ValueError):
        if project[1] == ":" and (real := os.path.realpath(project)).lower() == project:
            return real
    return project


def _marked_project(folder: Path) -> str | None:
    with suppress(OSError, ValueError):
        if (folder / _MARKER).is_file():
            return (folder / _MARKER).read_text(encoding="utf-8").strip()
    return None


def _registry(home: Path) -> Record:
    return as_dict(read_settings(home / "projects.json").get("projects"))
