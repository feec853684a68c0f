"""The prompts in history.jsonl, which Claude Code keeps for its up arrow, and does not delete with a transcript."""

import re

from moorage.core.model import Content, Part, Reply
from moorage.formats.values import Record, as_dict, as_string, digest, identifier

TYPE = "logged-prompt"  # of the records that Moorage makes of them

_NOT_A_PROMPT = r"/[\w:-]+\s*$|/(?:login|logout|model|resume|config|mcp|add-dir|export|rename)\s|!"
_PASTE = r"\[Pasted text #(\d+)[^\]]*\]"


def read(line: Record) -> tuple[str, Record] | None:
    """Return a line's session and its record, or None if it names no session or was only a command."""
    session_id, typed = identifier(line.get("sessionId")), as_string(line.get("display"))
    if session_id is None or not typed.strip() or re.match(_NOT_A_PROMPT, typed):
        return None
    pastes = as_dict(line.get("pastedContents"))
    text = re.sub(_PASTE, lambda paste: as_string(as_dict(pastes.get(paste[1])).get("content")) or paste[0], typed)
    at = line.get("timestamp")
    record = {"id": f"{session_id} {at} {digest(text)}", "type": TYPE, "text": text}
    return session_id, record | {"timestamp": at, "cwd": line.get("project")}


def content(record: Record) -> Content:
    return Content.of("user", [Part("text", as_string(record.get("text")))])


def unknown_reply(record: Record, at: int | None) -> Reply:
    """Return a ledger row which says that the prompt's answer has an unknown cost."""
    return Reply(digest(f"{TYPE} {record.get('id')}"), at, "", uncounted=True)
