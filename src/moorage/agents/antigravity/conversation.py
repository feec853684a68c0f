"""Turning the lines of a conversation's log into steps."""

import re
from collections.abc import Iterator

from moorage.agents.base.steps import Step, Usage, call, said
from moorage.core.model import Part
from moorage.formats import values
from moorage.formats.call_names import renamed
from moorage.formats.values import Record, as_dict, as_list, as_string

_USUAL_NAMES = {
    **dict.fromkeys(("TargetFile", "AbsolutePath", "Path"), "file_path"),
    **dict.fromkeys(("DirectoryPath", "SearchPath"), "path"),
    **dict.fromkeys(("TargetContent", "Target"), "old_string"),
    **dict.fromkeys(("ReplacementContent", "Replacement", "CodeContent", "Content"), "new_string"),
    "CommandLine": "command",
    "Cwd": "cwd",
    "Query": "pattern",
    "Url": "url",
    "ReplacementChunks": "edits",
}
_REQUEST = re.compile(r"<USER_REQUEST>(.*?)(?:</USER_REQUEST>|\Z)", re.DOTALL)
_CHOSEN_MODEL = re.compile(r"`Model Selection` from .*? to ([\w .-]+?)(?: \(|\.\s|\.$)")
_EFFORT = re.compile(r"-(?:minimal|low|medium|high|thinking)$")
_TIMES = re.compile(r"\A(?:(?:Created|Completed) At: .*\n?)+")
_COMMAND_FAILED = "The command failed with exit code"


def steps(session_id: str, rows: list[Record]) -> Iterator[Step]:
    model = ""
    waiting: list[str] = []  # calls have no ids, and are answered in order
    for row in rows:
        # After an undo, a step's number is used again.
        key, at = f"{session_id} {row['step_index']} {row.get('created_at')}", values.time(row.get("created_at"))
        kind, text = row.get("type"), as_string(row.get("content"))
        if kind == "USER_INPUT":
            waiting = []
            if chosen := _CHOSEN_MODEL.search(text.rpartition("</USER_REQUEST>")[2]):
                model = chosen[1].lower().replace(" ", "-")
            request = _REQUEST.search(text)
            yield Step(key, "user", said(None, request[1] if request else text), at)
        elif kind == "PLANNER_RESPONSE":
            calls = [
                call(made.get("name"), f"{row['step_index']}-{at}-{number}", renamed(made.get("args"), _USUAL_NAMES))
                for number, made in enumerate(map(as_dict, as_list(row.get("tool_calls"))))
            ]
            waiting = [part.call_id for part in calls]
            yield Step(key, "assistant", said(row.get("thinking"), text) + calls, at, usage=_usage(key, row, model))
        elif row.get("source") == "MODEL" or (kind == "ERROR_MESSAGE" and waiting):
            if not waiting and row is rows[-1]:  # the line of its call may come after it
                break
            text = _TIMES.sub("", text).strip() or as_string(row.get("error"))
            failed = kind == "ERROR_MESSAGE" or row.get("status") in ("ERROR", "INVALID")
            result = Part("result", text, call_id=waiting.pop(0) if waiting else "")
            result.failed = failed or text.startswith(_COMMAND_FAILED)
            yield Step(key, "tool", [result], at)
        elif kind in ("ERROR_MESSAGE", "SYSTEM_MESSAGE", "CHECKPOINT"):
            # A checkpoint is written early in most conversations, and does not mean that the model lost the turns.
            yield Step(key, "system", [Part("notice", text or as_string(row.get("error")))], at)


def _usage(key: str, row: Record, chosen_model: str) -> Usage:
    """Return a reply's tokens. Only recent versions write counts, and their input leaves out the cached tokens."""
    counts = row.get("input_tokens"), row.get("output_tokens"), row.get("cache_read_tokens")
    model = _EFFORT.sub("", as_string(row.get("model"))) or chosen_model
    return Usage(key, model, *counts, is_whole=counts[0] is not None and counts[1] is not None)
