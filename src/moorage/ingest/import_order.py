"""The order in which a large sync imports its files, so that the newest sessions can be searched first.

A search takes the entries with the highest keys for the newest. So the files are imported in stages, from the newest
stage to the oldest, and each stage gets a range of keys below that of the stage before it.
"""

import re

from msgspec import Struct

from moorage.formats.values import UUID
from moorage.ingest.discovery import DiscoveredFile
from moorage.platform.paths import with_slashes

_FIRST_STAGE_BYTES = 16 * 2**20
_GROWTH = 4  # each stage is this many times as large as the one before it
_BYTES_PER_KEY = 128  # few records are shorter. If a stage runs out of keys, the rest of it counts as new
# A folder whose name starts with a dash or a drive is named after a project's path, which can have an id of its own.
_SESSION_ID = re.compile(f"/(?!-|[A-Za-z]--)[^/]*?({UUID})")


class Stage(Struct):
    files: list[DiscoveredFile]  # the oldest session's first
    keys: range | None = None  # for their entries. With None, these follow all the store's other entries


def stages(files: list[DiscoveredFile], first_free_key: int) -> list[Stage]:
    """Divide files into stages, the newest first. A small sync has one, in which the files keep their order."""
    if sum(file.weight for file in files) <= _FIRST_STAGE_BYTES:
        return [Stage(files)]
    groups: list[list[list[DiscoveredFile]]] = []  # for each stage, the files of each session
    room = 0
    for session in sorted(_by_session(files), key=lambda session: max(file.modified for file in session))[::-1]:
        if room <= 0:
            room = _FIRST_STAGE_BYTES * _GROWTH ** len(groups)
            groups.append([])
        groups[-1].append(session)
        room -= sum(file.weight for file in session)
    oldest_first = []
    for group in reversed(groups):
        staged = [file for session in reversed(group) for file in session]
        keys = range(first_free_key, first_free_key + sum(file.weight for file in staged) // _BYTES_PER_KEY)
        oldest_first.append(Stage(staged, keys))
        first_free_key = keys.stop
    return oldest_first[::-1]


def _by_session(files: list[DiscoveredFile]) -> list[list[DiscoveredFile]]:
    """Group the files that may be of one session. They keep their order, which decides its seqs and its start.

    The files whose paths have no id are all one group.
    """
    groups: dict[str, list[DiscoveredFile]] = {}
    for file in files:
        found = _SESSION_ID.search(with_slashes(file.path))
        groups.setdefault(found[1] if found else "", []).append(file)
    return list(groups.values())
