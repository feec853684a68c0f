"""Reading Gemini CLI's change log. A message is written again as its tools go on; only what is new is an entry."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from moorage.agents.base.parser import FileRole, ParsedRecord, TranscriptParser
from moorage.agents.gemini import files
from moorage.agents.gemini.files import is_header
from moorage.core import codec, times
from moorage.core.model import Content, Part, Reply
from moorage.formats import prompts, values
from moorage.formats.tools import HANDED
from moorage.formats.values import Record, as_dict, as_list, as_string, call, digest, flatten, identifier, image, tokens

_INJECTED = ("<session_context>", "<hook_context>")
_INJECTED_TAGS = ("session_context", "hook_context")
_SUMMARIES = ("<state_snapshot", "<summary>")
_AFTER_A_SUMMARY = "Got it. Thanks for the additional context!"
_NOTICES = ("info", "error", "warning")


_KNOWN_TYPES = ("user", "gemini", *_NOTICES)
_KNOWN_CHANGES = ("$set", "$patch", "$rewindTo")
_REFUSALS = ("User denied execution", "User did not allow tool call", "User cancelled operation")
_MINUTE = re.compile(r"(?<=/session-)\d{4}-\d\d-\d\dT\d\d-\d\d")
_REFERENCED_FILES = "--- Content from referenced files ---"


class View(Struct):
    content: Content  # as it is written. Fingerprints are made from this, so it must never change
    message: Record
    anchor: str  # the id of the message, or of the call
    follows_context: bool = False  # a prompt that a hook's context stands in front of

    def understood(self) -> Content:
        written = self.content
        if written.role == "tool" and written.parts[0].failed and any(map(written.text[:200].count, _REFUSALS)):
            return prompts.refusal(written.parts[0].call_id)
        if written.role != "user":
            return written
        if written.text.startswith(prompts.EDITOR_CONTEXT):
            return prompts.notice(written.text)
        typed = Content.of("user", prompts.typed_parts(written.parts, _INJECTED_TAGS) or written.parts)
        typed.title = typed.text.partition(_REFERENCED_FILES)[0]
        return typed


class _State(Struct, omit_defaults=True):
    after_context: set[str] = set()  # the ids of the prompts that followed a hook's context
    # A store can hold a subagent's rows among those of the parent whose id it has. Within them, its `echo_key`.
    echoes: int | None = None


class GeminiParser(TranscriptParser):
    state_type = _State
    state: _State
    is_record = staticmethod(files.is_record)
    identify = staticmethod(files.identify)
    identify_by_path = staticmethod(files.identify_by_path)

    def __init__(self, role: FileRole, saved_state: bytes | None) -> None:
        super().__init__(role, saved_state)
        self._started = ""

    @staticmethod
    def content(record: Record, view: int = 0) -> Content | None:
        return next((each.understood() for each in views(record)[view : view + 1]), None)

    @staticmethod
    def context_message_ids(records: Iterable[Record]) -> list[str]:
        return list(_messages_left(_without_subagents(list(records))))

    @staticmethod
    def export(journal: Sequence[Record]) -> bytes:
        records = _without_subagents(journal)
        header = next(filter(is_header, reversed(records)), {})
        return msgspec.json.format(codec.encode(header | {"messages": list(_messages_left(records).values())}))

    def parse(self, record: Record) -> ParsedRecord:
        about = record if is_header(record) else as_dict(record.get("$set"))
        if self.role.parent_id is None:  # a subagent's is its result
            self.facts.offer_title(values.title(about.get("summary")), values.GENERATED)
        if is_header(record):
            self._note_header(record)
        first, *more = [self._line(number, view) for number, view in enumerate(views(record))] or [ParsedRecord()]
        first.at = first.at or times.from_record(record.get("timestamp"))
        if not (is_header(record) or record.get("type") in _KNOWN_TYPES or record.keys() & _KNOWN_CHANGES):
            first.unknown_type = as_string(record.get("type")) or next(iter(record), "")
        billed = [
            ParsedRecord(reply=self._reply(message))
            for message in _messages(record)
            if isinstance(message.get("tokens"), dict)
        ]
        if billed and first.content and first.content.role == "assistant" and "tokens" in record:
            first.reply = billed.pop().reply
        first.more = more + billed
        for line in (first, *first.more) if self.state.echoes else ():
            line.echoes = self.state.echoes
            if line.reply:
                line.reply.echo = True
        return first

    def _note_header(self, header: Record) -> None:
        key = digest(f"gemini {header['sessionId']} {header.get('startTime')}")
        if header.get("kind") == "subagent" and self.role.session.id == header["sessionId"] and not self.role.parent_id:
            self.state.echoes = key
            if self.role.place and self._started:  # the subagent's file has given the session its name
                self.facts.place = _MINUTE.sub(self._started[:16].replace(":", "-"), self.role.place, count=1)
            return
        self.state.echoes, self._started = None, as_string(header.get("startTime"))
        self.facts.echo_key = key if header.get("kind") == "subagent" else None
        self.facts.started_at = times.from_record(header.get("startTime"))
        self.facts.cwd = self.role.cwd or values.folder(next(iter(as_list(header.get("directories"))), None))

    def _line(self, number: int, view: View) -> ParsedRecord:
        content, at = view.content, times.from_record(view.message.get("timestamp"))
        kind = content.parts[0].kind
        # A result is in the message that made the call, and again in the next.
        fingerprint = digest(f"{self._unique(view.anchor)} {kind if kind in ('call', 'result') else content.text}")
        line = ParsedRecord(view.understood(), identifier(view.message.get("id")), None, at, fingerprint, view=number)
        if not view.anchor or (view.follows_context and number == 0):
            line.fingerprint = None  # stores know such a record by all of its bytes
        if view.follows_context:
            if view.anchor in self.state.after_context:  # it is only written again
                line.content = None
            self.state.after_context.add(view.anchor)
        return line

    def _unique(self, anchor: str) -> str:
        return anchor if len(anchor) >= 16 and not anchor.startswith(HANDED) else f"{self.role.session.id} {anchor}"

    def _reply(self, message: Record) -> Reply:
        given, cached, output, thoughts, tool = (
            tokens(message["tokens"].get(name)) for name in ("input", "cached", "output", "thoughts", "tool")
        )
        key, at = digest(self._unique(as_string(message.get("id")))), times.from_record(message.get("timestamp"))
        model = identifier(message.get("model")) or ""
        fresh = max(given - cached, 0) + tool
        return Reply(key, at, model, fresh, output + thoughts, cached, universal=True, unnamed=True)


def _without_subagents(records: Sequence[Record]) -> Sequence[Record]:
    """A store can hold a subagent's rows among those of the parent whose id it has. They are left out."""
    own, is_subagent = [], False
    for record in records:
        if is_header(record):
            is_subagent = record.get("kind") == "subagent"
        if not is_subagent:
            own.append(record)
    return own or records


