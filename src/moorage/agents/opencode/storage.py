"""A session's rows, from wherever OpenCode keeps them, in the shape that its export has."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from moorage.agents.base import FileRole, Held, Record
from moorage.agents.opencode import version2
from moorage.core import codec
from moorage.core.model import SessionName
from moorage.formats.values import document, identifier, listed, log_of, string, table

if TYPE_CHECKING:
    from moorage.formats.sqlite_rows import Query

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
# A session's columns, and where each stands in an export. Those in `_AS_JSON` hold JSON.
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
    **{name: place for name, place in _FIELDS.items() if not name.startswith(("summary_", "share_", "workspace_"))},
    "directory": "location.directory",
    "fork_session_id": "fork.sessionID",
    "fork_boundary": "fork.boundary",
}
_AS_JSON = ("model", "metadata", "revert", "permission", "summary_diffs", "fork_boundary")


def held(path: Path, *, is_database: bool) -> Iterator[Held]:
    if is_database:
        yield from _in_database(path)
    elif path.suffix == ".json" and _is_in_tree(path):
        if identifier((info := document(path, b'"ses_', is_expected=True)).get("id")):
            yield Held(_role(info["id"]), "", lambda kept: _records(info, _in_tree(path)))
    elif path.suffix == ".json":
        export = document(path, b'"ses_', is_expected=False)
        if identifier((info := table(export.get("info"))).get("id")) and "messages" in export:
            records = version2.records if "location" in info else _records
            yield Held(_role(info["id"]), "", lambda kept: records(info, map(table, listed(export["messages"]))))


def companions(path: Path) -> list[Path]:
    if not _is_in_tree(path):
        return [log_of(path)] * (path.suffix == ".db")
    messages = path.parents[2] / "message" / path.stem
    return [messages, *sorted(messages.glob("*.json"))[-1:]]


def has(path: Path, session_id: str) -> bool:
    from moorage.formats.sqlite_rows import reading, tables

    with reading(path) as query:
        present = [name for name in _SESSION_TABLES if name in tables(query)]
        if not present:
            raise ValueError(_UNKNOWN_TABLES)
        return any(query(f"SELECT 1 FROM {name} WHERE id = ?", session_id) for name in present)


def _role(session_id: str) -> FileRole:
    return FileRole(SessionName("opencode", session_id), None)


def _in_database(path: Path) -> Iterator[Held]:
    """After an upgrade a session can be in the tables of both versions, and then version 2 has the latest."""
    from moorage.formats.sqlite_rows import reading, tables

    with reading(path) as query:
        present, taken = tables(query), set()
        if "session_v2" in present:
            has_parts = "session_part" in present
            for row in query(_STAMPS_2.format(_PARTS_STAMP if has_parts else "")):
                if identifier(row["id"]):
                    taken.add(row["id"])
                    yield Held(_role(row["id"]), f"2 {row['stamp']}", partial(_rows_2, query, has_parts, row["id"]))
        for row in query(_STAMPS) if "session" in present else ():
            if identifier(row["id"]) and row["id"] not in taken:
                yield Held(_role(row["id"]), str(row["stamp"]), partial(_rows, query, row["id"]))
        is_newer = any(re.fullmatch(r"session_v[0-9]+", name) for name in present - {"session_v2"})
        if is_newer or (present and present.isdisjoint(_SESSION_TABLES)):
            raise ValueError(_UNKNOWN_TABLES)


def _rows(query: "Query", session_id: str, kept: Sequence[Record]) -> Iterator[Record]:
    parts = defaultdict(list)
    for row in query("SELECT * FROM part WHERE session_id = ? ORDER BY id", session_id):
        ids = {"id": row["id"], "sessionID": session_id, "messageID": row["message_id"]}
        parts[row["message_id"]].append(_data(row) | ids)
    messages: list[Record] = [
        {"info": _data(row) | {"id": row["id"], "sessionID": session_id}, "parts": parts[row["id"]]}
        for row in query("SELECT * FROM message WHERE session_id = ? ORDER BY time_created, id", session_id)
    ]
    yield from _records(_info(query("SELECT * FROM session WHERE id = ?", session_id)[0], _FIELDS), messages)
    were = {string(table(record.get("message") or record.get("part")).get("id")) for record in kept} - {""}
    are = {row["id"] for message in messages for row in (message["info"], *message["parts"])}
    yield from ({"gone": each} for each in sorted(were - are))


def _rows_2(query: "Query", has_parts: bool, session_id: str, kept: Sequence[Record]) -> Iterator[Record]:
    messages = {
        row["id"]: _data(row) | {"id": row["id"], "type": row["type"]}
        for row in query("SELECT * FROM session_message WHERE session_id = ? ORDER BY seq", session_id)
    }
    parts = defaultdict(list)
    for row in (
        query("SELECT * FROM session_part WHERE session_id = ? ORDER BY ordinal", session_id) if has_parts else ()
    ):
        parts[row["message_id"]].append(_data(row))
    for message_id in parts.keys() & messages.keys():
        messages[message_id]["content"] = parts[message_id]
    info = _info(query("SELECT * FROM session_v2 WHERE id = ?", session_id)[0], _FIELDS_2)
    yield from version2.records(info, messages.values())
    were = {string(table(record.get(version2.MESSAGE)).get("id")) for record in kept} - {""}
    yield from ({"gone": each} for each in sorted(were - messages.keys()))


def _data(row: Record) -> Record:
    with suppress(ValueError):
        return table(codec.decode(string(row["data"])))
    return {"unread": row["data"]}


def _info(row: Record, fields: dict[str, str]) -> Record:
    info: Record = {}
    for column, place in fields.items():
        if (value := row.get(column)) is not None:
            *outer, name = place.split(".")
            holder = info
            for each in outer:
                holder = holder.setdefault(each, {})
            holder[name] = _data({"data": f'{{"v":{value}}}'}).get("v") if column in _AS_JSON else value
    return info


def _is_in_tree(path: Path) -> bool:
    return path.parts[-4:-2] == ("storage", "session")


def _in_tree(path: Path) -> Iterator[Record]:
    def files(kind: str, owner: str) -> Iterator[Record]:
        return (
            document(each, b"", is_expected=True) for each in sorted((path.parents[2] / kind / owner).glob("*.json"))
        )

    for message in files("message", path.stem):
        yield {"info": message, "parts": list(files("part", Path(string(message.get("id")) or "-").name))}


def _records(info: Record, messages: Iterable[Record]) -> Iterator[Record]:
    """Each part comes with what it needs of its message. One that is still being written waits."""
    yield {"session": info}
    for each in messages:
        message = table(each.get("info"))
        timing, parts = table(message.get("time")), list(map(table, listed(each.get("parts"))))
        about: dict[str, Any] = {name: message[name] for name in ("role", "modelID", "providerID") if name in message}
        about |= {"created": timing.get("created"), "isSummary": message.get("summary") is True}
        is_over = "completed" in timing or "error" in message
        yield from ({"part": part, **about} for part in parts if is_over or not _is_being_written(part))
        yield {"message": message}


def _is_being_written(part: Record) -> bool:
    if part.get("type") == "tool":
        state = table(part.get("state"))
        return state.get("status") == "pending" or (
            state.get("status") == "running" and bool(table(state.get("metadata")).get("output"))
        )
    timing = table(part.get("time"))
    return part.get("type") in ("text", "reasoning") and "start" in timing and "end" not in timing
