"""The parser of Hermes's rows. Hermes stores only running totals of tokens, so each sync bills their increase."""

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
_JSON_PREFIX = "\0json:"
_SUMMARIES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]")
_PRIOR_CONTEXT = "[PRIOR CONTEXT"
_FOLDED_SUMMARY = "[END OF PRIOR CONTEXT — COMPACTION SUMMARY BELOW]"
_END_OF_SUMMARY = "--- END OF CONTEXT SUMMARY"
_SKILL = re.compile(r'\[(?:IMPORTANT|SYSTEM): The user has invoked the "([^"]+)"')
_SKILL_INSTRUCTION = "instruction alongside the skill invocation: "
_REFUSAL = re.compile(r'BLOCKED: (?:User denied|\w+ denied by user\.(?: Reason given by the user: "(.*)"\. )?)', re.S)
_RESETS = ("session_reset", "new_session", "session_switch", "idle", "daily", "suspended", "resume_pending_expired")
_KNOWN_ROLES = ("user", "assistant", "tool", "system", "session_meta")
_MAX_CALLS = 10_000  # the most calls that one increase is spread over
_WRITE_DELAY_MS = 3_600_000  # the longest time between a call and the row of its message


class _State(Struct, omit_defaults=True):
    billed: dict[str, list[int]] = {}  # the totals seen last: the session's under "", and each model's
    calls: dict[str, int] = {}  # how many calls have been billed, by task
    at: int | None = None
    unbilled: list[tuple[int, int | None]] = []  # the time and gist of each reply since the totals last grew