def views(record: Record) -> list[View]:
    if "$rewindTo" in record:
        return [View(Content.of("system", [Part("notice", "Rewound to an earlier point")]), {}, "")]
    found = [view for message in _messages(record) for view in _views(message)]
    # Stores know an entry by its place in this list, which therefore has to start as it always did.
    return sorted(found, key=lambda view: view.follows_context)


def _messages_left(records: Iterable[Record]) -> dict[str, Record]:
    """By id and in order, after every rewind and removal."""
    left: dict[str, Record] = {}
    for record in records:
        patch = as_dict(record.get("$patch"))
        if "$rewindTo" in record:
            ids = list(left)
            left = {
                each: left[each] for each in ids[: ids.index(record["$rewindTo"]) if record["$rewindTo"] in ids else 0]
            }
        elif "messages" in as_dict(record.get("$set")):
            left = {}
        left |= {as_string(message.get("id")): message for message in _messages(record)}
        for removed in map(as_string, as_list(patch.get("removeIds"))):
            left.pop(removed, None)
        for moved in (each for each in map(as_string, as_list(patch.get("orderIds"))) if each in left):
            left[moved] = left.pop(moved)
    return left


def _messages(record: Record) -> list[Record]:
    if "id" in record and "type" in record:
        return [record]
    return list(map(as_dict, as_list((as_dict(record.get("$set")) or record).get("messages"))))


