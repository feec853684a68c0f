"""Reading a Codex rollout: its header, which lines a fork replays, and usage in both of its forms."""

import re

import msgspec
from msgspec import Struct

from moorage.agents.base.parser import FileRole, ParsedRecord, TranscriptParser
from moorage.agents.codex import files, speakers
from moorage.agents.codex.content import as_written, header, item_of
from moorage.agents.codex.files import base_of, rollout_id
from moorage.core import times
from moorage.core.model import Content, Reply
from moorage.formats import values
from moorage.formats.usage import is_unique, tier_variant
from moorage.formats.values import Record, as_dict, as_string, digest, flatten, identifier, occurrence, tokens

_UUID7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7")
_FOLDER = re.compile(r"(?:<cwd>|Current working directory: )([^<\n]+)")
_REPLAY_GAP = 1_000  # ms. A replay is written in one burst, so a longer pause ends it.
_COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens")


class _State(Struct, omit_defaults=True):
    started_at: int | None = None
    has_header: bool = False
    at: int | None = None
    model: str = ""
    provider: str = ""
    tier: str = ""

    replaying: bool = False
    own_from: int | None = None  # the ordinal of the first line that is not replayed
    inherits: bool = False  # a fork that has had no reply of its own: its running total is still its parent's
    inherited: set[str] = set()

    family: str = ""  # the oldest ancestor whose header is in this file
    turn_id: str = ""
    turn: str = ""
    prompts: dict[int, int] = {}
    in_turn: dict[int, int] = {}

    last_reply: int | None = None  # its key, until anything more is said
    total: str = ""  # the running total that was seen last
    totals: dict[str, str] = {}  # the same for each rate limit, since their totals can take turns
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
        written = as_written(record)
        line = ParsedRecord(speakers.understood(record, written), at=times.from_record(record.get("timestamp")))
        if state.replaying and self._ends_replay(record, payload, line.at):
            state.replaying = False
        state.at = line.at or state.at
        line.inherited = state.replaying
        if written is None:
            line.unknown_type = speakers.unknown_type(record)
        if written:
            line.fingerprint = self._fingerprint(written)
            if written.role == "assistant" and not state.replaying:
                state.inherits = False
            # A summary of its own is an ordinary reply, and is known for one only now. The provider's has no text.
            if kind == "compacted" and state.last_reply and payload.get("message"):
                line.reply = msgspec.structs.replace(self._billed(state.last_reply, {}), compacts=True)
            state.last_reply = None
        elif kind == "event_msg":
            line.reply = self._event(payload)
        elif kind == "token_usage_record":
            line.reply = self._usage_record(payload)
        elif kind == "turn_context":
            self._note_settings(payload)
        elif meta := header(record):
            if self._is_revert() and not state.has_header:
                line.content = speakers.content(record)
            self._note_header(meta, line.at)
        elif (item := item_of(record)) and item.get("role") == "user" and self.facts.cwd is None:
            # The oldest rollouts name their folder only in the context that they send to the model.
            found = _FOLDER.search(flatten(item.get("content")))
            self.facts.cwd = values.folder(found and found[1].strip())
        return line

    def _is_revert(self) -> bool:
        return rollout_id(self.role.place or "") is not None

    def _note_header(self, meta: Record, at: int | None) -> None:
        state, facts = self.state, self.facts
        if state.has_header:
            if state.replaying:
                state.family = identifier(meta.get("id")) or state.family
            return
        state.has_header = True
        if (named := identifier(meta.get("id"))) not in (None, self.role.session.id):
            # A fork whose own header is damaged: this one is the first of the lines that it replays.
            meta = {"forked_from_id": named, "cwd": meta.get("cwd"), "model_provider": meta.get("model_provider")}
        state.started_at = times.from_record(meta.get("timestamp")) or at
        state.provider = identifier(meta.get("model_provider")) or ""
        facts.cwd = values.folder(meta.get("cwd"))
        spawn = as_dict(as_dict(as_dict(meta.get("source")).get("subagent")).get("thread_spawn"))
        spawner = identifier(meta.get("parent_thread_id") or spawn.get("parent_thread_id"))
        forked_from = identifier(meta.get("forked_from_id"))
        base = base_of(meta)
        facts.remote = as_string(as_dict(meta.get("git")).get("repository_url")) or None
        # A revert goes on from the session's own earlier file, which says where the session began.
        if not self._is_revert():
            facts.started_at = state.started_at
            facts.base_id, facts.base_bytes = base or (None, None)
        if spawner or "subagent" in as_dict(meta.get("source")) or meta.get("thread_source") == "subagent":
            facts.parent_id, facts.parent_kind = spawner or forked_from, "subagent"
        elif parent_id := forked_from or facts.base_id:
            facts.parent_id, facts.parent_kind = parent_id, "fork"
        else:
            facts.has_no_parent = self._is_revert()
        if type(start := meta.get("subagent_history_start_ordinal")) is int:
            state.own_from = start
        state.inherits = bool(forked_from or base)
        state.replaying = state.own_from is not None or (forked_from is not None and not base)
        state.family = forked_from if state.replaying and forked_from else state.family

    def _ends_replay(self, record: Record, payload: Record, at: int | None) -> bool:
        state = self.state
        if state.own_from is not None and type(ordinal := record.get("ordinal")) is int:
            return ordinal >= state.own_from
        if payload.get("type") == "task_started":
            # Replayed lines get new timestamps, but a turn keeps its id and its start.
            turn, fork = _minted(payload.get("turn_id")), _minted(self.role.session.id)
            if turn and fork:
                return turn >= fork
            if (began := times.from_record(payload.get("started_at"))) and state.started_at:
                return began >= state.started_at // 1000 * 1000
        elif _minted(state.turn_id):
            return False
        return at is not None and state.at is not None and at - state.at > _REPLAY_GAP

    def _fingerprint(self, content: Content) -> int:
        """Copies have new timestamps and often no ids, so a line is known by its turn and its text."""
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
        named = identifier(payload.get("response_id"))
        usage = as_dict(payload.get("usage"))
        former_key = None
        if named and not is_unique(named):
            former_key, named = digest(named), None
        reply = self._billed(digest(named or f"{self.role.session.id} {state.at} {_counts(usage)}"), usage)
        reply.model = identifier(payload.get("model")) or reply.model
        reply.universal, reply.unnamed, reply.former_key = named is not None, named is None, former_key
        return reply

    def _running_total(self, info: Record, limit: str) -> Reply | None:
        """Rollouts without usage records have only a running total, which repeats, and restarts on a resume."""
        state = self.state
        running, last = as_dict(info.get("total_token_usage")), as_dict(info.get("last_token_usage"))
        total = _counts(running or last)
        if not last:
            return None
        is_repeated = total in (state.total, state.totals.get(limit))
        state.totals[limit] = total
        if is_repeated:
            return None
        state.total = total
        already_billed, state.unmatched = state.itemised or state.unmatched, False
        if state.replaying:
            state.inherited.add(total)
            return None
        if state.inherits and (total in state.inherited or (not state.inherited and total != _counts(last))):
            return None
        state.inherits, state.inherited = False, set()
        if already_billed:
            return None
        reply = self._billed(digest(f"{self.role.session.id} {state.at} {total}"), last)
        reply.unnamed = True
        return reply

    def _billed(self, key: int, usage: Record) -> Reply:
        state = self.state
        state.last_reply = key
        read, written = tokens(usage.get("cached_input_tokens")), tokens(usage.get("cache_write_input_tokens"))
        return Reply(
            key,
            state.at,
            state.model,
            max(tokens(usage.get("input_tokens")) - read - written, 0),
            tokens(usage.get("output_tokens")),
            read,
            written,
            provider=state.provider,
            variant=tier_variant(state.tier),
        )


def _counts(usage: Record) -> str:
    return " ".join(str(usage.get(name) or 0) for name in _COUNTS)


def _minted(uuid: object) -> int | None:
    """When a version 7 UUID was made."""
    match = _UUID7.match(as_string(uuid))
    return int(match[1] + match[2], 16) if match else None
