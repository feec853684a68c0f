"""Reading a Claude Code transcript and its side files: titles, parents and usage."""

import re

import msgspec
from msgspec import Struct

from moorage.agents.base.parser import FileRole, ParsedRecord, TranscriptParser
from moorage.agents.claude import files, speakers
from moorage.agents.claude.content import as_written
from moorage.agents.claude.queued_messages import Queue
from moorage.agents.claude.record_types import unknown_type
from moorage.agents.claude.usage import Bills, billed
from moorage.core import times
from moorage.core.model import Content, Reply
from moorage.formats import values
from moorage.formats.values import Record, as_dict, as_string, digest, identifier

_NO_SKILL = re.compile(r"<local-command-|<system-reminder>|Caveat: ")


class _State(Struct, omit_defaults=True):
    model: str = ""  # of the side call whose answer comes next
    forked: bool = False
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
        self._command: str | None = None  # the slash command on the last line that the user wrote

    @staticmethod
    def content(record: Record, view: int = 0) -> Content | None:
        return speakers.content(record)

    def parse(self, record: Record) -> ParsedRecord:
        line = ParsedRecord(None, identifier(record.get("uuid")), None, times.from_record(record.get("timestamp")))
        if self.role.side:
            return self._read_side_file(record, line)
        said, kind = as_written(record), record.get("type")
        line.content = None if kind == "queue-operation" else speakers.understood(record, said)
        if uuid := line.id:
            parent = record.get("parentUuid") or record.get("logicalParentUuid")
            line.parent_id = self._last_id if parent == self._last_id else identifier(parent)
            self._last_id = uuid
            # A short id is not unique on its own: only together with the time does it prove a copy.
            anchor = uuid if len(uuid) >= 16 else f"{uuid} {line.at or self.role.session.id}"
            line.fingerprint = digest(f"{anchor} {said.text}" if said else anchor)
            if record.get("sessionId") not in self._own_ids or "requestSessionId" in record or "forkedFrom" in record:
                self._note_origin(record)
        elif said:
            line.fingerprint = digest(f"{self.role.session.id} {line.at} {said.role} {said.text}")
        else:
            self._note_title(record)
        if self.facts.cwd is None:
            self.facts.cwd = values.folder(record.get("cwd"))
        if kind == "assistant":
            self._bill(record, line, line.at)
        elif kind == "user":
            self._note_command(record, line.content)
            self._note_subagent(record, line)
        elif kind == "queue-operation":
            self.state.queue.follow(record, line)
            return line
        elif echoed := speakers.echoed_line(record):
            self._read_echo(record, echoed, line)
        elif line.content is None:
            line.unknown_type = unknown_type(record)
        if line.content and self.role.parent_id and self.facts.echo_key is None:
            self.facts.echo_key = _echo_key(self.role.session.id, self.role.parent_id)
        if line.content and not line.content.aside:
            self.state.bills.follow(line.content)
            self.state.queue.follow_conversation(line, line.content)
        return line

    def forget_text(self) -> None:
        self.state.queue.forget_text()
        self._command = None

    def _note_subagent(self, record: Record, line: ParsedRecord) -> None:
        if agent_id := identifier(as_dict(record.get("toolUseResult")).get("agentId")):
            line.reply = self.state.bills.unseen_subagent(agent_id, line.at)
            if line.reply:
                line.reply.echoes = _echo_key(agent_id, self.role.session.scope or self.role.session.id)

    def _note_command(self, record: Record, said: Content | None) -> None:
        """A command that is followed by hidden text for the model is a skill, and so can be a title."""
        blocks = as_dict(record.get("message")).get("content")
        if record.get("isMeta") and self._command and not _NO_SKILL.search(str(blocks), 0, 100):
            self.facts.prompt = self.facts.prompt or values.title(self._command)
        command = speakers.command_in(as_string(blocks)) if said and said.role == "system" else None
        self._command = command.text if command else None

    def _read_echo(self, record: Record, echoed: Record, line: ParsedRecord) -> None:
        if agent_id := identifier(record["data"].get("agentId")):
            self.state.bills.note_echo(agent_id)
            line.echoes = _echo_key(agent_id, self.role.session.scope or self.role.session.id)
        self._bill(echoed, line, times.from_record(echoed.get("timestamp")) or line.at)
        for billing in (line, *line.more):
            if billing.reply:
                billing.reply.echo = True

    def _bill(self, record: Record, line: ParsedRecord, at: int | None) -> None:
        line.reply = self.state.bills.reply(record, at, line.content)
        if line.reply and line.reply.advisors:
            line.more = [ParsedRecord(reply=advisor) for advisor in line.reply.with_advisors()[1:]]

    def _read_side_file(self, record: Record, line: ParsedRecord) -> ParsedRecord:
        if self.role.form == "document":
            self.facts.offer_title(values.title(record.get("description")), values.GENERATED)
            self.facts.offer_title(values.title(record.get("customTitle")), values.FILED)
        else:
            line.reply = self._side_call(as_dict(record.get("attachment")), line.at)
        return line

    def _note_origin(self, record: Record) -> None:
        if "forkedFrom" in record:
            origin = identifier(as_dict(record["forkedFrom"]).get("sessionId"))
            self.state.forked = True
        else:
            # In a fork of a fork the replies name each ancestor in turn, so the last one named is the parent.
            origin = None if self.state.forked else identifier(record.get("requestSessionId"))
        if origin not in self._own_ids:
            self.facts.parent_id, self.facts.parent_kind = origin, "fork"
        elif not self.state.forked and (earlier := identifier(record.get("sessionId"))) not in self._own_ids:
            self.facts.parent_id, self.facts.parent_kind = earlier, "continuation"

    def _note_title(self, record: Record) -> None:
        kind = record.get("type")
        if kind == "custom-title":
            self.facts.offer_title(values.title(record.get("customTitle")), values.CHOSEN)
        elif kind == "ai-title":
            self.facts.offer_title(values.title(record.get("aiTitle")), values.GENERATED)
        elif kind == "pr-link":
            self.facts.likely_remote = as_string(record.get("prUrl")).partition("/pull/")[0] or None
        elif kind == "summary":
            # These describe whichever session holds that entry, which is seldom the file that they are in.
            leaf, summary = identifier(record.get("leafUuid")), values.title(record.get("summary"))
            if leaf and summary:
                self.facts.leaf_titles[leaf] = summary

    def _side_call(self, attachment: Record, at: int | None) -> Reply | None:
        """Calls that are no turn of the conversation, such as a compaction, are logged as `sent`, then `came`."""
        self.state.model = identifier(as_dict(attachment.get("sent")).get("model")) or self.state.model
        came = as_dict(attachment.get("came"))
        if not isinstance(usage := came.get("usage"), dict):
            return None
        named = identifier(came.get("requestId"))
        reply = billed(digest(named or f"side call {at}"), at, self.state.model, usage)
        reply.universal, reply.compacts = named is not None, attachment.get("source") == "compact"
        return reply


def _echo_key(agent_id: str, parent_id: str) -> int:
    """This is also the hash by which an erased subagent is remembered, so its echoes stay hidden."""
    return digest(f"claude\0{agent_id}\0{parent_id}")
