"""The order in which a large sync imports its files, so that the newest sessions can be searched first.

A search takes the entries with the highest keys for the newest. So the files are imported in stages, from the newest
stage to the oldest, and each stage gets a range of keys below that of the stage before it.
"""

from operator import attrgetter

from msgspec import Struct

from moorage.ingest.discovery import DiscoveredFile

_FIRST_STAGE_BYTES = 16 * 2**20
_GROWTH = 4  # each stage is this many times as large as the one before it
_BYTES_PER_KEY = 128  # few records are shorter. If a stage runs out of keys, the rest of it counts as new


class Stage(Struct):
    files: list[DiscoveredFile]  # oldest first
    keys: range | None = None  # for their entries. With None, these follow all the store's other entries


def stages(files: list[DiscoveredFile], first_free_key: int) -> list[Stage]:
    """Divide files into stages, the newest first. A small sync has one, in which the files keep their order."""
    if sum(file.weight for file in files) <= _FIRST_STAGE_BYTES:
        return [Stage(files)]
    groups: list[list[DiscoveredFile]] = []
    room = 0
    for file in sorted(files, key=attrgetter("modified"))[::-1]:
        if room <= 0:
            room = _FIRST_STAGE_BYTES * _GROWTH ** len(groups)
            groups.append([])
        groups[-1].append(file)
        room -= file.weight
    oldest_first = []
    for group in reversed(groups):
        keys = range(first_free_key, first_free_key + sum(file.weight for file in group) // _BYTES_PER_KEY)
        oldest_first.append(Stage(group[::-1], keys))
        first_free_key = keys.stop
    return oldest_first[::-1]
