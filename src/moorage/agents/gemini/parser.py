"""The parser of Gemini CLI's change log.

A message is written again as its tool calls progress, and only what is new becomes an entry.
"""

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
from moorage.formats.tools import HANDOFF_CALL_PREFIX
from moorage.formats.values import Record, as_dict, as_list, as_string, call, digest, flatten, identifier, image, tokens

_INJECTED = ("<session_context>", "<hook_context>")
_INJECTED_TAGS = ("session_context", "hook_context")
_SUMMARIES = ("<state_snapshot", "<summary>")
_SUMMARY_ACKNOWLEDGEMENT = "Got it. Thanks for the additional context!"
_NOTICES = ("info", "error", "warning")


_KNOWN_TYPES = ("user", "gemini", *_NOTICES)
_KNOWN_CHANGES = ("$set", "$patch", "$rewindTo")
_REFUSALS = ("User denied execution", "User did not allow tool call", "User cancelled operation")
_MINUTE = re.compile(r"(?<=/session-)\d{4}-\d\d-\d\dT\d\d-\d\d")
_REFERENCED_FILES = "--- Content from referenced files ---"


class View(Struct):
    """One of the entries in a record: a message's text, a tool call, or a tool result."""

    content: Content  # the raw content. Fingerprints are made from this, so it must never change
    message: Record
    anchor: str  # the id of the message, or of the call
    follows_context: bool = False  # true for a prompt that comes after a hook's context

    def interpret(self) -> Content:
        """Return the content to show, without the text that the agent added."""
        raw = self.content
        if raw.role == "tool" and raw.parts[0].failed and any(map(raw.text[:200].count, _REFUSALS)):
            return prompts.refusal(raw.parts[0].call_id)
        if raw.role != "user":
            return raw
        if raw.text.startswith(prompts.EDITOR_CONTEXT):
            return prompts.notice(raw.text)
        typed = Content.of("user", prompts.typed_parts(raw.parts, _INJECTED_TAGS) or raw.parts)
        typed.title = typed.text.partition(_REFERENCED_FILES)[0]
        return typed


class _State(Struct, omit_defaults=True):
    after_context: set[str] = set()  # the ids of the prompts that followed a hook's context
    # A subagent that has its parent's id can be stored among the parent's records. While parsing such records, this is
    # the subagent's `echo_key`.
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
        return next((selected.interpret() for selected in views(record)[view : view + 1]), None)

    @staticmethod
    def context_message_ids(records: Iterable[Record]) -> list[str]:
        return list(_remaining_messages(_without_subagents(list(records))))

    @staticmethod
    def export(journal: Sequence[Record]) -> bytes:
        records = _without_subagents(journal)
        header = next(filter(is_header, reversed(records)), {})
        return msgspec.json.format(codec.encode(header | {"messages": list(_remaining_messages(records).values())}))

    def parse(self, record: Record) -> ParsedRecord:
        metadata = record if is_header(record) else as_dict(record.get("$set"))
        if self.role.parent_id is None:  # a subagent's summary is its result, not a title
            self.facts.offer_title(values.title(metadata.get("summary")), values.GENERATED)
        if is_header(record):
            self._note_header(record)
        first, *more = [self._parse_view(number, view) for number, view in enumerate(views(record))] or [ParsedRecord()]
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
        if self.state.echoes:
            for parsed in (first, *first.more):
                parsed.echoes = self.state.echoes
                if parsed.reply:
                    parsed.reply.echo = True
        return first

    def _note_header(self, header: Record) -> None:
        key = digest(f"gemini {header['sessionId']} {header.get('startTime')}")
        if header.get("kind") == "subagent" and self.role.session.id == header["sessionId"] and not self.role.parent_id:
            self.state.echoes = key
            if self.role.place and self._started:  # the subagent's file has given the session its name
                self.facts.place = _MINUTE.sub(self._started[:16].replace(":", "-"), self.role.place, count=1)
            return
        self.state.echoes = None
        self._started = as_string(header.get("startTime"))
        self.facts.echo_key = key if header.get("kind") == "subagent" else None
        self.facts.started_at = times.from_record(header.get("startTime"))
        self.facts.cwd = self.role.cwd or values.folder(next(iter(as_list(header.get("directories"))), None))

    def _parse_view(self, number: int, view: View) -> ParsedRecord:
        content, at = view.content, times.from_record(view.message.get("timestamp"))
        kind = content.parts[0].kind
        # A result is in the message that made the call, and again in the next.
        identity = kind if kind in ("call", "result") else content.text
        fingerprint = digest(f"{self._unique_anchor(view.anchor)} {identity}")
        parsed = ParsedRecord(view.interpret(), identifier(view.message.get("id")), None, at, fingerprint, view=number)
        if not view.anchor or (view.follows_context and number == 0):
            parsed.fingerprint = None  # existing stores fingerprint such a record by all of its bytes
        if view.follows_context:
            if view.anchor in self.state.after_context:  # this is a repeat of a prompt that was already seen
                parsed.content = None
            self.state.after_context.add(view.anchor)
        return parsed

    def _unique_anchor(self, anchor: str) -> str:
        return (
            anchor
            if len(anchor) >= 16 and not anchor.startswith(HANDOFF_CALL_PREFIX)
            else f"{self.role.session.id} {anchor}"
        )

    def _reply(self, message: Record) -> Reply:
        total_input, cached, output, thoughts, tool = (
            tokens(message["tokens"].get(name)) for name in ("input", "cached", "output", "thoughts", "tool")
        )
        key = digest(self._unique_anchor(as_string(message.get("id"))))
        at = times.from_record(message.get("timestamp"))
        model = identifier(message.get("model")) or ""
        uncached = max(total_input - cached, 0) + tool
        return Reply(key, at, model, uncached, output + thoughts, cached, universal=True, unnamed=True)


