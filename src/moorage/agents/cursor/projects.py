"""Finding a session's folder from where its transcript is, because the chat itself often does not name it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from moorage.agents.cursor import HOME, project_folders
from moorage.formats import documents, values
from moorage.platform import app_folders


def folder_of_session(session_id: str) -> str | None:
    for projects in project_folders(HOME.path(os.environ), os.environ):
        for transcript in projects.glob(f"*/agent-transcripts/{values.file_name(session_id)}"):
            return folder_of(transcript.parent.parent)
    return None


def folder_of(project: Path) -> str | None:
    stated = documents.read_settings(project / ".workspace-trusted").get("workspacePath")
    return values.folder(stated) or _folder_named(_dashed(project.name))


def _folder_named(name: str) -> str | None:
    """On Windows a project's name starts with its drive, in either case, as in `c-Users-dev-shop`."""
    drive, _, rest = name.partition("-")
    if app_folders.system(os.environ) == "windows":
        return _find_folder(f"{drive.upper()}:\\", rest) if len(drive) == 1 else None
    return _find_folder("/", name)


def _find_folder(parent: str, rest: str) -> str | None:
    """Find the folder whose path, with dashes for all but letters and digits, is a project's name."""
    with suppress(OSError):
        for name in sorted(os.listdir(parent)):
            path, dashed = os.path.join(parent, name), _dashed(name)
            if dashed == rest and os.path.isdir(path):
                return path
            if rest.startswith(f"{dashed}-") and (found := _find_folder(path, rest[len(dashed) + 1 :])):
                return found
    return None


def _dashed(name: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "-", name).strip("-")
