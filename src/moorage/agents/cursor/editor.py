"""Reading chats out of the editor's database.

The same database holds the sign-in token. So this reads only the rows of chats, of their messages ("bubbles") and of
the files that they edited, and takes only named fields from those.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from moorage.agents.base.parser import FileRole
from moorage.agents.base.sources import SourceSession
from moorage.agents.base.steps import About, about_record, step_records
from moorage.agents.cursor import projects
from moorage.agents.cursor.conversation import Conversation
from moorage.core import codec
from moorage.core.model import Part, SessionName
from moorage.core.text import one_line
from moorage.formats import prompts, values
from moorage.formats.editor_uris import path_of
from moorage.formats.sqlite_rows import Query
from moorage.formats.values import Record, as_dict, as_list, as_string, flatten, identifier

_WITH_PREFIX = "FROM cursorDiskKV WHERE key > ?1 || ':' AND key < ?1 || ';'"  # which uses the index
# Early versions keep the messages in the chat's own row.
_HAS_MESSAGES_INSIDE = "instr(value, '\"conversation\"') AND instr(value, '\"bubbleId\"')"
_USER = 1
_CONTEXT_LINES = 2
_LEFT_OUT = ("parsingResult", "requestedSandboxPolicy", "repositoryInfo")  # the editor's additions to arguments


def read(path: Path, query: Query, is_own: bool) -> Iterator[SourceSession]:
    if "cursorDiskKV" not in query.table_names():
        return
    damaged = []
    for row in query(f"SELECT key {_WITH_PREFIX}", "composerData"):
        chat_id = identifier(as_string(row["key"]).partition(":")[2])
        if chat_id and has_messages(query, chat_id):
            session = EditorSession(query, chat_id)
            yield session
            damaged += session.damaged_rows
    if damaged:
        raise ValueError(f"the row {one_line(damaged[0])} is damaged; the other rows are kept")


def has_messages(query: Query, chat_id: str) -> bool:
    """A chat that was never used has none, and an update of the editor can empty a chat's rows."""
    row = "SELECT 1 FROM cursorDiskKV WHERE key = ? AND value IS NOT NULL"
    if query(f"SELECT 1 {_WITH_PREFIX} AND value IS NOT NULL LIMIT 1", f"bubbleId:{chat_id}"):
        return bool(query(row, f"composerData:{chat_id}"))
    return bool(query(f"{row} AND {_HAS_MESSAGES_INSIDE}", f"composerData:{chat_id}"))


