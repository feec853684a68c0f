"""Reading Qwen Code's records: Claude Code's ids and links around Gemini's messages."""

import msgspec
from msgspec import Struct

from moorage import times
from moorage.agents import messages, prompts, usage, values
from moorage.agents.base import FileRole, Line, Reader, Record
from moorage.agents.values import digest, identifier, listed, string, table
from moorage.model import Content, Part, Reply

_KNOWN_TYPES = ("user", "assistant", "tool_result", "system")
_INJECTED = ("system-reminder", "hook_context", "session_context")


class _State(Struct, omit_defaults=True):
    model: str = ""


class QwenReader(Reader):
    state: _State

    def __init__(self, role: FileRole, saved: bytes | None) -> None:
        super().__init__(role, saved)
        self.state = msgspec.json.decode(saved, type=_State) if saved else _State()

    def read(self, record: Record) -> Line:
        uuid, at = identifier(record.get("uuid")), times.from_record(record.get("timestamp"))
        line = Line(content(record), uuid, identifier(record.get("parentUuid")), at)
        if uuid:
            line.fingerprint = digest(uuid if len(uuid) >= 16 else f"{uuid} {at or self.role.session.id}")
        if (kind := string(record.get("type"))) not in _KNOWN_TYPES:
            line.unknown_type = kind
        self.facts.cwd = self.facts.cwd or values.folder(record.get("cwd"))
        if record.get("subtype") == "custom_title":
            self.facts.offer_title(values.title(table(record.get("systemPayload")).get("customTitle")), values.CHOSEN)
        if origin := identifier(table(record.get("forkedFrom")).get("sessionId")):
            self.facts.parent_id, self.facts.parent_kind = origin, "fork"
        self.state.model = identifier(record.get("model")) or self.state.model
        line.reply = self._reply(record, line)
        return line

    def _reply(self, record: Record, line: Line) -> Reply | None:
        reply = usage.billed(table(record.get("usageMetadata"))) if record.get("type") == "assistant" else None
        if reply:
            reply.key, reply.at, reply.model = (
                line.fingerprint or values.record_digest(record),
                line.at,
                self.state.model,
            )
            reply.universal = reply.unnamed = True
        return reply


def is_qwen_record(record: Record) -> bool:
    return "parentUuid" in record and ("parts" in table(record.get("message")) or "systemPayload" in record)


def content(record: Record) -> Content | None:
    kind, details = record.get("type"), table(record.get("systemPayload"))
    if record.get("subtype") == "chat_compression":
        summary = [part for each in listed(details.get("compressedHistory"))[:1] for part in messages.parts(each)]
        return Content.of("system", summary, "compaction")
    parts = messages.parts(table(record.get("message")))
    if not parts or kind == "system":
        return None
    if kind == "tool_result":
        return _result(parts, table(record.get("toolCallResult")))
    if kind == "assistant":
        return Content.of("assistant", parts)
    if typed := string(details.get("displayText")):
        parts = [Part("text", typed), *(part for part in parts if part.kind == "image")]
    said = Content.of("user", prompts.typed_parts(parts, _INJECTED) or parts)
    if record.get("provenance") not in (None, "real_user"):
        return prompts.notice(said.text)
    said.mid_turn = record.get("subtype") == "mid_turn_user_message"
    return said


def _result(parts: list[Part], outcome: Record) -> Content:
    if outcome.get("status") == "cancelled":
        return prompts.refusal(parts[0].call_id)
    parts[0].failed = outcome.get("status") == "error"
    return Content.of("tool", parts)