class HermesParser(TranscriptParser):
    state_type = _State
    state: _State

    @staticmethod
    def content(record: Record, view: int = 0) -> Content | None:
        return _interpret(_raw_content(record))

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
            self._note_session(session, record)
            return ParsedRecord(
                more=[ParsedRecord(reply=reply) for reply in self._replies(session, as_list(record.get("usage")))]
            )
        message = as_dict(record.get("message"))
        if not message:
            return ParsedRecord()
        # A compaction writes the messages that it keeps again, with new ids and their old times.
        timestamp = str(message.get("timestamp"))
        raw = _raw_content(record)
        parsed = ParsedRecord(_interpret(raw), identifier(timestamp), None, times.from_record(message.get("timestamp")))
        if raw:
            calls = [part.call_id for part in raw.parts]
            parsed.fingerprint = digest(f"{timestamp} {raw.role} {raw.text} {calls}")
        elif as_string(message.get("role")) not in _KNOWN_ROLES:
            parsed.unknown_type = as_string(message.get("role"))
        state = self.state
        if parsed.at and parsed.at >= (state.at or 0):
            state.at = parsed.at
            if parsed.content and parsed.content.role == "assistant":
                state.unbilled.append((parsed.at, reply_gist(parsed.content.parts)))
                del state.unbilled[:-_MAX_CALLS]
        return parsed

    def _note_session(self, session: Record, record: Record) -> None:
        facts, parent_end = self.facts, record.get("parentEnd")
        facts.cwd = values.folder(session.get("cwd"))
        self.note_branch(session.get("git_branch"))
        facts.started_at = times.from_record(session.get("started_at"))
        facts.offer_title(values.title(session.get("title")), values.GENERATED)
        if parent_id := identifier(session.get("parent_session_id")):
            settings = as_dict(codec.decode_if_json(session.get("model_config")))
            facts.parent_id, facts.parent_kind, facts.has_no_parent = parent_id, "subagent", False
            if settings.get("_branched_from") or parent_end == "branched":
                facts.parent_kind = "fork"
            elif parent_end == "compression" and not settings.get("_delegate_from"):
                facts.parent_kind = "continuation"
            elif _follows_a_reset(session, settings, record):
                facts.parent_id, facts.parent_kind, facts.has_no_parent = None, None, True

    def _replies(self, session: Record, usage: list[Any]) -> Iterator[Reply]:
        """Yield replies for the increase in the totals.

        The totals by model are used if they add up to the session's. Tasks such as titles appear only in the totals by
        model.
        """
        session_growth = self._growth("", session)
        growths = [(row, self._growth(_row_name(row), row)) for row in map(as_dict, usage)]
        main = [(row, counts) for row, counts in growths if not row.get("task")]
        if [sum(counts[index] for _, counts in main) for index in range(1, len(_COUNTS))] != session_growth[1:]:
            growths = [(session, session_growth), *((row, counts) for row, counts in growths if row.get("task"))]
        messages = self.state.unbilled
        for row, (calls, *counts) in growths:
            if any(counts):
                yield from self._spread(row, calls, counts, [] if row.get("task") else messages)
        if any(session_growth[1:]):
            self.state.unbilled = []

    def _spread(
        self, row: Record, calls: int, counts: list[int], messages: list[tuple[int, int | None]]
    ) -> Iterator[Reply]:
        """Divide the increase in a total among its calls, and date each call by the message that it wrote."""
        task, last_seen = as_string(row.get("task")), times.from_record(row.get("last_seen"))
        if first_seen := times.from_record(row.get("first_seen")):
            span = range(first_seen - _WRITE_DELAY_MS, (last_seen or first_seen) + _WRITE_DELAY_MS)
            messages = [message for message in messages if message[0] in span] or messages
        calls = min(calls or len(messages) or 1, _MAX_CALLS)
        messages = messages[-calls:]
        model, provider = (identifier(row.get(name)) or "" for name in ("model", "billing_provider"))
        before = self.state.calls.get(task, 0)
        self.state.calls[task] = before + calls
        for number in range(calls):  # spread evenly, or the sum would be priced as one very long request
            key = digest(f"hermes {self.role.session.id} {task} {before + number}")
            uncached, output, cache_read, cache_write = ((total + number) // calls for total in counts)
            reply = Reply(
                key,
                last_seen or self.state.at or self.facts.started_at,
                model,
                uncached,
                output,
                cache_read,
                cache_write,
            )
            reply.provider = provider
            reply.compacts = task == "compression"
            reply.universal = reply.unnamed = True
            reply.variant = server_variant(as_string(row.get("billing_base_url")))
            if messages:
                reply.at, reply.gist = messages[number * len(messages) // calls]
            elif calls > 1:
                reply.share_of = digest(f"hermes {self.role.session.id} {task} {before}")
            yield reply

    def _growth(self, name: str, row: Record) -> list[int]:
        """Return how much each count in a row has increased since it was last seen."""
        now = [tokens(row.get(column)) for column in _COUNTS]
        before = self.state.billed.get(name, [0] * len(_COUNTS))
        self.state.billed[name] = list(map(max, now, before))
        return [max(new - old, 0) for new, old in zip(now, before, strict=True)]


def _follows_a_reset(session: Record, settings: Record, record: Record) -> bool:
    """Tell whether a reset started this session. Hermes then names a parent, though the two share nothing."""
    if settings.get("_delegate_from") or session.get("source") in ("subagent", "tool"):
        return False
    if settings.get("_reset_from") or session.get("session_key"):  # only a person's chat has a key
        return True
    parent_ended_at = times.from_record(record.get("parentEndedAt"))
    if parent_ended_at is None:
        return record.get("parentEnd") in _RESETS
    return record.get("parentEnd") in _RESETS and (times.from_record(session.get("started_at")) or 0) >= parent_ended_at


def _interpret(raw: Content | None) -> Content | None:
    if raw is None:
        return None
    text = raw.text
    if raw.role == "tool":
        refused = _REFUSAL.match(as_string(as_dict(codec.decode_if_json(text)).get("error")) or text)
        return prompts.refusal(raw.parts[0].call_id, refused[1] or "") if refused else raw
    if _FOLDED_SUMMARY in text and _PRIOR_CONTEXT in text:
        # The text before the summary is a message that the session already has.
        text = text.partition(_FOLDED_SUMMARY)[2]
    elif raw.kind != "compaction":
        skill = _SKILL.match(text) if raw.role == "user" else None
        return prompts.command("/" + skill[1].lstrip("/"), _skill_arguments(text)) if skill else raw
    return Content.of("system", [Part("text", text.partition(_END_OF_SUMMARY)[0].strip())], "compaction")


def _skill_arguments(text: str) -> str:
    if _SKILL_INSTRUCTION in text:
        return text.rpartition(_SKILL_INSTRUCTION)[2].partition("\n\n[Runtime note:")[0]
    return text.partition("\nUser instruction: ")[2].partition("\n\n[Loaded as part of the ")[0]


def _raw_content(record: Record) -> Content | None:
    """Return a row's literal content. Its fingerprint is made from this, so the result must never change."""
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
        outcome = as_dict(codec.decode_if_json(parts[0].text))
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
        text = as_string(message.get("content"))
        if text.startswith(_JSON_PREFIX):
            decoded["content"] = codec.decode(text.removeprefix(_JSON_PREFIX))
    return decoded


def _row_name(row: Record) -> str:
    return ascii([row.get(name) for name in ("model", "billing_provider", "billing_base_url", "billing_mode", "task")])