class EditorSession(SourceSession):
    def __init__(self, query: Query, chat_id: str) -> None:
        self.role = FileRole(SessionName("cursor", chat_id))
        self._query, self._id = query, chat_id
        self.damaged_rows: list[str] = []

    @cached_property
    def stamp(self) -> str:
        """The editor replaces a row to change it, which gives it a new rowid. So few values have to be read."""
        rowids = [row[0] for row in self._query.tuples(f"SELECT rowid {_WITH_PREFIX}", f"bubbleId:{self._id}")[1]]
        sql = "SELECT rowid, length(value) FROM cursorDiskKV WHERE key = ? OR rowid = ?"
        return f"{len(rowids)} {sum(rowids)} {self._query(sql, f'composerData:{self._id}', max(rowids, default=0))}"

    def message_versions(self) -> Sequence[object]:
        return self._records

    def records(self, start: int = 0) -> Iterable[Record]:
        chat = self._chat
        folders = [as_dict(chat.get("workspaceIdentifier")).get("uri")]
        folders += [uri for bubble in self._bubbles for uri in as_list(bubble.get("workspaceUris"))]
        about = About(
            values.title(chat.get("name")),
            next(filter(None, map(path_of, folders)), None) or projects.folder_of_session(self._id),
            values.time(chat.get("createdAt")),
            identifier(as_dict(chat.get("subagentInfo")).get("parentComposerId")),
        )
        return [about_record(about), *self._records[start:]]

    @cached_property
    def _chat(self) -> Record:
        return self._row(f"composerData:{self._id}")

    @cached_property
    def _bubbles(self) -> list[Record]:
        headers = map(as_dict, as_list(self._chat.get("fullConversationHeadersOnly")))
        bubbles = [self._row(f"bubbleId:{self._id}:{header.get('bubbleId')}") for header in headers]
        return list(filter(None, bubbles or map(as_dict, as_list(self._chat.get("conversation")))))

    @cached_property
    def _records(self) -> list[Record]:
        conversation, bubbles = Conversation(self._id), self._bubbles
        if self._chat.get("status") == "generating" and bubbles and bubbles[-1].get("type") != _USER:
            bubbles = bubbles[:-1]  # it is still growing
        previous = None
        for bubble in bubbles:
            sent_at = as_dict(bubble.get("timingInfo")).get("clientRpcSendTime")
            conversation.at = values.time(bubble.get("createdAt") or sent_at) or conversation.at
            conversation.model = as_string(as_dict(bubble.get("modelInfo")).get("modelName")) or conversation.model
            tool = as_dict(bubble.get("toolFormerData"))
            if bubble.get("type") == _USER:
                conversation.prompt(as_string(bubble.get("text")))
                previous = "prompt"
                continue
            # One reply is several bubbles. Calls that follow each other may be one reply, so they count as one.
            if previous in (None, "prompt") or (previous == "call" and not tool.get("name")):
                conversation.begin_reply()
            previous = "call" if tool.get("name") else "text"
            conversation.say(as_dict(bubble.get("thinking")).get("text"), bubble.get("text"))
            if tool.get("name") and tool.get("status") not in ("loading", "running"):
                self._add_call(conversation, tool)
            counts = as_dict(bubble.get("tokenCount"))
            conversation.count(counts.get("inputTokens"), counts.get("outputTokens"))
        return list(step_records(conversation.steps))

    def _add_call(self, conversation: Conversation, tool: Record) -> None:
        given = _object(tool.get("rawArgs")) or _object(tool.get("params"))
        arguments = {name: value for name, value in given.items() if name not in _LEFT_OUT}
        call_id, result = as_string(tool.get("toolCallId")), _object(tool.get("result"))
        if "afterContentId" in result:
            arguments |= self._change(result, as_dict(as_dict(tool.get("additionalData")).get("precomputedDiff")))
            result = {}
        conversation.call(tool["name"], call_id, arguments or as_string(tool.get("rawArgs")))
        if tool.get("userDecision") == "rejected" or result.get("rejected"):
            conversation.result(prompts.refusal(call_id).parts[0])
            return
        text = flatten(next((result[name] for name in ("output", "contents") if name in result), result))
        if not isinstance(plain := codec.decode_if_json(tool.get("result")), dict | None):
            text = plain if isinstance(plain, str) else flatten(tool["result"])
        text = text or as_string(_object(tool.get("error")).get("modelVisibleErrorMessage"))
        failed = tool.get("status") == "error" or bool(result.get("exitCode") or result.get("exitCodeV2"))
        conversation.result(Part("result", text, call_id=call_id, failed=failed))

    def _change(self, result: Record, displayed: Record) -> Record:
        """Return the part of a file that an edit changed. The editor keeps the whole file from before and after."""
        keys = [as_string(result.get(name)) for name in ("beforeContentId", "afterContentId")]
        old, new = (self._value(key) if key.startswith("composer.content.") else None for key in keys)
        if new is None:
            lines = list(map(as_dict, as_list(displayed.get("lines"))))
            before, after = (
                [as_string(line.get("content")) for line in lines if line.get("type") != other]
                for other in ("added", "removed")
            )
        else:
            before, after = (old or "").splitlines(), new.splitlines()
        start = _lines_to_skip(before, after)
        same_end = _lines_to_skip(before[start:][::-1], after[start:][::-1])
        before, after = before[start : len(before) - same_end], after[start : len(after) - same_end]
        return {"old_string": "\n".join(before), "new_string": "\n".join(after)}

    def _row(self, key: str) -> Record:
        try:
            return as_dict(codec.decode(self._value(key) or "{}"))
        except ValueError:
            self.damaged_rows.append(key)
            return {}

    def _value(self, key: str) -> str | None:
        rows = self._query("SELECT CAST(value AS TEXT) AS text FROM cursorDiskKV WHERE key = ?", key)
        return rows[0]["text"] if rows else None


def _lines_to_skip(before: list[str], after: list[str]) -> int:
    """Return how many of the first lines are the same in both, less those that a diff shows around a change."""
    differences = (number for number, (old, new) in enumerate(zip(before, after, strict=False)) if old != new)
    return max(next(differences, min(len(before), len(after))) - _CONTEXT_LINES, 0)


def _object(value: object) -> Record:
    with suppress(ValueError):
        return as_dict(codec.decode(value) if isinstance(value, str) else value)
    return {}
