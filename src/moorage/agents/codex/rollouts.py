"""How Codex's files are named, and how one points into another.

A thread's first file is named after the thread. When a turn is taken back, Codex starts another file that also has a
rollout id in its name. A header's `history_base` names the file that it goes on from by that rollout id, or, if it is
a thread's first file, by the thread's id.
"""

import re

from moorage.agents.base import Record
from moorage.formats.values import UUID, identifier, table

FILE_NAME = re.compile(rf"rollout-(?:(\d{{4}})-(\d\d)-(\d\d)T[\d-]+?-)?({UUID})(?:_({UUID}))?\.jsonl")


def rollout_id(path: str) -> str | None:
    """Return None for a thread's first file."""
    named = FILE_NAME.fullmatch(path.rpartition("/")[2].removesuffix(".zst"))
    return named[5] if named else None


def base_of(meta: Record) -> tuple[str, int | None] | None:
    base = table(meta.get("history_base"))
    base_id, offset = identifier(base.get("thread_id")), base.get("end_byte_offset")
    if base_id is None:
        return None
    return base_id, offset if type(offset) is int and 0 <= offset < 2**62 else None