def _without_subagents(records: Sequence[Record]) -> Sequence[Record]:
    """Leave out the records of subagents that have their parent's id, and so are stored among its records."""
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
    all_views = [view for message in _messages(record) for view in _views(message)]
    # Stores refer to an entry by its index in this list, so newer kinds of view must come last.
    return sorted(all_views, key=lambda view: view.follows_context)


def _remaining_messages(records: Iterable[Record]) -> dict[str, Record]:
    """Return the messages that remain after every rewind and removal, by id and in order."""
    remaining: dict[str, Record] = {}
    for record in records:
        patch = as_dict(record.get("$patch"))
        if "$rewindTo" in record:
            ids = list(remaining)
            end = ids.index(record["$rewindTo"]) if record["$rewindTo"] in ids else 0
            remaining = {message_id: remaining[message_id] for message_id in ids[:end]}
        elif "messages" in as_dict(record.get("$set")):
            remaining = {}
        remaining |= {as_string(message.get("id")): message for message in _messages(record)}
        for removed in map(as_string, as_list(patch.get("removeIds"))):
            remaining.pop(removed, None)
        for moved in map(as_string, as_list(patch.get("orderIds"))):
            if moved in remaining:
                remaining[moved] = remaining.pop(moved)
    return remaining


def _messages(record: Record) -> list[Record]:
    if "id" in record and "type" in record:
        return [record]
    return list(map(as_dict, as_list((as_dict(record.get("$set")) or record).get("messages"))))


def _views(message: Record) -> Iterator[View]:
    kind, message_id = message.get("type"), as_string(message.get("id"))
    blocks = _blocks(message.get("content"))
    parts = [part for part in map(_part, blocks) if part]
    text = "\n".join(part.text for part in parts).lstrip()
    if kind == "gemini":
        if not any(part.kind == "thinking" for part in parts):
            parts[:0] = [Part("thinking", _thought(as_dict(thought))) for thought in as_list(message.get("thoughts"))]
        if parts and text != _SUMMARY_ACKNOWLEDGEMENT:
            yield View(Content.of("assistant", parts), message, message_id)
    elif kind == "user" and text.startswith(_SUMMARIES):
        yield View(Content.of("system", parts, "compaction"), message, message_id)
    elif kind == "user" and parts and not text.startswith(_INJECTED):
        is_output = any("functionResponse" in block for block in blocks)
        yield View(Content.of("tool" if is_output else "user", parts), message, message_id)
    elif kind == "user" and _has_user_text(parts):
        yield View(Content.of("user", parts), message, message_id, follows_context=True)
    elif kind in _NOTICES and text:
        yield View(Content.of("system", [Part("notice", text)]), message, message_id)
    inline_calls = [as_dict(block["functionCall"]) for block in blocks if "functionCall" in block]
    for number, tool_call in enumerate([*inline_calls, *map(as_dict, as_list(message.get("toolCalls")))]):
        call_id = as_string(tool_call.get("id")) or f"{message_id} {number}"
        part = call(tool_call.get("name"), call_id, tool_call.get("args"))
        yield View(Content.of("assistant", [part]), message, call_id)
    for number, tool_call in enumerate(map(as_dict, as_list(message.get("toolCalls"))), len(inline_calls)):
        if tool_call.get("result") is not None:
            call_id = as_string(tool_call.get("id")) or f"{message_id} {number}"
            yield _result(message, call_id, tool_call["result"], tool_call.get("status"))
    for number, block in enumerate(blocks):
        if "functionResponse" in block:
            call_id = as_string(as_dict(block["functionResponse"]).get("id")) or f"{message_id} {number}"
            yield _result(message, call_id, [block], None)


def _blocks(content: object) -> list[Record]:
    items = content if isinstance(content, list) else [content]
    return [{"text": item} if isinstance(item, str) else as_dict(item) for item in items]


def _has_user_text(parts: list[Part]) -> bool:
    typed = prompts.typed_parts(parts, _INJECTED_TAGS)
    return bool(typed) and not typed[0].text.lstrip().startswith(_INJECTED)


def _part(block: Record) -> Part | None:
    if text := as_string(block.get("text")):
        return Part("thinking" if block.get("thought") else "text", text)
    inline = as_dict(block.get("inlineData"))
    if as_string(inline.get("mimeType")).startswith("image/"):
        return image(inline["mimeType"], inline.get("data"))
    return None


def _thought(thought: Record) -> str:
    subject, description = as_string(thought.get("subject")), as_string(thought.get("description"))
    return f"**{subject}** {description}" if subject else description


def _result(message: Record, call_id: str, output: Any, status: object) -> View:
    blocks = _blocks(output)
    answers = [
        as_dict(as_dict(block["functionResponse"]).get("response")) for block in blocks if "functionResponse" in block
    ]
    others = [part for part in map(_part, blocks) if part]
    text = "\n".join([*map(flatten, answers), *(part.text for part in others if part.text)])
    failed = status in ("error", "cancelled") or any("error" in answer for answer in answers)
    parts = [Part("result", text, call_id=call_id, failed=failed), *(part for part in others if part.kind == "image")]
    return View(Content.of("tool", parts), message, call_id)
