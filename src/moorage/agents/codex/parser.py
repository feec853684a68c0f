"""The parser of Codex's rollouts: the header, the records that a fork replays, and both forms of token usage."""

import re

import msgspec
from msgspec import Struct

from moorage.agents.base.parser import FileRole, ParsedRecord, TranscriptParser
from moorage.agents.codex import files, speakers
from moorage.agents.codex.content import header, item_of, raw_content
from moorage.agents.codex.files import base_of, rollout_id
from moorage.core import times
from moorage.core.model import Content, Reply
from moorage.formats import values
from moorage.formats.usage import is_unique_reply_id, tier_variant
from moorage.formats.values import Record, as_dict, as_string, digest, flatten, identifier, occurrence, tokens

_UUID7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7")
_FOLDER = re.compile(r"(?:<cwd>|Current working directory: )([^<\n]+)")
_REPLAY_GAP_MS = 1_000  # a replay is written in one burst, so a longer pause ends it
_COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens")


class _State(Struct, omit_defaults=True):
    started_at: int | None = None
    has_header: bool = False
    at: int | None = None
    model: str = ""
    provider: str = ""
    tier: str = ""

    replaying: bool = False
    own_from: int | None = None  # the ordinal of the first record that is not replayed
    inherits: bool = False  # a fork that has had no reply of its own: its running total is still its parent's
    inherited: set[str] = set()

    family: str = ""  # the oldest ancestor whose header is in this file
    turn_id: str = ""
    turn: str = ""
    prompts: dict[int, int] = {}
    in_turn: dict[int, int] = {}

    last_reply: int | None = None  # the last reply's key, until the next content arrives
    total: str = ""  # the running total that was seen last
    totals: dict[str, str] = {}  # the last total for each rate limit, since their totals can alternate
    itemised: bool = False  # this turn has usage records, which its running totals would repeat
    unmatched: bool = False  # the running total has yet to catch up with the last record


