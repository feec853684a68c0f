"""The parser of Claude Code's transcripts and side files."""

import re

import msgspec
from msgspec import Struct

from moorage.agents.base.parser import FileRole, ParsedRecord, TranscriptParser
from moorage.agents.claude import files, logged_prompts, speakers
from moorage.agents.claude.content import raw_content
from moorage.agents.claude.queued_messages import Queue
from moorage.agents.claude.record_types import unknown_type
from moorage.agents.claude.usage import Bills, reply_from_usage
from moorage.core import times
from moorage.core.model import Content, Reply
from moorage.formats import pull_requests, values
from moorage.formats.values import Record, as_dict, as_string, digest, identifier

_NOT_A_SKILL = r"<local-command-|<system-reminder>|Caveat: "
_MOST_PLANS = 20


class _State(Struct, omit_defaults=True):
    model: str = ""  # the model of the side call whose response comes next
    forked: bool = False
    plan_names: list[str] = []  # of its latest plans; see linked_files.py
    queue: Queue = msgspec.field(default_factory=Queue)
    bills: Bills = msgspec.field(default_factory=Bills)


class ClaudeParser(TranscriptParser):
    state_type = _State
    state: _State
    is_record = staticmethod(files.is_record)
    identify = staticmethod(files.identify)
    identify_by_path = staticmethod(files.identify_by_path)

    def __init__(self, role: FileRole, saved_state: bytes | None) -> None:
        super().__init__(role, saved_state)
        self._own_ids = (role.session.id, role.session.scope, None)
        self._last_id: str | None = None
        self._command: str | None = None  # the slash command in the user's last record
        self._echo_key = _echo_key(role.session.id, role.parent_id) if role.parent_id else None

    @staticmethod
    def content(record: Record, view: int = 0) -> Content | None:
        return speakers.content(record)

    def parse(self, record: Record) -> ParsedRecord:
        parsed = ParsedRecord(None, identifier(record.get("uuid")), None, times.from_record(record.get("timestamp")))
        if self.role.side:
            return self._read_side_file(record, parsed)
        raw = raw_content(record)
        kind = record.get("type")
        if uuid := parsed.id:
            parent = record.get("parentUuid") or record.get("logicalParentUuid")
            parsed.parent_id = self._last_id if parent == self._last_id else identifier(parent)
            self._last_id = uuid
            # A short id is not unique on its own: only together with the time does it prove a copy.
            anchor = uuid if len(uuid) >= 16 else f"{uuid} {parsed.at or self.role.session.id}"
            parsed.fingerprint = digest(f"{anchor} {raw.text}" if raw else anchor)
            if record.get("sessionId") not in self._own_ids or "requestSessionId" in record or "forkedFrom" in record:
                self._note_origin(record)
        elif raw:
            parsed.fingerprint = digest(f"{self.role.session.id} {parsed.at} {raw.role} {raw.text}")
        else:
            self._note_title(record)
        if self.facts.cwd is None:
            self.facts.cwd = values.folder(record.get("cwd"))
        self.note_branch(record.get("gitBranch"), parsed.at)
        if kind == "assistant":
            content = parsed.content = raw
            self._bill(record, parsed, parsed.at)
        elif kind == "user":
            content = parsed.content = speakers.interpret(record, raw)
            if (plan := record.get("slug")) and plan not in self.state.plan_names and identifier(plan):
                self.state.plan_names = [*self.state.plan_names, plan][-_MOST_PLANS:]
            if self._command or (content and content.role == "system"):
                self._note_command(record, content)
            if agent_id := as_dict(record.get("toolUseResult")).get("agentId"):
                self._note_subagent(agent_id, parsed)
        elif kind == "queue-operation":
            self.state.queue.track_operation(record, parsed)
            return parsed
        else:
            content = parsed.content = speakers.interpret(record, raw)
            if echoed := speakers.echoed_record(record):
                self._read_echo(record, echoed, parsed)
            elif kind == logged_prompts.TYPE:
                self.facts.is_prompts_only = True
                parsed.reply = logged_prompts.unknown_reply(record, parsed.at)
            elif content is None:
                parsed.unknown_type = unknown_type(record)
        if content:
            if self._echo_key:
                self.facts.echo_key = self._echo_key
            if not content.aside:
                state = self.state
                if state.bills.serial:
                    state.bills.track_content(content)
                if content.role != "tool":
                    state.queue.track_content(parsed, content)
        return parsed

    def forget_text(self) -> None:
        self.state.queue.forget_text()
        self._command = None

    def _note_subagent(self, named: object, parsed: ParsedRecord) -> None:
        if agent_id := identifier(named):
            parsed.reply = self.state.bills.unseen_subagent(agent_id, parsed.at)
            if parsed.reply:
                parsed.reply.echoes = _echo_key(agent_id, self.role.session.scope or self.role.session.id)

    def _note_command(self, record: Record, content: Content | None) -> None:
        """Offer a slash command as the title if it is a skill, that is, if hidden text for the model follows it."""
        blocks = as_dict(record.get("message")).get("content")
        if record.get("isMeta") and self._command and not re.search(_NOT_A_SKILL, str(blocks)[:100]):
            self.facts.prompt = self.facts.prompt or values.title(self._command)
        command = speakers.command_in(as_string(blocks)) if content and content.role == "system" else None
        self._command = command.text if command else None

    def _read_echo(self, record: Record, echoed: Record, parsed: ParsedRecord) -> None:
        """Parse a progress record, in which the parent's transcript repeats one of a subagent's records."""
        if agent_id := identifier(record["data"].get("agentId")):
            self.state.bills.note_echo(agent_id)
            parsed.echoes = _echo_key(agent_id, self.role.session.scope or self.role.session.id)
        self._bill(echoed, parsed, times.from_record(echoed.get("timestamp")) or parsed.at)
        for billing in (parsed, *parsed.more):
            if billing.reply:
                billing.reply.echo = True

    def _bill(self, record: Record, parsed: ParsedRecord, at: int | None) -> None:
        parsed.reply = self.state.bills.reply(record, at, parsed.content)
        if parsed.reply and parsed.reply.advisors:
            parsed.more = [ParsedRecord(reply=advisor) for advisor in parsed.reply.with_advisors()[1:]]

    def _read_side_file(self, record: Record, parsed: ParsedRecord) -> ParsedRecord:
        if self.role.form == "document":
            self.facts.offer_title(values.title(record.get("description")), values.GENERATED)
            self.facts.offer_title(values.title(record.get("customTitle")), values.FILED)
        else:
            parsed.reply = self._side_call(as_dict(record.get("attachment")), parsed.at)
        return parsed

    def _note_origin(self, record: Record) -> None:
        if "forkedFrom" in record:
            origin = identifier(as_dict(record["forkedFrom"]).get("sessionId"))
            self.state.forked = True
        else:
            # In a fork of a fork the replies name each ancestor in turn, so the last one named is the parent.
            origin = None if self.state.forked else identifier(record.get("requestSessionId"))
        if origin not in self._own_ids:
            self.facts.parent_id, self.facts.parent_kind = origin, "fork"
        elif not self.state.forked:
            earlier_id = identifier(record.get("sessionId"))
            if earlier_id not in self._own_ids:
                self.facts.parent_id, self.facts.parent_kind = earlier_id, "continuation"

    def _note_title(self, record: Record) -> None:
        kind = record.get("type")
        if kind == "custom-title":
            self.facts.offer_title(values.title(record.get("customTitle")), values.CHOSEN)
        elif kind == "ai-title":
            self.facts.offer_title(values.title(record.get("aiTitle")), values.GENERATED)
        elif kind == "pr-link":
            self.facts.likely_remote = as_string(record.get("prUrl")).partition("/pull/")[0] or None
            if (address := pull_requests.address(record.get("prUrl"))) and address not in self.facts.pull_requests:
                self.facts.pull_requests += (address,)
        elif kind == "summary":
            # These describe whichever session holds that entry, which is seldom the file that they are in.
            leaf, summary = identifier(record.get("leafUuid")), values.title(record.get("summary"))
            if leaf and summary:
                self.facts.leaf_titles[leaf] = summary

    def _side_call(self, attachment: Record, at: int | None) -> Reply | None:
        """Bill a call outside the conversation, such as a compaction. It is logged as `sent`, and then as `came`."""
        self.state.model = identifier(as_dict(attachment.get("sent")).get("model")) or self.state.model
        response = as_dict(attachment.get("came"))
        usage = response.get("usage")
        if not isinstance(usage, dict):
            return None
        request_id = identifier(response.get("requestId"))
        reply = reply_from_usage(digest(request_id or f"side call {at}"), at, self.state.model, usage)
        reply.universal = request_id is not None
        reply.compacts = attachment.get("source") == "compact"
        return reply


def _echo_key(agent_id: str, parent_id: str) -> int:
    """Return a subagent's echo key. It equals the hash in its tombstone, so its echoes stay hidden once erased."""
    return digest(f"claude\0{agent_id}\0{parent_id}")
