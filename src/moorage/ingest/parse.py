"""Reading entries, replies and facts out of a file's bytes, in each of the forms that a file can have."""

import re
from collections.abc import Callable, Iterable

import msgspec
from msgspec import Struct, field

from moorage.agents import AGENTS
from moorage.agents.base.parser import FileRole, ParsedRecord
from moorage.core import codec, limits, times
from moorage.core.errors import Damaged
from moorage.core.model import Content, Facts, Reply, derived_id
from moorage.core.text import one_line
from moorage.formats import titles, values
from moorage.formats.json_lines import LocatedRecord, OnDamage, Position, Splitter
from moorage.formats.tool_reader import FactReader
from moorage.formats.values import Record
from moorage.indexes.remotes import RemoteFinder, normalised
from moorage.store import ledger
from moorage.store.identifiers import index_text
from moorage.store.sources import Generation
from moorage.store.sync_batch import HANDED_OVER, PLAIN_TEXT, PROSE, VIEW_SHIFT, Chunk, NewEntry

_TEXT_ENTRY_BYTES = 2**20
_COMMAND = re.compile(r"/[\w:-]+\s*")  # a mistyped slash command reaches the model, but makes no title
_NO_STATE = msgspec.Raw(b"null")
_MAX_UNKNOWN_TYPES = 32


class Checkpoint(Struct, array_like=True):
    """What a sync saw of a journal's session, so that the next can skip the messages that have not changed."""

    settled: int  # how many of the session's first messages `checksum` covers
    checksum: int  # a sum over those messages, so that more can be added without reading them again
    recent: dict[str, int]  # for the records of the later messages and of the session itself: each row's checksum
    last_settled: int = 0  # the checksum of the last of those messages, by which it is found among the latest
    overlap: int = 0  # the sum over only the last few hundred of them, which every sync checks


class Cursor(Struct, omit_defaults=True):
    """How far a file has been parsed, and the state to continue from. It is saved with the file's generation."""

    position: Position = field(default_factory=Position)
    at: int | None = None  # the time of the last record that had one
    tip: str | None = None  # the id of the last entry of the conversation
    records: int = 0
    faults: dict[int, int] = {}  # how often each bad line has been seen, by its checksum
    packed: bool = False  # its last bytes came from a file that was compressed, or not UTF-8
    reader: msgspec.Raw = _NO_STATE
    unknown: dict[str, int] = {}  # how many records there were of each type that the parser does not know
    # Moorage dates the records of a handoff a millisecond apart. Within those records, this is the time of the first.
    handed_at: int | None = None
    checkpoint: Checkpoint | None = None  # set only for a journal


def cursor_of(stored: Generation | Chunk | None) -> Cursor:
    try:
        return msgspec.json.decode(stored.cursor, type=Cursor) if stored else Cursor()
    except ValueError:
        raise Damaged("the store's note of how far a file was read is damaged") from None


class FileParser:
    """The base of the file parsers. It only counts the bytes, which is all that an opaque file needs."""

    def __init__(self, role: FileRole, cursor: Cursor, on_damage: OnDamage) -> None:
        self.role = role
        self.cursor = cursor
        self.on_damage = on_damage
        self.entries: list[NewEntry] = []
        self.allowed_starts: set[int] | None = None  # if set, the starts of the records that are not withheld

    def feed(self, data: bytes) -> None:
        self.cursor.position.offset += len(data)

    def finish(self) -> None:
        """Parse whatever is buffered, because the file ends here for now."""

    def flush_into(self, chunk: Chunk) -> None:
        """Move everything that was parsed since the previous chunk into `chunk`."""
        chunk.entries, self.entries = self.entries, []
        chunk.cursor = msgspec.json.encode(self.cursor)


class TextParser(FileParser):
    """Parses a tool's full output, saved beside the transcript, into searchable pieces."""

    def __init__(self, role: FileRole, cursor: Cursor, on_damage: OnDamage) -> None:
        super().__init__(role, cursor, on_damage)
        self._pending = b""

    def feed(self, data: bytes) -> None:
        self._pending += data
        while len(self._pending) > _TEXT_ENTRY_BYTES:
            line_end, word_end = (
                self._pending.rfind(separator, 0, _TEXT_ENTRY_BYTES) + 1 for separator in (b"\n", b" ")
            )
            self._take(line_end or word_end or _TEXT_ENTRY_BYTES)

    def finish(self) -> None:
        if self._pending:
            self._take(len(self._pending))

    def _take(self, length: int) -> None:
        data, self._pending = self._pending[:length], self._pending[length:]
        position = self.cursor.position
        name = codec.replace_surrogates(str(self.role.side))
        text = data.decode(errors="replace")
        fingerprint = values.digest(f"{name} {position.offset} {text}")
        self.entries.append(
            NewEntry(fingerprint, position.offset, length, name, flags=PLAIN_TEXT, words=index_text(text))
        )
        position.offset += length


