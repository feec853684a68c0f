"""Reading sessions out of OpenCode's database, in the shape that its export has."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from moorage.agents.base.parser import FileRole
from moorage.agents.base.sources import SourceSession
from moorage.agents.opencode import version1, version2
from moorage.core import codec
from moorage.core.model import SessionName
from moorage.formats.sqlite_rows import Query, open_read_only
from moorage.formats.values import Record, as_dict, as_string, identifier

_UNKNOWN_TABLES = "a database of OpenCode with sessions in tables that Moorage does not know; those are not kept"
_STAMPS = """
SELECT s.id, s.time_updated || ' ' || s.title || ' '
    || (SELECT count(*) || ' ' || total(time_updated) FROM message WHERE session_id = s.id) || ' '
    || (SELECT count(*) || ' ' || total(time_updated) FROM part WHERE session_id = s.id) AS stamp
FROM session s ORDER BY s.time_created, s.id
"""
_STAMPS_2 = """
SELECT s.id, s.time_updated || ' ' || coalesce(s.title, '') || ' '
    || (SELECT count(*) || ' ' || total(time_updated) FROM session_message WHERE session_id = s.id) {} AS stamp
FROM session_v2 s ORDER BY s.time_created, s.id
"""
_PARTS_STAMP = "|| (SELECT ' ' || count(*) || ' ' || total(time_updated) FROM session_part WHERE session_id = s.id)"
_SESSION_TABLES = ("session_v2", "session")
# A session's columns, and the dotted path of each in an export. Those in `_JSON_COLUMNS` hold JSON.
_FIELDS = {
    **{name: name for name in ("id", "slug", "directory", "path", "title", "agent", "model", "version", "cost")},
    **{name: name for name in ("metadata", "revert", "permission")},
    "project_id": "projectID",
    "workspace_id": "workspaceID",
    "parent_id": "parentID",
    "share_url": "share.url",
    **{f"summary_{name}": f"summary.{name}" for name in ("additions", "deletions", "files", "diffs")},
    **{
        f"tokens_{name}": f"tokens.{name.replace('_', '.')}"
        for name in ("input", "output", "reasoning", "cache_read", "cache_write")
    },
    **{f"time_{name}": f"time.{name}" for name in ("created", "updated", "compacting", "archived")},
}
_FIELDS_2 = {
    **{
        name: field_path
        for name, field_path in _FIELDS.items()
        if not name.startswith(("summary_", "share_", "workspace_"))
    },
    "directory": "location.directory",
    "fork_session_id": "fork.sessionID",
    "fork_boundary": "fork.boundary",
}
_JSON_COLUMNS = ("model", "metadata", "revert", "permission", "summary_diffs", "fork_boundary")


def read(path: Path, query: Query, is_own: bool) -> Iterator[SourceSession]:
    """Yield the sessions in a database. After an upgrade one can be in both versions' tables, and version 2 wins."""
    if not (is_own or path.name.startswith("opencode")):
        return
    tables = query.table_names()
    in_version2 = set()
    if "session_v2" in tables:
        has_parts = "session_part" in tables
        for row in query(_STAMPS_2.format(_PARTS_STAMP if has_parts else "")):
            if identifier(row["id"]):
                in_version2.add(row["id"])
                yield _Version2Session(query, row["id"], f"2 {row['stamp']}", "session_part" if has_parts else None)
    if "session" in tables:
        for row in query(_STAMPS):
            if identifier(row["id"]) and row["id"] not in in_version2:
                yield _Version1Session(query, row["id"], str(row["stamp"]), "part")
    is_newer = any(re.fullmatch(r"session_v[0-9]+", name) for name in tables - {"session_v2"})
    if is_newer or (tables and tables.isdisjoint(_SESSION_TABLES)):
        raise ValueError(_UNKNOWN_TABLES)


def has_session(path: Path, session_id: str) -> bool:
    with open_read_only(path) as query:
        present = query.table_names().intersection(_SESSION_TABLES)
        if not present:
            raise ValueError(_UNKNOWN_TABLES)
        return any(query(f"SELECT 1 FROM {name} WHERE id = ?", session_id) for name in present)