def _views(message: Record) -> Iterator[View]:
    kind, own_id = message.get("type"), as_string(message.get("id"))
    given = message.get("content")
    blocks = [
        {"text": each} if isinstance(each, str) else as_dict(each)
        for each in (given if isinstance(given, list) else [given])
    ]
    parts = [part for part in map(_part, blocks) if part]
    text = "\n".join(part.text for part in parts).lstrip()
    if kind == "gemini":
        if not any(part.kind == "thinking" for part in parts):
            parts[:0] = [Part("thinking", _thought(as_dict(each))) for each in as_list(message.get("thoughts"))]
        if parts and text != _AFTER_A_SUMMARY:
            yield View(Content.of("assistant", parts), message, own_id)
    elif kind == "user" and text.startswith(_SUMMARIES):
        yield View(Content.of("system", parts, "compaction"), message, own_id)
    elif kind == "user" and parts and not text.startswith(_INJECTED):
        is_output = any("functionResponse" in block for block in blocks)
        yield View(Content.of("tool" if is_output else "user", parts), message, own_id)
    elif kind == "user" and _has_words(parts):
        yield View(Content.of("user", parts), message, own_id, follows_context=True)
    elif kind in _NOTICES and text:
        yield View(Content.of("system", [Part("notice", text)]), message, own_id)
    made = [as_dict(block["functionCall"]) for block in blocks if "functionCall" in block]
    for number, each in enumerate([*made, *map(as_dict, as_list(message.get("toolCalls")))]):
        call_id = as_string(each.get("id")) or f"{own_id} {number}"
        yield View(Content.of("assistant", [call(each.get("name"), call_id, each.get("args"))]), message, call_id)
    for number, each in enumerate(map(as_dict, as_list(message.get("toolCalls"))), len(made)):
        if each.get("result") is not None:
            yield _result(
                message, as_string(each.get("id")) or f"{own_id} {number}", each["result"], each.get("status")
            )
    for number, block in enumerate(blocks):
        if "functionResponse" in block:
            yield _result(
                message, as_string(as_dict(block["functionResponse"]).get("id")) or f"{own_id} {number}", [block], None
            )


def _has_words(parts: list[Part]) -> bool:
    typed = prompts.typed_parts(parts, _INJECTED_TAGS)
    return bool(typed) and not typed[0].text.lstrip().startswith(_INJECTED)


def _part(block: Record) -> Part | None:
    if text := as_string(block.get("text")):
        return Part("thinking" if block.get("thought") else "text", text)
    inline = as_dict(block.get("inlineData"))
    return (
        image(inline["mimeType"], inline.get("data"))
        if as_string(inline.get("mimeType")).startswith("image/")
        else None
    )


def _thought(thought: Record) -> str:
    subject, description = as_string(thought.get("subject")), as_string(thought.get("description"))
    return f"**{subject}** {description}" if subject else description


def _result(message: Record, call_id: str, given: Any, status: object) -> View:
    blocks = [
        {"text": each} if isinstance(each, str) else as_dict(each)
        for each in (given if isinstance(given, list) else [given])
    ]
    answers = [
        as_dict(as_dict(block["functionResponse"]).get("response")) for block in blocks if "functionResponse" in block
    ]
    others = [part for part in map(_part, blocks) if part]
    text = "\n".join([*map(flatten, answers), *(part.text for part in others if part.text)])
    failed = status in ("error", "cancelled") or any("error" in answer for answer in answers)
    parts = [Part("result", text, call_id=call_id, failed=failed), *(part for part in others if part.kind == "image")]
    return View(Content.of("tool", parts), message, call_id)
