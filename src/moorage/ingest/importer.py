"""Taking each changed file through its steps: whose is it, what of it is kept already, and then the rest."""

import os
import time
from contextlib import closing, suppress
from functools import cache, partial

import msgspec
from msgspec import Struct

from moorage.agents.base.agent import Agent
from moorage.agents.base.parser import FileRole
from moorage.agents.base.sources import SourceSession, TitleIndex
from moorage.core import limits, times
from moorage.core.codec import mend_text
from moorage.core.errors import Damaged, MoorageError
from moorage.core.model import Facts, Problem, SessionName
from moorage.formats import values
from moorage.formats.json_lines import Position, Splitter
from moorage.formats.values import digest
from moorage.ingest import erased_lines, generations, identify, journals
from moorage.ingest.commit_thread import CommitThread
from moorage.ingest.discovery import Found, file_problem, journaled_sessions, signature
from moorage.ingest.erased_lines import Mask
from moorage.ingest.generations import Blocks, Match
from moorage.ingest.parse import FILE_PARSERS, Checkpoint, FileParser, cursor_of
from moorage.ingest.progress import Progress, Report
from moorage.ingest.source_files import OpenFile, Origin, Unreadable
from moorage.store import blocks, sources, tombstones
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Database
from moorage.store.sources import JOURNAL, Generation
from moorage.store.sync_batch import Chunk, Seen
from moorage.store.sync_commits import Overtaken

_CHUNK_BYTES = 2 * 2**20
_SETTLING_SECONDS = 0.02  # a file's times move in steps
_FILE_WEIGHT = 4096  # what a file costs a batch, however little of it is new


