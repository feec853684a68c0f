"""Reading OpenCode's rows. A fork renews every id and keeps every time, so a copy is known by its times."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from moorage import times
from moorage.agents import values
from moorage.agents.base import FileRole, Line, Reader, Record
from moorage.agents.values import call, digest, identifier, image_in_url, string, table, tokens
from moorage.model import Content, Part, Reply

_UNTITLED = ("New session - ", "Child session - ")


class OpenCodeReader(Reader):
    def __init__(self, role: FileRole, saved: bytes | None) -> None:
        super().__init__(role, saved)
        self.state = Struct()

    def read(self, record: Record) -> Line:
        if info := table(record.get("session")):
            self._note(info)
        part, message = table(record.get("part")), table(record.get("message"))
        created = record.get("created") or table(message.get("time")).get("created")
        at, own_id = times.from_record(created), identifier(part.get("messageID") or message.get("id"))
        lines = []
        for number, content in enumerate(views(record)):
            first, moment = content.parts[0] if content.parts else Part("notice"), created or self.role.session.id
            about = f"{first.kind} {first.call_id or content.text} {first.data[-64:]}"
            ended = table(table(part.get("state")).get("time")).get("end") if first.kind == "result" else None
            lines.append(
                Line(content, own_id, None, times.from_record(ended) or at, digest(f"{moment} {about}"), view=number)
            )
        line, *more = lines or [Line(at=at)]
        line.more = more
        # A message has the tokens of its last step alone.
        if usage := table((part or message).get("tokens")):
            line.reply = _reply(usage, created or own_id, at, message or record)
        return line

    def _note(self, info: Record) -> None:
        facts = self.facts
        facts.cwd, facts.started_at = (
            values.folder(info.get("directory")),
            times.from_record(table(info.get("time")).get("created")),
        )
        if not string(info.get("title")).startswith(_UNTITLED):
            facts.offer_title(values.title(info.get("title")), values.GENERATED)
        if parent_id := identifier(info.get("parentID")):
            facts.parent_id, facts.parent_kind = parent_id, "subagent"


def views(record: Record) -> list[Content]:
    if failure := table(table(record.get("message")).get("error")):
        text = string(table(failure.get("data")).get("message")) or string(failure.get("name"))
        return [Content.of("system", [Part("notice", f"Error: {text}")])]
    part = table(record.get("part"))
    kind, text, state = part.get("type"), string(part.get("text")), table(part.get("state"))
    if kind == "tool":
        made = [Content.of("assistant", [call(part.get("tool"), part.get("callID"), state.get("input"))])]
        if state.get("status") not in ("completed", "error"):
            return made
        failed = state["status"] == "error" or bool(table(state.get("metadata")).get("exit"))
        output = string(state.get("output") or state.get("error"))
        return [*made, Content.of("tool", [Part("result", output, call_id=string(part.get("callID")), failed=failed)])]
    if kind == "file" and (picture := image_in_url(part.get("url"))) and picture.name.startswith("image/"):
        return [Content.of("tool", [picture])]  # of a prompt, whose text is another part
    if kind not in ("text", "reasoning") or not text or part.get("synthetic") or part.get("ignored"):
        return []
    if record.get("isSummary") and kind == "text":
        return [Content.of("system", [Part("text", text)], "compaction")]
    return [
        Content.of(
            "user" if record.get("role") == "user" else "assistant",
            [Part("text" if kind == "text" else "thinking", text)],
        )
    ]


def export_of(records: Sequence[Record]) -> Record:
    """The latest of each row, as `opencode export` would write it."""
    infos = [table(record["session"]) for record in records if "session" in record]
    messages: dict[str, Record] = {}
    parts: dict[str, dict[str, Record]] = defaultdict(dict)
    for record in records:
        if message := table(record.get("message")):
            messages[string(message.get("id"))] = message
        elif part := table(record.get("part")):
            parts[string(part.get("messageID"))][string(part.get("id"))] = part
        elif "gone" in record:
            for rows in (messages, *parts.values()):
                rows.pop(string(record["gone"]), None)
    return {
        "info": max(
            reversed(infos), key=lambda info: times.from_record(table(info.get("time")).get("updated")) or 0, default={}
        ),
        "messages": [
            {"info": messages[each], "parts": [parts[each][at] for at in sorted(parts[each])]} for each in messages
        ],
    }


def _reply(usage: Record, moment: object, at: int | None, about: Record) -> Reply | None:
    cache = table(usage.get("cache"))
    fresh, output, reasoning = (tokens(usage.get(name)) for name in ("input", "output", "reasoning"))
    read, written = tokens(cache.get("read")), tokens(cache.get("write"))
    # Older versions left the reasoning in the output too, unless the provider did not.
    is_within = reasoning <= output and "google" not in string(about.get("providerID"))
    if "total" in usage:
        is_within = tokens(usage["total"]) == fresh + output + read + written
    counts = fresh, output + reasoning * (not is_within), read, written
    if not any(counts):
        return None
    model, provider = (identifier(about.get(name)) or "" for name in ("modelID", "providerID"))
    key, compacts = digest(f"opencode {moment} {counts}"), True in (about.get("summary"), about.get("isSummary"))
    return Reply(key, at, model, *counts, provider=provider, universal=True, compacts=compacts)