class _Session(SourceSession):
    """A session of either version, with a table of messages and one of parts, whose rows say when they changed."""

    message_table: str
    message_order: str
    part_order: str

    def __init__(self, query: Query, session_id: str, stamp: str, part_table: str | None) -> None:
        self.role = FileRole(SessionName("opencode", session_id))
        self.stamp = stamp
        self._query = query
        self._id = session_id
        self._part_table = part_table

    @cached_property
    def _message_times(self) -> list[tuple[Any, ...]]:
        sql = f"SELECT id, time_updated FROM {self.message_table} WHERE session_id = ? ORDER BY {self.message_order}"
        return self._query.tuples(sql, self._id)[1]

    def message_versions(self) -> Sequence[object]:
        if self._part_table is None:
            return self._message_times
        sql = f"SELECT message_id, count(*) || ' ' || sum(time_updated) FROM {self._part_table} WHERE session_id = ?"
        part_times = dict(self._query.tuples(f"{sql} GROUP BY message_id", self._id)[1])
        return [(message, part_times.get(message[0])) for message in self._message_times]

    def _rows_from(self, start: int) -> Iterator[tuple[Record, list[Record]]]:
        """Yield the row of each message from that position on, with the rows of its parts."""
        message_ids = [message_id for message_id, _ in self._message_times[start:]]
        if not message_ids:
            return
        # Ids rise with time, so this leaves out nearly all earlier rows.
        lowest = min(message_ids)
        sql = f"SELECT * FROM {self.message_table} WHERE session_id = ? AND id >= ?"
        messages = {row["id"]: row for row in self._query(sql, self._id, lowest)}
        parts = defaultdict(list)
        if self._part_table:
            sql = (
                f"SELECT * FROM {self._part_table} WHERE session_id = ? AND message_id >= ? ORDER BY {self.part_order}"
            )
            for row in self._query(sql, self._id, lowest):
                parts[row["message_id"]].append(row)
        for message_id in message_ids:
            yield messages[message_id], parts[message_id]


class _Version1Session(_Session):
    deletable_rows = ("message", "part")
    message_table, message_order, part_order = "message", "time_created, id", "id"

    def records(self, start: int = 0) -> Iterable[Record]:
        messages = []
        for row, part_rows in self._rows_from(start):
            parts = [
                _data(part) | {"id": part["id"], "sessionID": self._id, "messageID": row["id"]} for part in part_rows
            ]
            messages.append({"info": _data(row) | {"id": row["id"], "sessionID": self._id}, "parts": parts})
        [session] = self._query("SELECT * FROM session WHERE id = ?", self._id)
        return version1.records(_info(session, _FIELDS), messages)

    def row_ids(self) -> Collection[object]:
        messages = {message_id for message_id, _ in self._message_times}
        _, parts = self._query.tuples("SELECT id, message_id FROM part WHERE session_id = ?", self._id)
        return messages | {part_id for part_id, message_id in parts if message_id in messages}


class _Version2Session(_Session):
    deletable_rows = (version2.MESSAGE,)
    message_table, message_order, part_order = "session_message", "seq", "ordinal"

    def records(self, start: int = 0) -> Iterable[Record]:
        messages = []
        for row, part_rows in self._rows_from(start):
            message = _data(row) | {"id": row["id"], "type": row["type"]}
            if part_rows:
                message["content"] = list(map(_data, part_rows))
            messages.append(message)
        [session] = self._query("SELECT * FROM session_v2 WHERE id = ?", self._id)
        return version2.records(_info(session, _FIELDS_2), messages)

    def row_ids(self) -> Collection[object]:
        return {message_id for message_id, _ in self._message_times}


def _data(row: Record) -> Record:
    with suppress(ValueError):
        return as_dict(codec.decode(as_string(row["data"])))
    return {"unread": row["data"]}


def _info(row: Record, fields: dict[str, str]) -> Record:
    """Convert a session's row to the nested `info` object of an export."""
    info: Record = {}
    for column, field_path in fields.items():
        value = row.get(column)
        if value is not None:
            *outer, name = field_path.split(".")
            target = info
            for key in outer:
                target = target.setdefault(key, {})
            target[name] = _data({"data": f'{{"v":{value}}}'}).get("v") if column in _JSON_COLUMNS else value
    return info