class JsonLinesParser(FileParser):
    """Parses JSON lines. Each record becomes an entry, whether or not its agent's parser knows the type."""

    def __init__(self, role: FileRole, cursor: Cursor, on_damage: OnDamage) -> None:
        super().__init__(role, cursor, on_damage)
        parser_type = AGENTS[role.session.agent].parser
        self.agent_parser = parser_type(role, None if cursor.reader == _NO_STATE else bytes(cursor.reader))
        self._splitter = Splitter(self.cursor.position, parser_type.is_record, on_damage)
        self._replies: dict[int, Reply] = {}
        self._latest_time = times.latest_plausible()
        self._remotes = RemoteFinder()
        self._tools = FactReader()

    def feed(self, data: bytes) -> None:
        self._read(self._splitter.feed(data))

    def finish(self) -> None:
        self._read(self._splitter.finish())

    def replies(self) -> list[Reply]:
        """Return the replies that were parsed since the previous chunk."""
        return list(self._replies.values())

    def flush_into(self, chunk: Chunk) -> None:
        self.cursor.reader = msgspec.Raw(msgspec.json.encode(self.agent_parser.state))
        super().flush_into(chunk)
        chunk.replies, self._replies = self.replies(), {}
        facts = chunk.facts = self.agent_parser.facts
        self.agent_parser.facts = Facts()
        facts.remote, facts.likely_remote = normalised(facts.remote), normalised(facts.likely_remote)
        if (facts.started_at or 0) > self._latest_time:
            facts.started_at = None
        chunk.sound = self.cursor.records > sum(self.cursor.faults.values())

    def _read(self, records: Iterable[LocatedRecord]) -> None:
        cursor, allowed_starts = self.cursor, self.allowed_starts
        for number, start, length, record in records:
            is_withheld = allowed_starts is not None and start not in allowed_starts
            parsed = self._withhold(number, record) if is_withheld else self._parse_record(number, record)
            if cursor.handed_at or not cursor.records:
                self._track_handoff(record, parsed)
            cursor.records += 1
            entry = self._new_entry(parsed, record, start, length)
            if not is_withheld:
                self.entries.append(entry)
                if parsed.unknown_type is not None:
                    self._note_unknown(parsed.unknown_type)
            if parsed.reply:
                self._bill(parsed.reply, entry)
            for extra in parsed.more:
                extra_entry = self._new_entry(extra, record, start, length)
                if extra.content:  # which a withheld record never has
                    entry = extra_entry
                    self.entries.append(entry)
                if extra.reply:
                    self._bill(extra.reply, entry)

    def _track_handoff(self, record: Record, parsed: ParsedRecord) -> None:
        """Notice where the records that a handoff wrote begin and end."""
        cursor = self.cursor
        named, written_at = self.agent_parser.handoff_of(record) if cursor.records == 0 else (None, None)
        if origin := values.identifier(named):
            self.agent_parser.facts.goes_on_from = origin
            cursor.handed_at = times.from_record(written_at)
        elif cursor.handed_at and not 0 <= (parsed.at or 0) - cursor.handed_at <= cursor.records:
            cursor.handed_at = None

    def _new_entry(self, parsed: ParsedRecord, record: Record, start: int, length: int) -> NewEntry:
        cursor, content = self.cursor, parsed.content
        if parsed.at and parsed.at <= self._latest_time:
            cursor.at = parsed.at
        fingerprint = parsed.fingerprint or values.record_digest(record)
        if content is None:
            return NewEntry(fingerprint, start, length, parsed.id, parsed.parent_id, at=cursor.at)
        flags = parsed.view << VIEW_SHIFT | (HANDED_OVER if cursor.handed_at else 0)
        for part in content.parts:
            if part.kind == "text":
                flags |= PROSE
        parent_id = cursor.tip if parsed.id is None else parsed.parent_id  # a format without ids is one chain
        if not content.aside:
            cursor.tip = parsed.id or derived_id(fingerprint)
        facts = self.agent_parser.facts
        if facts.likely_remote is None:
            facts.likely_remote = self._remotes.follow(content)
        if facts.prompt is None and not (content.aside or parsed.inherited):
            facts.prompt = _title_of(content)
        words = index_text(content.text)
        entry = NewEntry(
            fingerprint, start, length, parsed.id, parent_id, content.kind, content.role, cursor.at, flags, words
        )
        entry.quotes, entry.echoes, entry.tools = parsed.quotes, parsed.echoes, self._tools.facts(content)
        return entry

    def _bill(self, reply: Reply, entry: NewEntry) -> None:
        if not reply.at or reply.at > self._latest_time:
            reply.at = self.cursor.at
        earlier = self._replies.setdefault(reply.key, reply)
        if earlier is not reply:
            ledger.merge(earlier, reply)
        if not (reply.echo or self.role.side):
            entry.replies += (reply.key,)

    def _note_unknown(self, kind: str) -> None:
        unknown, name = self.cursor.unknown, one_line(kind, 60) or "(none)"
        if name in unknown or len(unknown) < _MAX_UNKNOWN_TYPES:
            unknown[name] = unknown.get(name, 0) + 1

    def _withhold(self, number: int, record: Record) -> ParsedRecord:
        """Parse an erased record and drop all of its text. The parser has to see it to understand later records."""
        facts = self.agent_parser.facts
        before = facts.title, facts.title_rank, facts.prompt, dict(facts.leaf_titles)
        links_before = facts.branches, facts.pull_requests
        parsed = self._parse_record(number, record)
        facts.title, facts.title_rank, facts.prompt, facts.leaf_titles = before
        facts.branches, facts.pull_requests = links_before
        facts.likely_remote = None
        self.agent_parser.forget_text()
        for reply in filter(None, (extra.reply for extra in (parsed, *parsed.more))):
            reply.universal = True  # so that it is found among the erased sessions' replies
        more = [ParsedRecord(fingerprint=extra.fingerprint, reply=extra.reply) for extra in parsed.more]
        return ParsedRecord(at=parsed.at, fingerprint=parsed.fingerprint, reply=parsed.reply, more=more)

    def _parse_record(self, number: int, record: Record) -> ParsedRecord:
        try:
            parsed = self.agent_parser.parse(record)
        except values.BadUsage as error:
            self.on_damage(number, values.canonical(record), f"{error}; the line is kept, but not billed")
            return ParsedRecord(self.agent_parser.content(record))
        except Exception:  # whatever one record does to a parser, the others are still read
            reason = "a record of a known type but an unknown shape; kept, but not read"
            self.on_damage(number, str(number).encode(), reason)
            return ParsedRecord()
        for part in (parsed, *parsed.more):
            if part.reply and part.reply.has_negative_count():  # which would lower the totals
                part.reply = None
                reason = "a token count is negative; the line is kept, but not billed"
                self.on_damage(number, values.canonical(record), reason)
        return parsed


def _title_of(content: Content) -> str | None:
    """Return the title for a session that opens with this content, if it can give one."""
    if content.title:
        return titles.from_prompt(content.title)
    if content.role == "user" and not _COMMAND.fullmatch(content.text):
        return titles.from_prompt(content.text)
    return None


class DocumentParser(JsonLinesParser):
    """Parses one small JSON document, such as a title. It is read again in full whenever it changes."""

    def __init__(self, role: FileRole, cursor: Cursor, on_damage: OnDamage) -> None:
        super().__init__(role, cursor, on_damage)
        self._data = b""

    def feed(self, data: bytes) -> None:
        if len(self._data) <= limits.LINE_BYTES:
            self._data += data

    def finish(self) -> None:
        try:
            self.agent_parser.parse(values.as_dict(codec.decode(codec.as_text(self._data))))
            self.cursor.records, self.cursor.faults = 1, {}
        except Exception:
            if self._data.strip():
                self.on_damage(1, self._data, "not a JSON document; kept, but not read")


FILE_PARSERS: dict[str, Callable[[FileRole, Cursor, OnDamage], FileParser]] = {
    "lines": JsonLinesParser,
    "text": TextParser,
    "document": DocumentParser,
    "opaque": FileParser,
}