class _Incoming(Struct):
    """The bytes that are to be stored as one of a session's files."""

    role: FileRole
    slot: str
    read: Blocks
    modified_at: int
    is_packed: bool = False
    checkpoint: Checkpoint | None = None  # of a journal
    match: Match | None = None  # set if it is already known which stored generation these bytes continue

    @classmethod
    def of(cls, file: OpenFile, role: FileRole, slot: str, read: Blocks) -> "_Incoming":
        return cls(role, slot, read, file.status.st_mtime_ns // 1_000_000, file.packing is not None)


class Importer:
    """One sync's reading. The caller holds the sync lock."""

    def __init__(self, database: Database, origin: Origin, progress: Progress, reimport: bool, revive: bool) -> None:
        self._database = database
        self._origin, self._machine = origin, origin.machine
        self._progress = progress
        self._reimport = reimport
        with database.read() as transaction:
            marked = tombstones.serial(transaction)
        self._revives, self._withholds = revive and marked > 0, not revive and marked > 0
        self._writer = CommitThread(database, origin.machine, marked)
        self._checkout_of = cache(origin.checkout_of)
        self._erasures = erased_lines.Erasures(database)
        self._identifier = identify.Identifier(origin.agents())
        self._skipped: list[str] = []
        self._read_paths: set[str] = set()
        self._signatures: dict[bytes, str] = {}
        self._in_flight: set[tuple[SessionName, str]] = set()
        self._is_whole: dict[SessionName, bool] = {}  # of the transcripts read so far, which may be uncommitted
        self._wholly_erased: set[SessionName] = set()  # their transcripts hold nothing but erased lines
        self._done = self._total = 0

    def run(self, files: list[Found], problems: dict[int, Problem]) -> None:
        with self._database.read() as transaction:
            paths = [] if self._reimport else [found.path for found in files]
            self._signatures = sources.signatures(transaction, self._machine, paths)
        self._total = sum(found.size for found in files)
        self._writer.batch.problems |= problems
        self._origin.expect(files)
        with self._writer.running():
            for found in files:
                done = self._done
                self._try(found)
                self._advance(done + found.size - self._done, _FILE_WEIGHT)

    def report(self) -> Report:
        written = self._writer.written
        return Report(len(self._read_paths), len(written.sessions), written.entries, written.problems, self._skipped)

    def _try(self, found: Found) -> None:
        try:
            if found.is_journaled and self._read_journaled(found):
                return
            with closing(self._origin.open(found)) as file:
                seen = Seen(found.path, signature(file.status) + ("" if file.is_settled else " unsettled"))
                if self._earlier_signature(found) != signature(file.status):  # or a rival sync has read it meanwhile
                    with suppress(_Erased):
                        self._read(found, file, seen)
                    self._writer.batch.seen.append(seen)
        except (FileNotFoundError, _Changed):
            pass
        except OSError as error:
            self._complain(found, f"cannot be read ({error.strerror})")
        except (Unreadable, Damaged) as error:
            self._complain(found, str(error))
        except (MoorageError, Overtaken):
            raise
        except Exception as error:  # one odd file must not keep all the others from being read
            self._complain(found, f"Moorage could not read this file ({type(error).__name__}); not kept")

    def _read_journaled(self, found: Found) -> bool:
        """Read a database or a document. Return False if it is neither, and is to be read as a transcript after all."""
        with self._database.read() as transaction:
            known = {} if self._reimport else sources.signatures_within(transaction, self._machine, found.path)
        is_recognised, fault = False, None
        try:
            for session in journaled_sessions(found):
                is_recognised = True
                seen = Seen(f"{found.path}#{session.role.session.id}", str(digest(session.stamp or found.signature)))
                if not session.stamp or known.get(os.fsencode(seen.path)) != seen.signature:
                    with suppress(_Erased):
                        self._keep_journal(found, session, seen)
                    self._writer.batch.seen.append(seen)
        except (ValueError, RecursionError) as error:
            is_recognised, fault = True, str(error)
            self._complain(found, fault)
        if is_recognised or not found.is_named:
            is_settled = time.time() - found.modified > _SETTLING_SECONDS
            signed = found.signature + ("" if is_settled else " unsettled")
            self._writer.batch.seen.append(Seen(found.path, signed, fault=fault))
        return is_recognised or not found.is_named

    def _keep_journal(self, found: Found, session: SourceSession, seen: Seen) -> None:
        self._await_commit_of(session.role.session, JOURNAL)
        versions = session.message_versions()
        checkpoint = journals.checkpoint(session, versions)
        with self._database.read() as transaction:
            appendix = None if self._reimport else journals.appendix(transaction, session, versions)
            file = None if appendix else journals.rewritten(transaction, session, found.modified)
        if appendix:
            incoming = _Incoming(session.role, JOURNAL, appendix.blocks, int(found.modified * 1000))
            incoming.checkpoint, incoming.match = checkpoint, Match(appendix.journal, grown=bool(appendix.lines))
            self._keep(found, incoming, seen)
        elif file:
            with closing(file):
                incoming = _Incoming.of(file, session.role, JOURNAL, file.raw_blocks)
                incoming.checkpoint = checkpoint
                self._keep(found, incoming, seen)

    def _await_commit_of(self, session: SessionName, slot: str) -> None:
        """The same file can come by two paths, and the second has to be compared with what was stored of the first."""
        if (session, slot) in self._in_flight:
            self._writer.drain()
            self._in_flight.clear()

    def _complain(self, found: Found, reason: str) -> None:
        self._writer.batch.problems |= file_problem(self._origin.shown(found.path), reason)

    def _earlier_signature(self, found: Found) -> str:
        return self._signatures.get(os.fsencode(found.path), "")

    def _read(self, found: Found, file: OpenFile, seen: Seen) -> None:
        if index := identify.title_index(file):
            self._read_titles(found, file, *index)
            return
        role = identify.side_role(file)
        if role is None:
            role, head = self._identifier.transcript_role(found, file)
            if role is None:
                seen.fault = identify.fault_of_unknown(found, file, head)
                if seen.fault:
                    self._complain(found, seen.fault)
                elif head.records:
                    self._skipped.append(found.path)
                return
        # Ids can come from file names, which need not be UTF-8.
        name = SessionName(*map(mend_text, msgspec.structs.astuple(role.session)))
        role = msgspec.structs.replace(role, session=name, parent_id=role.parent_id and mend_text(role.parent_id))
        if role.side is None:
            self._keep_transcript(found, file, role, seen)
        else:
            self._keep(found, _Incoming.of(file, role, sources.SIDE + role.side, file.raw_blocks), seen)

    def _keep_transcript(self, found: Found, file: OpenFile, role: FileRole, seen: Seen) -> None:
        kept = self._keep(found, _Incoming.of(file, role, sources.TRANSCRIPT, file.blocks), seen)
        if file.fault:
            self._complain(found, file.fault)
        # A packed file is kept too, to come back byte for byte, unless the agent's plain file was seen first.
        if file.packing and not kept.is_partial and cursor_of(kept).packed:
            slot = sources.Original(kept.number, kept.size, file.status.st_size, file.packing == "zstd").slot
            opaque = FileRole(role.session, None, form="opaque")
            self._keep(found, _Incoming.of(file, opaque, slot, file.raw_blocks), Seen(found.path, ""))

    def _keep(self, found: Found, incoming: _Incoming, seen: Seen) -> Generation | Chunk:
        """Store what is new in a file. Return the generation that it is, or the last chunk that was added to that."""
        role, slot, read = incoming.role, incoming.slot, incoming.read
        self._await_commit_of(role.session, slot)
        self._in_flight.add((role.session, slot))
        match, next_number = (incoming.match, 0) if incoming.match else self._match(found, role, slot, read)
        kept = match.generation if match else None
        is_kept_already = match is not None and not match.grown
        source = erased_lines.Source(self._machine, seen.path, incoming.modified_at)
        mask = None if is_kept_already else self._mask(source, role, slot, read, kept)
        seen.generation, seen.revives = (role.session, slot, kept.number if kept else next_number), self._revives
        if kept and is_kept_already:
            seen.place = role.place if role.place != kept.place else None
            return kept
        self._read_paths.add(found.path)
        chunk = Chunk(
            *seen.generation,
            place=role.place or (kept.place if kept else None),
            form=role.form,
            modified_at=min(max(source.modified_at, 1), times.latest_plausible()),
            size_before=kept.size if kept else None,
            is_partial=mask is not None,
            revives=self._revives,
        )
        cursor = cursor_of(kept)
        cursor.packed, cursor.checkpoint = incoming.is_packed, None
        parser = FILE_PARSERS[role.form](role, cursor, partial(self._note_damage, found, role.session, cursor.faults))
        parser.only = mask.starts() if mask else None
        return self._copy(incoming, parser, chunk, kept, mask)

    def _mask(
        self, source: erased_lines.Source, role: FileRole, slot: str, read: Blocks, kept: Generation | None
    ) -> Mask | None:
        """None if all of the file may be kept. Raises _Erased if none of it may."""
        if not self._withholds:
            return None
        with self._database.read() as transaction:
            if role.form != "lines" and tombstones.among(transaction, role.session, [tombstones.of_slot(slot)]):
                raise _Erased
            is_whole = self._is_whole.get(role.session, tombstones.is_whole(transaction, role.session))
            is_erased = is_whole is None and bool(tombstones.last_seqs(transaction, [role.session]))
        is_erased |= is_whole is None and role.session in self._wholly_erased
        # Of side files, titles and logs of calls repeat the conversation; a log is still read for its tokens.
        repeats = role.side is not None and role.form in ("lines", "document") and (is_erased or is_whole is False)
        if repeats and (is_erased or role.form == "document"):
            raise _Erased
        if role.form != "lines":
            if kept is None and (withheld := self._erasures.side_file(source, role, slot)):
                self._writer.batch.withheld.append(withheld)
                raise _Erased
            return None
        mask = self._erasures.survey(source, role, cursor_of(kept), read)
        if mask.withheld:
            self._writer.batch.withheld.append(mask.withheld)
        if mask.hides_any and not (mask.kept or kept or repeats):
            self._wholly_erased.add(role.session)
            raise _Erased
        is_partial = mask.hides_any or repeats or bool(kept and kept.is_partial)
        if role.side is None:
            self._is_whole[role.session] = not is_partial
        return mask if is_partial else None

    def _match(self, found: Found, role: FileRole, slot: str, read: Blocks) -> tuple[Match | None, int]:
        with self._database.read() as transaction:
            kept = sources.of_slot(transaction, role.session, slot)
            if not kept:
                return None, 1
            next_number = kept[-1].number + 1
            kept = [generation for generation in kept if not (self._revives and generation.is_partial)]
            if role.form == "document":  # what it says now counts, even if it said so once before
                return generations.find(transaction, kept[-1:], read, None), next_number
            followed = sources.followed(transaction, self._machine, found.path)
            return generations.find(transaction, kept, read, followed), next_number

    def _copy(
        self, incoming: _Incoming, parser: FileParser, chunk: Chunk, kept: Generation | None, mask: Mask | None
    ) -> Chunk:
        """Pack the bytes that are not kept, and parse those that are not parsed, in one pass."""
        kept_size, parsed = kept.size if kept else 0, parser.cursor.position.offset
        start = parsed // BLOCK_BYTES * BLOCK_BYTES
        for block in incoming.read(start // BLOCK_BYTES):
            end = start + len(block)
            if chunk.size - (chunk.size_before or 0) >= _CHUNK_BYTES:
                chunk = self._hand_over(chunk, parser)
            stored = self._stored(kept, start, block, mask is not None) if kept and start < kept_size else b""
            if end > kept_size or mask:  # a half-written line is blank until it is whole
                blanked = mask.blank(start, block, stored) if mask else None
                self._writer.add_block(chunk, start // BLOCK_BYTES, block, blanked)
                chunk.size = end
            parser.feed(block[parsed - start :] if parsed > start else block)
            start = end
        if start < kept_size:
            raise _Changed
        chunk.size = start
        parser.finish()
        # Only the last chunk may have it: after a crash between two, the journal would lack rows that it vouches for.
        parser.cursor.checkpoint = None if mask else incoming.checkpoint
        self._hand_over(chunk, parser)
        return chunk

    def _stored(self, kept: Generation, start: int, block: bytes, is_wanted: bool) -> bytes:
        """A block that is partly kept is about to be replaced, so it must not have changed since it was compared."""
        with self._database.read() as transaction:
            number = start // BLOCK_BYTES
            if blocks.checksum(block[: kept.size - start]) != blocks.checksum_of(transaction, kept.key, number):
                raise _Changed
            return blocks.load(transaction, kept.key, number) if is_wanted else b""

    def _hand_over(self, chunk: Chunk, parser: FileParser) -> Chunk:
        """Add a finished chunk to the batch, and return the next."""
        parser.hand_over(chunk)
        facts = chunk.facts = chunk.facts or Facts()
        facts.checkout = self._checkout_of(facts.cwd) if facts.cwd else None
        if parser.role.parent_id:
            facts.parent_id, facts.parent_kind = parser.role.parent_id, "subagent"
        self._writer.batch.chunks.append(chunk)
        added = chunk.size - (chunk.size_before or 0)
        self._advance(added, added)
        return msgspec.structs.replace(chunk, size_before=chunk.size, blocks=[])

    def _advance(self, read: int, weight: int) -> None:
        self._done += read
        self._progress.reading(min(self._done, self._total), self._total)
        self._writer.batch.weight += weight
        self._writer.offer(self._total - self._done)

    def _read_titles(self, found: Found, file: OpenFile, agent: Agent, index: TitleIndex) -> None:
        splitter = Splitter(
            Position(), lambda record: index.id_field in record, partial(self._note_damage, found, agent.name, {})
        )
        located = [each for block in file.blocks() for each in splitter.feed(block)] + list(splitter.finish())
        for *_, record in located:
            session_id, title = (
                values.identifier(record.get(index.id_field)),
                values.title(record.get(index.title_field)),
            )
            if not (session_id and title):
                continue
            self._writer.batch.titles[session_id, agent.name] = title

    def _note_damage(self, found: Found, whose: object, seen: dict[int, int], line: int, data: bytes, why: str) -> None:
        # Known by its bytes, not its place, so that it is not reported again when its file is moved or re-saved.
        fault = blocks.checksum(data.strip())
        if 0 in seen or sum(seen.values()) >= limits.PROBLEMS_PER_FILE:
            fault, why = 0, f"over {limits.PROBLEMS_PER_FILE:,} bad lines; the rest are kept, but not listed"
        seen[fault] = seen.get(fault, 0) + 1
        key = digest(f"{whose} {fault} {seen[fault] if fault else 0}")
        self._writer.batch.problems.setdefault(key, Problem(self._origin.shown(found.path), line, why))


class _Erased(Exception):
    """The file holds nothing but what was erased."""


class _Changed(Exception):
    """The file was rewritten while it was being read. The next sync takes it as it then is."""
