"""Reading Hermes's rows. It keeps only running totals of tokens, so each reading bills what they have grown by."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from moorage import codec, times
from moorage.agents import messages, values
from moorage.agents.base import FileRole, Line, Reader, Record
from moorage.agents.values import digest, identifier, listed, string, table, tokens
from moorage.model import Content, Part, Reply

_COUNTS = ("api_call_count", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_AS_JSON = "\0json:"
_SUMMARIES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]")
_MOST_CALLS = 10_000  # that one reading is spread over


class _State(Struct, omit_defaults=True):
    billed: dict[str, list[int]] = {}  # the totals at the last reading: the session's under "", and each model's
    calls: dict[str, int] = {}  # by task
    at: int | None = None


class HermesReader(Reader):
    state: _State

    def __init__(self, role: FileRole, saved: bytes | None) -> None:
        super().__init__(role, saved)
        self.state = msgspec.json.decode(saved, type=_State) if saved else _State()

    def read(self, record: Record) -> Line:
        if session := table(record.get("session")):
            self._note(session, record.get("parentEnd"))
            return Line(more=[Line(reply=reply) for reply in self._replies(session, listed(record.get("usage")))])
        if not (message := table(record.get("message"))):
            return Line()
        # A compaction writes the messages that it keeps again, with new ids and their old times.
        moment, said = str(message.get("timestamp")), content(record)
        at = self.state.at = times.from_record(message.get("timestamp"))
        calls = [part.call_id for part in said.parts] if said else []
        return Line(
            said, identifier(moment), None, at, digest(f"{moment} {said.role} {said.text} {calls}") if said else None
        )

    def _note(self, session: Record, parent_end: object) -> None:
        facts = self.facts
        facts.cwd, facts.started_at = values.folder(session.get("cwd")), times.from_record(session.get("started_at"))
        facts.offer_title(values.title(session.get("title")), values.GENERATED)
        if parent_id := identifier(session.get("parent_session_id")):
            settings = table(codec.unwrapped(session.get("model_config")))
            facts.parent_id, facts.parent_kind = parent_id, "subagent"
            if settings.get("_branched_from") or parent_end == "branched":
                facts.parent_kind = "fork"
            elif parent_end == "compression" and not settings.get("_delegate_from"):
                facts.parent_kind = "continuation"

    def _replies(self, session: Record, usage: list[Any]) -> Iterator[Reply]:
        """The totals by model count where they add up to the session's. Tasks such as titles are in those alone."""
        whole = self._growth("", session)
        grown = [(row, self._growth(_row_name(row), row)) for row in map(table, usage)]
        main = [(row, counts) for row, counts in grown if not row.get("task")]
        if [sum(counts[at] for _, counts in main) for at in range(1, len(_COUNTS))] != whole[1:]:
            grown = [(session, whole), *(each for each in grown if each[0].get("task"))]
        for row, (calls, *counts) in grown:
            task, calls = string(row.get("task")), min(max(calls, 1), _MOST_CALLS) if any(counts) else 0
            at = times.from_record(row.get("last_seen")) or self.state.at or self.facts.started_at
            model, provider = (identifier(row.get(name)) or "" for name in ("model", "billing_provider"))
            before = self.state.calls.get(task, 0)
            self.state.calls[task] = before + calls
            for number in range(calls):  # evenly, or the sum would be priced as one very long request
                fresh, output, read, written = ((total + number) // calls for total in counts)
                key = digest(f"hermes {self.role.session.id} {task} {before + number}")
                yield Reply(
                    key,
                    at,
                    model,
                    fresh,
                    output,
                    read,
                    written,
                    provider=provider,
                    universal=True,
                    compacts=task == "compression",
                )

    def _growth(self, name: str, row: Record) -> list[int]:
        now, before = [tokens(row.get(each)) for each in _COUNTS], self.state.billed.get(name, [0] * len(_COUNTS))
        self.state.billed[name] = list(map(max, now, before))
        return [max(new - old, 0) for new, old in zip(now, before, strict=True)]


def content(record: Record) -> Content | None:
    message = _decoded(table(record.get("message")))
    if message.get("role") not in ("user", "assistant", "tool"):
        return None
    thought = string(message.get("reasoning") or message.get("reasoning_content"))
    parts = messages.parts({**message, "id": None, "reasoning_content": thought})
    if not parts:
        return None
    if parts[0].text.startswith(_SUMMARIES):
        return Content.of("system", [Part("text", parts[0].text)], "compaction")
    if parts[0].kind == "result":
        outcome = table(codec.unwrapped(parts[0].text))
        parts[0].failed = bool(outcome.get("error") or outcome.get("exit_code"))
    return Content.of(message["role"], parts)


def active_messages(records: Iterable[Record]) -> list[Record]:
    latest: dict[str, Record] = {}
    for record in records:
        if message := table(record.get("message")):
            latest[str(message.get("id"))] = message
        elif "gone" in record:
            latest.pop(str(record["gone"]), None)
    return [message for message in latest.values() if message.get("active", 1)]


def export_of(records: Sequence[Record]) -> Record:
    """As Hermes exports a session."""
    session = next((table(record["session"]) for record in reversed(records) if "session" in record), {})
    prompt = next((record["systemPrompt"] for record in reversed(records) if "systemPrompt" in record), None)
    return session | {"system_prompt": prompt, "messages": list(map(_decoded, active_messages(records)))}


def _decoded(message: Record) -> Record:
    decoded = dict(message)
    with suppress(ValueError):
        if calls := string(message.get("tool_calls")):
            decoded["tool_calls"] = codec.decode(calls)
        if (text := string(message.get("content"))).startswith(_AS_JSON):
            decoded["content"] = codec.decode(text.removeprefix(_AS_JSON))
    return decoded


def _row_name(row: Record) -> str:
    return ascii([row.get(name) for name in ("model", "billing_provider", "billing_base_url", "billing_mode", "task")])
