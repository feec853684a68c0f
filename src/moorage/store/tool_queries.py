"""Queries of the index of tool calls. Calls that were copied from another session count only for the original."""

import re

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.model import Filters
from moorage.formats.tool_facts import COMMITS, PRINTED_COMMIT, RUNS_COMMAND, WAITS, name_hash
from moorage.store.database import Transaction, typed_rows
from moorage.store.filters import UPDATED, where

_IS_ORIGINAL = "NOT EXISTS (SELECT 1 FROM entries e WHERE e.key = c.entry AND e.copied = 1)"
# The same, but quicker if most calls are read: SQLite then lists the copies once. PostgreSQL plans the other better.
_IS_NOT_LISTED = "c.entry NOT IN (SELECT key FROM entries WHERE copied = 1)"
_AT = f"coalesce(c.at, (SELECT {UPDATED} FROM sessions s WHERE s.key = c.session))"
# A call never ran if the conversation went on without its result, although the agent logs results for that tool.
_OUTCOME = """coalesce(c.outcome, (
    SELECT 'skipped' FROM entries e WHERE e.session = c.session AND e.seq > c.seq AND e.role IN ('user', 'tool')
    AND EXISTS (SELECT 1 FROM tool_calls o WHERE o.session = c.session AND o.tool = c.tool AND o.outcome IS NOT NULL)
    LIMIT 1
))"""
_FILE_CALLS = f"""
SELECT f.session, f.seq, f.position, f.number, {_AT}, f.path, f.access, {_OUTCOME}, c.result_seq, f.lines, f.removed
FROM file_calls f CROSS JOIN tool_calls c
WHERE c.session = f.session AND c.seq = f.seq AND c.position = f.position AND {_IS_ORIGINAL}
"""
_CALL_COLUMNS = "c.session, c.seq, c.position, c.tool, c.outcome, c.result_seq, c.size"
_IN_ORDER = "ORDER BY f.session, f.seq, f.position, f.number"


class ToolCount(Struct, gc=False):
    session: int
    tool: str
    calls: int
    answered: int  # the calls that ran and have a result
    failed: int


class ToolCall(Struct, gc=False):
    session: int
    seq: int
    position: int
    tool: str
    outcome: str | None
    result_seq: int | None
    size: int | None


class FileCall(Struct, gc=False):
    """One file that a call read, or one edit that it made."""

    session: int
    seq: int
    position: int
    number: int
    at: int
    path: str
    access: str
    outcome: str | None
    result_seq: int | None
    lines: bytes
    removed: bytes

    @property
    def took_effect(self) -> bool:
        """Tell whether the call did not fail. Some agents record no result."""
        return self.outcome in ("ok", None)


class PrintedCommit(Struct, gc=False):
    branch: str
    short_id: str
    subject: str


class GitCall(Struct, gc=False):
    """A command that makes a commit or opens a pull request."""

    session: int
    seq: int
    position: int
    at: int
    ended_at: int | None
    effects: int
    outcome: str | None
    printed: str | None

    @property
    def commits(self) -> list[PrintedCommit]:
        """Return each commit that git printed."""
        printed = re.findall(PRINTED_COMMIT, self.printed or "") if self.effects & (COMMITS | WAITS) else []
        return [PrintedCommit(branch, short_id, subject.strip()) for branch, short_id, subject in printed]


def counts(transaction: Transaction, filters: Filters) -> list[ToolCount]:
    condition, parameters = _filter(filters, with_copies=True)
    condition += f" AND {_IS_NOT_LISTED if transaction.backend == 'sqlite' else _IS_ORIGINAL}"
    answered, failed = "c.outcome IN ('ok', 'failed')", "c.outcome = 'failed'"
    sql = f"SELECT c.session, c.tool, count(*), count(*) FILTER (WHERE {answered}), count(*) FILTER (WHERE {failed})"
    sql += f" FROM tool_calls c WHERE {condition} GROUP BY c.session, c.tool"
    return typed_rows(ToolCount, transaction, sql, *parameters)


def calls(transaction: Transaction, filters: Filters, *, with_copies: bool = False) -> list[ToolCall]:
    condition, parameters = _filter(filters, with_copies=with_copies)
    sql = f"SELECT {_CALL_COLUMNS} FROM tool_calls c"
    return typed_rows(ToolCall, transaction, f"{sql} WHERE {condition} ORDER BY 1, 2, 3", *parameters)


class Compaction(Struct, gc=False):
    session: int
    seq: int


def compactions(transaction: Transaction, filters: Filters) -> list[Compaction]:
    condition, parameters = where(filters, f"coalesce(e.at, {UPDATED})")
    sql = "SELECT e.session, e.seq FROM entries e CROSS JOIN sessions s WHERE s.key = e.session"
    sql += f" AND e.kind = 'compaction' AND e.role IS NOT NULL AND e.copied = 0 AND {condition}"
    return typed_rows(Compaction, transaction, sql, *parameters)


def of_file_name(
    transaction: Transaction, path: str, *, edits_only: bool = False, filters: Filters | None = None
) -> list[FileCall]:
    """Return the calls for the files, in any folder, that have the same name as this one."""
    filtered, parameters = _filter(filters or Filters(), with_copies=True)
    condition = "f.name = ? AND f.access != 'read'" if edits_only else "f.name = ?"
    return _file_calls(transaction, f"{condition} AND {filtered}", name_hash(path), *parameters)


