"""Reading a Claude Code transcript and its side files: titles, parents and usage."""

import msgspec
from msgspec import Struct

from moorage import times
from moorage.agents import values
from moorage.agents.base import FileRole, Line, Reader, Record
from moorage.agents.claude.content import content
from moorage.agents.usage import compactions
from moorage.agents.values import digest, identifier, string, table, tokens
from moorage.model import Reply

_SUMMED = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class _State(Struct, omit_defaults=True):
    model: str = ""  # of the side call whose answer comes next
    forked: bool = False


class ClaudeReader(Reader):
    state: _State

    def __init__(self, role: FileRole, saved: bytes | None) -> None:
        super().__init__(role, saved)
        self.state = msgspec.json.decode(saved, type=_State) if saved else _State()
        self._own_ids = (role.session.id, role.session.scope, None)
        self._last_id: str | None = None
        self._last_billed: object = None

    def read(self, record: Record) -> Line:
        line = Line(None, identifier(record.get("uuid")), None, times.from_record(record.get("timestamp")))
        if self.role.side:
            return self._read_side_file(record, line)
        line.content = said = content(record)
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
        kind = record.get("type")
        if kind == "assistant":
            line.reply = self._reply(record, line.at)
        elif kind == "progress" and (echoed := table(table(record.get("data")).get("message"))):
            line.reply = self._reply(echoed, times.from_record(echoed.get("timestamp")) or line.at, echo=True)
        return line

    def _read_side_file(self, record: Record, line: Line) -> Line:
        if self.role.form == "document":
            self.facts.offer_title(values.title(record.get("description")), values.GENERATED)
            self.facts.offer_title(values.title(record.get("customTitle")), values.FILED)
        else:
            line.reply = self._side_call(table(record.get("attachment")), line.at)
        return line

    def _note_origin(self, record: Record) -> None:
        if "forkedFrom" in record:
            origin = identifier(table(record["forkedFrom"]).get("sessionId"))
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
        elif kind == "summary":
            # These describe whichever session holds that entry, which is seldom the file that they are in.
            leaf, summary = identifier(record.get("leafUuid")), values.title(record.get("summary"))
            if leaf and summary:
                self.facts.leaf_titles[leaf] = summary

    def _reply(self, record: Record, at: int | None, *, echo: bool = False) -> Reply | None:
        message = table(record.get("message"))
        usage, model = message.get("usage"), message.get("model")
        if not isinstance(usage, dict) or model == "<synthetic>":
            return None
        named = identifier(message.get("id")) or identifier(record.get("requestId"))
        key = named or f"{record.get('uuid')} {at}"
        if (key, usage, echo) == self._last_billed:  # each block of a reply is a line, and repeats the usage
            return None
        self._last_billed = (key, usage, echo)
        reply = _billed(digest(key), at, identifier(model) or "", usage)
        reply.universal, reply.echo = named is not None, echo
        return reply

    def _side_call(self, attachment: Record, at: int | None) -> Reply | None:
        """Calls that are no turn of the conversation, such as a compaction, are logged as `sent`, then `came`."""
        self.state.model = identifier(table(attachment.get("sent")).get("model")) or self.state.model
        came = table(attachment.get("came"))
        if not isinstance(usage := came.get("usage"), dict):
            return None
        named = identifier(came.get("requestId"))
        reply = _billed(digest(named or f"side call {at}"), at, self.state.model, usage)
        reply.universal, reply.compacts = named is not None, attachment.get("source") == "compact"
        return reply


def _billed(key: int, at: int | None, model: str, usage: Record) -> Reply:
    for step in map(table, compactions(usage)) if usage.get("iterations") else ():
        usage = usage | {name: tokens(usage.get(name)) + tokens(step.get(name)) for name in _SUMMED}
    writes = table(usage.get("cache_creation"))
    hour = tokens(writes.get("ephemeral_1h_input_tokens"))
    return Reply(
        key,
        at,
        model,
        tokens(usage.get("input_tokens")),
        tokens(usage.get("output_tokens")),
        tokens(usage.get("cache_read_input_tokens")),
        max(tokens(usage.get("cache_creation_input_tokens")), tokens(writes.get("ephemeral_5m_input_tokens")) + hour),
        hour,
        tokens(table(usage.get("server_tool_use")).get("web_search_requests")),
        variant="speed=fast" if string(usage.get("speed")) == "fast" else "",
    )
