"""Reading a conversation's two logs. One has every step with long texts cut. The other is uncut, but can begin late."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from moorage.agents.antigravity import LOGS
from moorage.agents.antigravity.conversation import steps
from moorage.agents.base.sources import SourceSession
from moorage.agents.base.steps import About, session_of
from moorage.core import codec
from moorage.core.model import SessionName
from moorage.formats import values
from moorage.formats.editor_uris import path_of
from moorage.formats.sqlite_rows import open_read_only
from moorage.formats.values import Record, as_dict, as_list, as_string, digest, identifier
from moorage.formats.whole_logs import WholeLog, head_of

_JSON_STARTS = (*'"[{-0123456789', "true", "false", "null")
_STEP_START = re.compile(r'\{"step_index":|\{(?:"\w+":"[^"]*",)*"source":"USER_EXPLICIT"')
_FIRST_OLDER_STEP = -1_000_000  # steps without a number come before any that a later version adds


def read(path: Path, is_own: bool) -> Iterator[SourceSession]:
    # Its other files of JSON lines are pieces of these logs.
    if not (path.name in LOGS if is_own else _STEP_START.match(head_of(path))):
        return
    files = [path.with_name(name) for name in LOGS] if path.name in LOGS else [path]
    logs = {file: WholeLog(file, _is_step) for file in files if file.is_file()}
    _number_older_steps(logs)
    rows = _merged(logs)
    if rows:
        folder = next((parent.parent for parent in path.parents if parent.name == ".system_generated"), path.parent)
        is_named_by_id = re.fullmatch(values.UUID, folder.name) or folder.parent.name == "brain"
        session_id = folder.name if is_named_by_id else _id_of_copy(rows[0])
        about = _about(folder.parent.parent / "conversation_summaries.db", session_id)
        about.cwd = about.cwd or _first_command_folder(rows)
        yield session_of(SessionName("antigravity", session_id), about, steps(session_id, rows))
    if path in logs:
        logs[path].report_damage()


def _is_step(record: Record) -> bool:
    if "step_index" in record:
        return type(record["step_index"]) is int
    return as_string(record.get("type")).isupper() and as_string(record.get("source")).isupper()


def _number_older_steps(logs: dict[Path, WholeLog]) -> None:
    """Give a number to each step without one. Its time and type tell which step of the other log it is."""
    numbers: dict[tuple[str, int], int] = {}
    for log in logs.values():
        seen: Counter[str] = Counter()
        for row in log.records:
            if "step_index" not in row:
                moment = f"{row.get('created_at')} {row['type']}"
                seen[moment] += 1
                row["step_index"] = numbers.setdefault((moment, seen[moment]), _FIRST_OLDER_STEP + len(numbers))


def _merged(logs: dict[Path, WholeLog]) -> list[Record]:
    """Return the best version of each step, in order. A step's line can come after that of a later step."""
    rows: dict[int, Record] = {}
    has_uncut_log = any(file.name == LOGS[1] for file in logs)
    uncut_to = _FIRST_OLDER_STEP - 1
    for file, log in logs.items():
        for row in log.records:
            if file.name == LOGS[1]:
                uncut_to = max(uncut_to, row["step_index"])
            _decode_arguments(row)
            rows[row["step_index"]] = row
    ordered = [rows[index] for index in sorted(rows)]
    # The two logs are written one after the other, so the uncut version of the newest step may be on its way.
    if has_uncut_log and ordered and ordered[-1].get("truncated_fields") and ordered[-1]["step_index"] > uncut_to:
        ordered.pop()
    return ordered


def _decode_arguments(row: Record) -> None:
    """In the shortened log, each argument of a call is itself JSON."""
    for made in as_list(row.get("tool_calls")):
        arguments = as_dict(as_dict(made).get("args"))
        texts = [value for value in arguments.values() if isinstance(value, str)]
        if len(texts) == len(arguments) and all(text.startswith(_JSON_STARTS) for text in texts):
            for name, text in arguments.items():
                with suppress(ValueError):  # it has been cut
                    arguments[name] = codec.decode(text)


def _id_of_copy(first: Record) -> str:
    """Make an id for a log that was copied out of its folder, whose name was the conversation's only id."""
    return f"{digest(str((first.get('created_at'), first['step_index']))) % 2**64:016x}"


def _about(summaries: Path, session_id: str) -> About:
    with suppress(OSError, ValueError), open_read_only(summaries) as query:
        for row in query("SELECT * FROM conversation_summaries WHERE conversation_id = ?", session_id):
            folders = re.findall(r'\w+://[^"]+', as_string(row.get("workspace_uris")))
            parent_id = identifier(row.get("parent_conversation_id"))
            return About(values.title(row.get("title")), path_of(folders[0]) if folders else None, None, parent_id)
    return About()


def _first_command_folder(rows: list[Record]) -> str | None:
    calls = (as_dict(made) for row in rows for made in as_list(row.get("tool_calls")))
    return next(filter(None, (values.folder(as_dict(made.get("args")).get("Cwd")) for made in calls)), None)
