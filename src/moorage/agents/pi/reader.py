"""Reading pi's records, session versions 1 to 3."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from moorage import times
from moorage.agents import values
from moorage.agents.base import FileRole, Line, Reader, Record
from moorage.agents.values import call, digest, identifier, image, occurrence, string, table, tokens
from moorage.model import Content, Kind, Part, Reply

SESSION_FILE = re.compile(r"(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d)-(\d{3}Z)_(.+)\.jsonl")
_SUMMARIES: dict[str, Kind] = {"compaction": "compaction", "branch_summary": "branch_summary"}


class _State(Struct, omit_defaults=True):
    model: str = ""
    provider: str = ""
    at: int | None = None
    seen: dict[int, int] = {}  # at that very time


class PiReader(Reader):
    state: _State

    def __init__(self, role: FileRole, saved: bytes | None) -> None:
        super().__init__(role, saved)
        self.state = msgspec.json.decode(saved, type=_State) if saved else _State()

    def read(self, record: Record) -> Line:
        state, kind, message = self.state, record.get("type"), table(record.get("message"))
        at = times.from_record(record.get("timestamp")) or times.from_record(message.get("timestamp"))
        if at != state.at:
            state.at, state.seen = at, {}
        line = Line(content(record), identifier(record.get("id")), identifier(record.get("parentId")), at)
        # pi gives version 1 entries new ids when it migrates a file, so time stands in for the id.
        moment = f"{at or self.role.session.id} {message.get('timestamp')}"
        if line.content:
            line.fingerprint = occurrence(state.seen, digest(f"{moment} {line.content.role} {line.content.text}"))
        else:
            line.fingerprint = occurrence(state.seen, digest(f"{moment} {kind}"))
        if kind == "session":
            line.id = None
            self._note_header(record, at)
        elif kind == "session_info":
            self.facts.offer_title(values.title(record.get("name")), values.CHOSEN)
        source = message or record
        if kind in ("session", "model_change") or message.get("role") == "assistant":
            state.model = identifier(source.get("model") or source.get("modelId")) or state.model
            state.provider = identifier(source.get("provider")) or state.provider
        if isinstance(usage := source.get("usage"), dict):
            line.reply = self._reply(moment, source, usage)
        return line

    def _note_header(self, record: Record, at: int | None) -> None:
        self.facts.cwd, self.facts.started_at = values.folder(record.get("cwd")), at
        if parent := string(record.get("parentSession") or record.get("branchedFrom")):
            name = re.split(r"[/\\]", parent)[-1]
            named = SESSION_FILE.fullmatch(name)
            self.facts.parent_id = identifier(named[5] if named else name.removesuffix(".jsonl"))
            self.facts.parent_kind = "fork"

    def _reply(self, moment: str, source: Record, usage: Record) -> Reply:
        counts = [tokens(usage.get(name)) for name in ("input", "output", "cacheRead", "cacheWrite", "cacheWrite1h")]
        fresh, output, read, written, hour = counts
        named = identifier(source.get("responseId"))
        return Reply(
            digest(named) if named else occurrence(self.state.seen, digest(f"{moment} {counts}")),
            self.state.at,
            identifier(source.get("model")) or self.state.model,
            fresh,
            output,
            read,
            max(written, hour),
            hour,
            provider=identifier(source.get("provider")) or self.state.provider,
            universal=named is not None,
            compacts=source.get("type") == "compaction",
        )


def content(record: Record) -> Content | None:
    kind = string(record.get("type"))
    if kind in _SUMMARIES:
        return Content.of("system", _parts(record.get("summary")), _SUMMARIES[kind])
    message = record if kind == "custom_message" else table(record.get("message")) if kind == "message" else {}
    role, parts = message.get("role"), _parts(message.get("content"))
    if role == "toolResult":
        result = Part(
            "result",
            "\n".join(part.text for part in parts if part.text),
            string(message.get("toolName")),
            string(message.get("toolCallId")),
            failed=message.get("isError") is True,
        )
        return Content.of("tool", [result, *(part for part in parts if part.kind == "image")])
    if role == "bashExecution":
        command, output = string(message.get("command")), string(message.get("output"))
        return Content.of("system", [Part("notice", f"! {command}\n{output}".strip())])
    if role == "assistant" and (error := string(message.get("errorMessage"))):
        return Content.of("assistant" if parts else "system", [*parts, Part("notice", error)])
    if not parts:
        return None
    if role in ("user", "assistant"):
        return Content.of(role, parts)
    return Content.of("system", parts) if message.get("display") else None


def _parts(blocks: Any) -> list[Part]:
    if isinstance(blocks, str):
        return [Part("text", blocks)] if blocks else []
    parts = []
    for block in map(table, blocks if isinstance(blocks, list) else ()):
        kind = block.get("type")
        if kind in ("text", "thinking") and (text := string(block.get(kind))):
            parts.append(Part(kind, text))
        elif kind == "toolCall":
            parts.append(call(block.get("name"), block.get("id"), block.get("arguments")))
        elif kind == "image":
            parts.append(image(block.get("mimeType"), block.get("data")))
    return parts
