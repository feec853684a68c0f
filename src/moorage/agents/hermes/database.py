"""Reading sessions out of Hermes's database."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from moorage.agents.base.parser import FileRole
from moorage.agents.base.sources import SourceSession
from moorage.core.model import SessionName
from moorage.formats.sqlite_rows import Query, as_record
from moorage.formats.values import Record, identifier


def read(path: Path, query: Query, is_own: bool) -> Iterator[SourceSession]:
    tables = query.table_names()
    if not {"sessions", "messages", "schema_version"} <= tables:
        if tables and is_own:
            raise ValueError("a database of Hermes whose tables Moorage does not know; not kept")
        return
    has_active_flag = query("SELECT 1 FROM pragma_table_info('messages') WHERE name = 'active'")
    active = "total(active)" if has_active_flag else "0"
    counts = query(f"SELECT session_id AS id, count(*), max(id), {active} FROM messages GROUP BY 1")
    counts_by_session = {row["id"]: row for row in counts}
    usage = defaultdict(list)
    if "session_model_usage" in tables:
        for row in query("SELECT * FROM session_model_usage"):
            usage[row["session_id"]].append(row)
    for listed in query("SELECT id FROM sessions ORDER BY started_at, id"):
        if session_id := identifier(listed["id"]):
            [row] = query("SELECT * FROM sessions WHERE id = ?", session_id)
            yield HermesSession(query, row, usage[session_id], counts_by_session.get(session_id))


class HermesSession(SourceSession):
    deletable_rows = ("message",)

    def __init__(self, query: Query, row: Record, usage: list[Record], message_counts: Record | None) -> None:
        self.role = FileRole(SessionName("hermes", row["id"]))
        self.stamp = ascii((row, usage, message_counts))
        self._query = query
        self._row = row
        self._usage = usage

    @cached_property
    def _messages(self) -> tuple[list[str], list[tuple[Any, ...]]]:
        return self._query.tuples("SELECT * FROM messages WHERE session_id = ? ORDER BY id", self._row["id"])

    def message_versions(self) -> Sequence[object]:
        # Hermes does not record when it changes a message, so the whole row is the version.
        return self._messages[1]

    def records(self, start: int = 0) -> Iterator[Record]:
        # The system prompt gets its own record, because it is long and the session's counts change with every reply.
        session = dict(self._row)
        yield {"systemPrompt": session.pop("system_prompt", None)}
        columns, rows = self._messages
        for row in rows[start:]:
            yield {"message": _without_nulls(as_record(columns, row))}
        record: Record = {"session": _without_nulls(session), "parentEnd": None}
        for parent in self._query("SELECT * FROM sessions WHERE id = ?", session.get("parent_session_id")):
            record |= {"parentEnd": parent.get("end_reason"), "parentEndedAt": parent.get("ended_at")}
        yield record | {"usage": self._usage}

    def row_ids(self) -> Collection[object]:
        columns, rows = self._messages
        position = columns.index("id")
        return {row[position] for row in rows}


def _without_nulls(row: Record) -> Record:
    return {name: value for name, value in row.items() if value is not None}
