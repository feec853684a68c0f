"""A session's files that Claude Code keeps apart from its transcript: file backups, to-do lists and plans."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from moorage.agents.base.capabilities import LINKED
from moorage.core.model import SessionName

# A store can be shared, so a stored name must not be able to restore a file to any other place, such as the settings.
_PLACE = r"(?:file-history|tasks)/[\w-]+/[\w@.-]+|todos/[\w-]+\.json|plans/[\w-]+\.md"


def find(home: str, session: SessionName, plan_names: Sequence[str]) -> Iterator[tuple[Path, str]]:
    """Yield the path of each such file that exists, and its name among the session's side files."""
    places = [f"todos/{session.scope or session.id}-agent-{session.id}.json"]
    places += [f"plans/{name}-agent-{session.id}.md" if session.scope else f"plans/{name}.md" for name in plan_names]
    for folder in () if session.scope else (f"file-history/{session.id}", f"tasks/{session.id}"):
        with suppress(OSError):
            names = sorted(os.listdir(f"{home}/{folder}"))
            places += [f"{folder}/{name}" for name in names if not name.endswith(".lock")]
    for place in places:
        if re.fullmatch(_PLACE, place) and os.access(f"{home}/{place}", os.F_OK):
            yield Path(home, place), LINKED + place


def place_of(side: str) -> str | None:
    """Return where in Claude Code's home a side file belongs, or None if it is not one of these."""
    place = side.removeprefix(LINKED)
    return place if side.startswith(LINKED) and re.fullmatch(_PLACE, place) else None