def reads_of_session(transaction: Transaction, session: int, path: str) -> list[FileCall]:
    return _file_calls(transaction, "f.session = ? AND f.name = ? AND f.access = 'read'", session, name_hash(path))


def edits(transaction: Transaction, filters: Filters) -> list[FileCall]:
    return _filtered_file_calls(transaction, "f.access != 'read'", filters)


def whole_files(transaction: Transaction, filters: Filters) -> list[FileCall]:
    """Return the edits that wrote a whole file."""
    return _filtered_file_calls(transaction, "f.access = 'write'", filters)


class UsedPath(Struct, gc=False):
    cwd: str | None  # the session's folder
    path: str


def paths_in_project(transaction: Transaction, project: str, limit: int) -> list[UsedPath]:
    """Return some of the files that a project's sessions used."""
    sql = "SELECT DISTINCT p.cwd, f.path FROM session_places p CROSS JOIN file_calls f"
    return typed_rows(
        UsedPath, transaction, f"{sql} WHERE f.session = p.session AND p.project = ? LIMIT ?", project, limit
    )


def replacements_in_project(transaction: Transaction, project: str, limit: int) -> list[FileCall]:
    """Return some of the edits to existing files that a project's sessions made, those of the latest stored first."""
    condition = "f.access = 'replace' AND f.session IN (SELECT session FROM session_places WHERE project = ?)"
    sql = f"{_FILE_CALLS} AND {condition} ORDER BY f.session DESC, f.seq DESC LIMIT ?"
    return typed_rows(FileCall, transaction, sql, project, limit)


def git_calls(transaction: Transaction, filters: Filters) -> list[GitCall]:
    condition, parameters = _filter(filters)
    ended_at = "(SELECT e.at FROM entries e WHERE e.session = c.session AND e.seq = c.result_seq)"
    sql = f"SELECT c.session, c.seq, c.position, {_AT}, {ended_at}, c.effects, c.outcome, c.printed"
    sql += f" {_from_git_calls(transaction)} AND (c.effects < {WAITS} OR c.printed IS NOT NULL) AND {condition}"
    return typed_rows(GitCall, transaction, f"{sql} ORDER BY 1, 2, 3", *parameters)


class Printed(Struct, gc=False):
    session: int
    text: str


def printed_by(transaction: Transaction, keys: list[int], effect: int) -> list[Printed]:
    """Return what these sessions' commands with that effect printed."""
    sql = f"SELECT c.session, c.printed {_from_git_calls(transaction)} AND c.session = ANY(?)"
    sql += f" AND c.effects & {effect} > 0 AND c.printed IS NOT NULL AND {_IS_ORIGINAL} ORDER BY c.session, c.seq"
    return typed_rows(Printed, transaction, sql, keys)


def commands_before(transaction: Transaction, session: int, seq: int, limit: int) -> list[ToolCall]:
    """Return a session's last shell commands below a seq, the latest first."""
    sql = f"SELECT {_CALL_COLUMNS} FROM tool_calls c WHERE c.session = ? AND c.seq < ? AND c.effects = {RUNS_COMMAND}"
    return typed_rows(ToolCall, transaction, f"{sql} ORDER BY c.seq DESC LIMIT ?", session, seq, limit)


def with_commands(transaction: Transaction, keys: list[int]) -> set[int]:
    """Return those of these sessions that ran a shell command, other than to commit or to open a pull request."""
    ran = f"SELECT 1 FROM tool_calls c WHERE c.session = s.key AND c.effects = {RUNS_COMMAND}"
    return {
        key for (key,) in transaction.rows(f"SELECT key FROM sessions s WHERE key = ANY(?) AND EXISTS ({ran})", keys)
    }


def entries_with_commands(transaction: Transaction, keys: list[int]) -> set[int]:
    """Return those of these entries that run a shell command."""
    sql = "SELECT e.key FROM entries e CROSS JOIN tool_calls c WHERE e.key = ANY(?)"
    return {
        key for (key,) in transaction.rows(f"{sql} AND c.session = e.session AND c.seq = e.seq AND effects > 0", keys)
    }


def _from_git_calls(transaction: Transaction) -> str:
    """Return SQL that reads only the calls which may have printed something. SQLite would read all of a session's."""
    hint = " INDEXED BY git_calls" if transaction.backend == "sqlite" else ""
    return f"FROM tool_calls c{hint} WHERE c.effects > {RUNS_COMMAND}"


def _filtered_file_calls(transaction: Transaction, condition: str, filters: Filters) -> list[FileCall]:
    filtered, parameters = _filter(filters, "f", with_copies=True)
    return _file_calls(transaction, f"{condition} AND {filtered}", *parameters)


def _file_calls(transaction: Transaction, condition: str, *parameters: object) -> list[FileCall]:
    return typed_rows(FileCall, transaction, f"{_FILE_CALLS} AND {condition} {_IN_ORDER}", *parameters)


def _filter(filters: Filters, table: str = "c", *, with_copies: bool = False) -> tuple[str, list[object]]:
    condition, parameters = where(Filters(since=filters.since, until=filters.until), _AT)
    of_sessions, session_parameters = where(replace(filters, since=None, until=None), "")
    if session_parameters:
        condition += f" AND {table}.session IN (SELECT s.key FROM sessions s WHERE {of_sessions})"
    return condition if with_copies else f"{condition} AND {_IS_ORIGINAL}", parameters + session_parameters