class CodexParser(TranscriptParser):
    state_type = _State
    state: _State
    is_record = staticmethod(files.is_record)
    identify = staticmethod(files.identify)
    identify_by_path = staticmethod(files.identify_by_path)
    apply_edits = staticmethod(speakers.without_undone_turns)

    def __init__(self, role: FileRole, saved_state: bytes | None) -> None:
        super().__init__(role, saved_state)
        if saved_state is None:
            self.state.family = role.session.id

    @staticmethod
    def content(record: Record, view: int = 0) -> Content | None:
        return speakers.content(record)

    def parse(self, record: Record) -> ParsedRecord:
        state, payload = self.state, as_dict(record.get("payload"))
        kind = record.get("type")
        raw = raw_content(record)
        parsed = ParsedRecord(speakers.interpret(record, raw), at=times.from_record(record.get("timestamp")))
        if state.replaying and self._ends_replay(record, payload, parsed.at):
            state.replaying = False
        state.at = parsed.at or state.at
        parsed.inherited = state.replaying
        if raw is None:
            parsed.unknown_type = speakers.unknown_type(record)
        if raw:
            parsed.fingerprint = self._fingerprint(raw)
            if raw.role == "assistant" and not state.replaying:
                state.inherits = False
            # Codex's own summary is an ordinary reply, which only now turns out to be a compaction. A compaction by the
            # provider has no text.
            if kind == "compacted" and state.last_reply and payload.get("message"):
                parsed.reply = msgspec.structs.replace(self._make_reply(state.last_reply, {}), compacts=True)
            state.last_reply = None
        elif kind == "event_msg":
            parsed.reply = self._event(payload)
        elif kind == "token_usage_record":
            parsed.reply = self._usage_record(payload)
        elif kind == "turn_context":
            self._note_settings(payload)
        elif meta := header(record):
            if self._is_revert() and not state.has_header:
                parsed.content = speakers.content(record)
            self._note_header(meta, parsed.at)
        elif self.facts.cwd is None:
            # The oldest rollouts name their folder only in the context that they send to the model.
            item = item_of(record)
            if item and item.get("role") == "user":
                match = _FOLDER.search(flatten(item.get("content")))
                self.facts.cwd = values.folder(match and match[1].strip())
        return parsed

    def _is_revert(self) -> bool:
        return rollout_id(self.role.place or "") is not None

    def _note_header(self, meta: Record, at: int | None) -> None:
        state, facts = self.state, self.facts
        if state.has_header:
            if state.replaying:
                state.family = identifier(meta.get("id")) or state.family
            return
        state.has_header = True
        header_id = identifier(meta.get("id"))
        if header_id not in (None, self.role.session.id):
            # This is a fork whose own header is damaged, so this header is the first record that it replays.
            meta = {"forked_from_id": header_id, "cwd": meta.get("cwd"), "model_provider": meta.get("model_provider")}
        state.started_at = times.from_record(meta.get("timestamp")) or at
        state.provider = identifier(meta.get("model_provider")) or ""
        facts.cwd = values.folder(meta.get("cwd"))
        spawn = as_dict(as_dict(as_dict(meta.get("source")).get("subagent")).get("thread_spawn"))
        spawner = identifier(meta.get("parent_thread_id") or spawn.get("parent_thread_id"))
        forked_from = identifier(meta.get("forked_from_id"))
        base = base_of(meta)
        facts.remote = as_string(as_dict(meta.get("git")).get("repository_url")) or None
        self.note_branch(as_dict(meta.get("git")).get("branch"))
        # A revert continues the session's own earlier file, which says where the session began.
        if not self._is_revert():
            facts.started_at = state.started_at
            facts.base_id, facts.base_bytes = base or (None, None)
        if spawner or "subagent" in as_dict(meta.get("source")) or meta.get("thread_source") == "subagent":
            facts.parent_id, facts.parent_kind = spawner or forked_from, "subagent"
        elif parent_id := forked_from or facts.base_id:
            facts.parent_id, facts.parent_kind = parent_id, "fork"
        else:
            facts.has_no_parent = self._is_revert()
        start = meta.get("subagent_history_start_ordinal")
        if type(start) is int:
            state.own_from = start
        state.inherits = bool(forked_from or base)
        state.replaying = state.own_from is not None or (forked_from is not None and not base)
        if state.replaying and forked_from:
            state.family = forked_from

    def _ends_replay(self, record: Record, payload: Record, at: int | None) -> bool:
        state = self.state
        ordinal = record.get("ordinal")
        if state.own_from is not None and type(ordinal) is int:
            return ordinal >= state.own_from
        if payload.get("type") == "task_started":
            # Replayed records get new timestamps, but a turn keeps its id and its start time.
            turn, fork = _uuid7_time(payload.get("turn_id")), _uuid7_time(self.role.session.id)
            if turn and fork:
                return turn >= fork
            began = times.from_record(payload.get("started_at"))
            if began and state.started_at:
                return began >= state.started_at // 1000 * 1000
        elif _uuid7_time(state.turn_id):
            return False
        return at is not None and state.at is not None and at - state.at > _REPLAY_GAP_MS

    def _fingerprint(self, content: Content) -> int:
        """Fingerprint a record by its turn and its text, because copies have new timestamps and often no ids."""
        state = self.state
        if content.role == "user" and not state.turn_id:
            self._start_turn(str(occurrence(state.prompts, digest(f"{state.family} {content.text}"))))
        turn = state.turn or self.role.session.id
        return occurrence(state.in_turn, digest(f"{turn} {content.role} {content.text}"))

    def _start_turn(self, turn: str) -> None:
        self.state.turn, self.state.in_turn = turn, {}

    def _note_settings(self, settings: Record) -> None:
        self.state.model = identifier(settings.get("model")) or self.state.model
        if "service_tier" in settings or "model_provider_id" in settings:
            self.state.tier = identifier(settings.get("service_tier")) or ""
        self.facts.cwd = self.facts.cwd or values.folder(settings.get("cwd"))

    def _event(self, event: Record) -> Reply | None:
        kind, state = event.get("type"), self.state
        if kind == "token_count":
            limit = identifier(as_dict(event.get("rate_limits")).get("limit_id")) or ""
            return self._running_total(as_dict(event.get("info")), limit)
        if kind == "task_started":
            turn_id = identifier(event.get("turn_id")) or ""
            state.turn_id = turn_id if len(turn_id) >= 16 else ""  # early versions counted turns from 1
            if state.turn_id and state.turn_id != state.turn:
                self._start_turn(state.turn_id)
            state.itemised = False
        elif kind == "thread_settings_applied":
            self._note_settings(as_dict(event.get("thread_settings")))
        elif kind == "thread_name_updated" and not state.replaying:
            self.facts.offer_title(values.title(event.get("thread_name")), values.FILED)
        return None

    def _usage_record(self, payload: Record) -> Reply | None:
        state = self.state
        state.itemised = state.unmatched = True
        if state.replaying:
            return None
        response_id = identifier(payload.get("response_id"))
        usage = as_dict(payload.get("usage"))
        former_key = None
        if response_id and not is_unique_reply_id(response_id):
            former_key, response_id = digest(response_id), None
        reply = self._make_reply(
            digest(response_id or f"{self.role.session.id} {state.at} {_counts_text(usage)}"), usage
        )
        reply.model = identifier(payload.get("model")) or reply.model
        reply.universal = response_id is not None
        reply.unnamed = response_id is None
        reply.former_key = former_key
        return reply

    def _running_total(self, info: Record, limit: str) -> Reply | None:
        """Bill a reply from the running total, which is all that a rollout without usage records has.

        The total can be repeated, and it restarts on a resume.
        """
        state = self.state
        running, last = as_dict(info.get("total_token_usage")), as_dict(info.get("last_token_usage"))
        total = _counts_text(running or last)
        if not last:
            return None
        is_repeated = total in (state.total, state.totals.get(limit))
        state.totals[limit] = total
        if is_repeated:
            return None
        state.total = total
        already_billed = state.itemised or state.unmatched
        state.unmatched = False
        if state.replaying:
            state.inherited.add(total)
            return None
        if state.inherits and (total in state.inherited or (not state.inherited and total != _counts_text(last))):
            return None
        state.inherits, state.inherited = False, set()
        if already_billed:
            return None
        reply = self._make_reply(digest(f"{self.role.session.id} {state.at} {total}"), last)
        reply.unnamed = True
        return reply

    def _make_reply(self, key: int, usage: Record) -> Reply:
        state = self.state
        state.last_reply = key
        cache_read, cache_write = (
            tokens(usage.get("cached_input_tokens")),
            tokens(usage.get("cache_write_input_tokens")),
        )
        return Reply(
            key,
            state.at,
            state.model,
            max(tokens(usage.get("input_tokens")) - cache_read - cache_write, 0),
            tokens(usage.get("output_tokens")),
            cache_read,
            cache_write,
            provider=state.provider,
            variant=tier_variant(state.tier),
        )


def _counts_text(usage: Record) -> str:
    return " ".join(str(usage.get(name) or 0) for name in _COUNTS)


def _uuid7_time(uuid: object) -> int | None:
    """Return the time at which a version 7 UUID was made, or None for any other value."""
    match = _UUID7.match(as_string(uuid))
    return int(match[1] + match[2], 16) if match else None
