"""Reading Hermes's rows. It keeps only running totals of tokens, so each reading bills what they have grown by."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from moorage.agents.base.parser import ParsedRecord, TranscriptParser
from moorage.core import codec, times
from moorage.core.model import Content, Part, Reply
from moorage.formats import messages, prompts, values
from moorage.formats.messages import reply_gist
from moorage.formats.usage import server_variant
from moorage.formats.values import Record, as_dict, as_list, as_string, digest, identifier, tokens

_COUNTS = ("api_call_count", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_AS_JSON = "\0json:"
_SUMMARIES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]")
_PRIOR_CONTEXT = "[PRIOR CONTEXT"
_FOLDED_SUMMARY = "[END OF PRIOR CONTEXT — COMPACTION SUMMARY BELOW]"
_END_OF_SUMMARY = "--- END OF CONTEXT SUMMARY"
_SKILL = re.compile(r'\[(?:IMPORTANT|SYSTEM): The user has invoked the "([^"]+)"')
_SKILL_INSTRUCTION = "instruction alongside the skill invocation: "
_REFUSAL = re.compile(r'BLOCKED: (?:User denied|\w+ denied by user\.(?: Reason given by the user: "(.*)"\. )?)', re.S)
_RESETS = ("session_reset", "new_session", "session_switch", "idle", "daily", "suspended", "resume_pending_expired")
_KNOWN_ROLES = ("user", "assistant", "tool", "system", "session_meta")
_MOST_CALLS = 10_000  # that one reading is spread over
_WRITTEN_WITHIN = 3_600_000  # ms between a call and the row of its message


class _State(Struct, omit_defaults=True):
    billed: dict[str, list[int]] = {}  # the totals at the last reading: the session's under "", and each model's
    calls: dict[str, int] = {}  # by task
    at: int | None = None
    unbilled: list[tuple[int, int | None]] = []  # the time and gist of each reply since the totals last grew


class HermesParser(TranscriptParser):
    state_type = _State
    state: _State

    @staticmethod
    def content(record: Record, view: int = 0) -> Content | None:
        return _understood(_as_written(record))

    @staticmethod
    def context_message_ids(records: Iterable[Record]) -> list[str]:
        return [str(message.get("timestamp")) for message in _active_messages(records)]

    @staticmethod
    def export(journal: Sequence[Record]) -> bytes:
        session = next((as_dict(record["session"]) for record in reversed(journal) if "session" in record), {})
        prompt = next((record["systemPrompt"] for record in reversed(journal) if "systemPrompt" in record), None)
        messages = list(map(_decoded, _active_messages(journal)))
        return codec.encode(session | {"system_prompt": prompt, "messages": messages}) + b"\n"

    def parse(self, record: Record) -> ParsedRecord:
        if session := as_dict(record.get("session")):
            self._note(session, record)
            return ParsedRecord(
                more=[ParsedRecord(reply=reply) for reply in self._replies(session, as_list(record.get("usage")))]
            )
        if not (message := as_dict(record.get("message"))):
            return ParsedRecord()
        # A compaction writes the messages that it keeps again, with new ids and their old times.
        moment, written = str(message.get("timestamp")), _as_written(record)
        line = ParsedRecord(_understood(written), identifier(moment), None, times.from_record(message.get("timestamp")))
        if written:
            calls = [part.call_id for part in written.parts]
            line.fingerprint = digest(f"{moment} {written.role} {written.text} {calls}")
        elif (role := as_string(message.get("role"))) not in _KNOWN_ROLES:
            line.unknown_type = role
        state = self.state
        if line.at and line.at >= (state.at or 0):
            state.at = line.at
            if line.content and line.content.role == "assistant":
                state.unbilled.append((line.at, reply_gist(line.content.parts)))
                del state.unbilled[:-_MOST_CALLS]
        return line

    def _note(self, session: Record, record: Record) -> None:
        facts, parent_end = self.facts, record.get("parentEnd")
        facts.cwd, facts.started_at = values.folder(session.get("cwd")), times.from_record(session.get("started_at"))
        facts.offer_title(values.title(session.get("title")), values.GENERATED)
        if parent_id := identifier(session.get("parent_session_id")):
            settings = as_dict(codec.unwrapped(session.get("model_config")))
            facts.parent_id, facts.parent_kind, facts.has_no_parent = parent_id, "subagent", False
            if settings.get("_branched_from") or parent_end == "branched":
                facts.parent_kind = "fork"
            elif parent_end == "compression" and not settings.get("_delegate_from"):
                facts.parent_kind = "continuation"
            elif _follows_a_reset(session, settings, record):
                facts.parent_id, facts.parent_kind, facts.has_no_parent = None, None, True

    def _replies(self, session: Record, usage: list[Any]) -> Iterator[Reply]:
        """The totals by model count where they add up to the session's. Tasks such as titles are in those alone."""
        whole = self._growth("", session)
        grown = [(row, self._growth(_row_name(row), row)) for row in map(as_dict, usage)]
        main = [(row, counts) for row, counts in grown if not row.get("task")]
        if [sum(counts[at] for _, counts in main) for at in range(1, len(_COUNTS))] != whole[1:]:
            grown = [(session, whole), *(each for each in grown if each[0].get("task"))]
        messages = self.state.unbilled
        for row, (calls, *counts) in grown:
            if any(counts):
                yield from self._spread(row, calls, counts, [] if row.get("task") else messages)
        if any(whole[1:]):
            self.state.unbilled = []

    def _spread(
        self, row: Record, calls: int, counts: list[int], messages: list[tuple[int, int | None]]
    ) -> Iterator[Reply]:
        """Share what a total grew by among its calls, and date each call by the message that it wrote."""
        task, last_seen = as_string(row.get("task")), times.from_record(row.get("last_seen"))
        if first_seen := times.from_record(row.get("first_seen")):
            span = range(first_seen - _WRITTEN_WITHIN, (last_seen or first_seen) + _WRITTEN_WITHIN)
            messages = [message for message in messages if message[0] in span] or messages
        calls = min(calls or len(messages) or 1, _MOST_CALLS)
        messages = messages[-calls:]
        model, provider = (identifier(row.get(name)) or "" for name in ("model", "billing_provider"))
        before = self.state.calls.get(task, 0)
        self.state.calls[task] = before + calls
        for number in range(calls):  # evenly, or the sum would be priced as one very long request
            key = digest(f"hermes {self.role.session.id} {task} {before + number}")
            fresh, output, read, written = ((total + number) // calls for total in counts)
            reply = Reply(key, last_seen or self.state.at or self.facts.started_at, model, fresh, output, read, written)
            reply.provider, reply.compacts = provider, task == "compression"
            reply.universal = reply.unnamed = True
            reply.variant = server_variant(as_string(row.get("billing_base_url")))
            if messages:
                reply.at, reply.gist = messages[number * len(messages) // calls]
            elif calls > 1:
                reply.share_of = digest(f"hermes {self.role.session.id} {task} {before}")
            yield reply

    def _growth(self, name: str, row: Record) -> list[int]:
        now, before = [tokens(row.get(each)) for each in _COUNTS], self.state.billed.get(name, [0] * len(_COUNTS))
        self.state.billed[name] = list(map(max, now, before))
        return [max(new - old, 0) for new, old in zip(now, before, strict=True)]


def _follows_a_reset(session: Record, settings: Record, record: Record) -> bool:
    """Hermes names the session before a reset as the parent, though the two share nothing."""
    if settings.get("_delegate_from") or session.get("source") in ("subagent", "tool"):
        return False
    if settings.get("_reset_from") or session.get("session_key"):  # only a person's chat has a key
        return True
    parent_ended_at = times.from_record(record.get("parentEndedAt"))
    if parent_ended_at is None:
        return record.get("parentEnd") in _RESETS
    return record.get("parentEnd") in _RESETS and (times.from_record(session.get("started_at")) or 0) >= parent_ended_at


def _understood(written: Content | None) -> Content | None:
    if written is None:
        return None
    text = written.text
    if written.role == "tool":
        refused = _REFUSAL.match(as_string(as_dict(codec.unwrapped(text)).get("error")) or text)
        return prompts.refusal(written.parts[0].call_id, refused[1] or "") if refused else written
    if _FOLDED_SUMMARY in text and _PRIOR_CONTEXT in text:
        # What stands before the summary is a message that the session has already.
        text = text.partition(_FOLDED_SUMMARY)[2]
    elif written.kind != "compaction":
        skill = _SKILL.match(text) if written.role == "user" else None
        return prompts.command("/" + skill[1].lstrip("/"), _typed_with_skill(text)) if skill else written
    return Content.of("system", [Part("text", text.partition(_END_OF_SUMMARY)[0].strip())], "compaction")


def _typed_with_skill(text: str) -> str:
    if _SKILL_INSTRUCTION in text:
        return text.rpartition(_SKILL_INSTRUCTION)[2].partition("\n\n[Runtime note:")[0]
    return text.partition("\nUser instruction: ")[2].partition("\n\n[Loaded as part of the ")[0]


def _as_written(record: Record) -> Content | None:
    """A row's fingerprint is made from this, so its results must never change."""
    message = _decoded(as_dict(record.get("message")))
    if message.get("role") not in ("user", "assistant", "tool"):
        return None
    thought = as_string(message.get("reasoning") or message.get("reasoning_content"))
    parts = messages.parts({**message, "id": None, "reasoning_content": thought})
    if not parts:
        return None
    if parts[0].text.startswith(_SUMMARIES):
        return Content.of("system", [Part("text", parts[0].text)], "compaction")
    if parts[0].kind == "result":
        outcome = as_dict(codec.unwrapped(parts[0].text))
        parts[0].failed = bool(outcome.get("error") or outcome.get("exit_code"))
    return Content.of(message["role"], parts)


def _active_messages(records: Iterable[Record]) -> list[Record]:
    latest: dict[str, Record] = {}
    for record in records:
        if message := as_dict(record.get("message")):
            latest[str(message.get("id"))] = message
        elif "gone" in record:
            latest.pop(str(record["gone"]), None)
    return [message for message in latest.values() if message.get("active", 1)]


def _decoded(message: Record) -> Record:
    decoded = dict(message)
    with suppress(ValueError):
        if calls := as_string(message.get("tool_calls")):
            decoded["tool_calls"] = codec.decode(calls)
        if (text := as_string(message.get("content"))).startswith(_AS_JSON):
            decoded["content"] = codec.decode(text.removeprefix(_AS_JSON))
    return decoded


def _row_name(row: Record) -> str:
    return ascii([row.get(name) for name in ("model", "billing_provider", "billing_base_url", "billing_mode", "task")])
