"""Which session each of Codex's files belongs to, and how one file points into another.

Codex calls a transcript a rollout. A thread's first file is named after the thread. When a turn is taken back, Codex
starts another file that also has a rollout id in its name. A header's `history_base` names the file that it continues
by that rollout id or, if that is a thread's first file, by the thread's id.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath

from moorage.agents.base.parser import FileRole
from moorage.agents.codex.content import ITEM_TYPES, header
from moorage.core.model import SessionName
from moorage.formats.values import UUID, Record, as_dict, identifier

FILE_NAME = re.compile(
    rf"rollout-(?:(?P<year>\d{{4}})-(?P<month>\d\d)-(?P<day>\d\d)T[\d-]+?-)?"
    rf"(?P<thread>{UUID})(?:_(?P<rollout>{UUID}))?\.jsonl"
)
_ENVELOPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted", "token_usage_record")


def is_record(record: Record) -> bool:
    if "payload" in record:
        return "type" in record and "timestamp" in record
    return "record_type" in record or record.get("type") in ITEM_TYPES or header(record) is not None


def identify(agent: str, path: PurePath, first_records: Sequence[Record]) -> FileRole | None:
    match = FILE_NAME.fullmatch(path.name)
    meta = next(filter(None, map(header, first_records)), None)
    has_envelopes = any(map(_is_enveloped, first_records))
    if meta and (match or "instructions" in meta or has_envelopes):
        session_id = identifier(meta.get("id")) or path.stem
        # If a fork's own header is damaged, the first header is the one that it copied from its parent.
        if match and header(first_records[0]) is None:
            session_id = match["thread"]
    elif has_envelopes:
        session_id = match["thread"] if match else path.stem
    else:
        return None
    is_in_place = match and match["thread"] == session_id
    return FileRole(SessionName(agent, session_id), _place(path) if is_in_place else None)


def identify_by_path(agent: str, path: PurePath) -> FileRole | None:
    match = FILE_NAME.fullmatch(path.name)
    return FileRole(SessionName(agent, match["thread"]), _place(path)) if match else None


def rollout_id(path: str) -> str | None:
    """Return the rollout id in a file's name, or None for a thread's first file."""
    match = FILE_NAME.fullmatch(path.rpartition("/")[2].removesuffix(".zst"))
    return match["rollout"] if match else None


def base_of_file(first_record: Record) -> tuple[str, int | None] | None:
    return base_of(header(first_record) or {})


def base_of(meta: Record) -> tuple[str, int | None] | None:
    """Return the id of the file that a header says it continues, and how many of that file's bytes it needs."""
    base = as_dict(meta.get("history_base"))
    base_id, offset = identifier(base.get("thread_id")), base.get("end_byte_offset")
    if base_id is None:
        return None
    return base_id, offset if type(offset) is int and 0 <= offset < 2**62 else None


def _is_enveloped(record: Record) -> bool:
    return record.get("type") in _ENVELOPES and isinstance(record.get("payload"), dict)


def _place(path: PurePath) -> str | None:
    for folder, depth in (("archived_sessions", 2), ("sessions", 5), ("archived_sessions", 5), ("sessions", 2)):
        if path.parts[-depth:][0] == folder:
            return "/".join(path.parts[-depth:])
    match = FILE_NAME.fullmatch(path.name)
    if match and match["year"]:
        return f"sessions/{match['year']}/{match['month']}/{match['day']}/{path.name}"
    return None
