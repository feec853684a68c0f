"""Importing each changed file: identify its session, compare it with what is stored, and store the rest."""

import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial

import msgspec
from msgspec import Struct

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.parser import FileRole
from moorage.agents.base.sources import SourceSession, TitleIndex
from moorage.core import limits, times
from moorage.core.codec import replace_surrogates
from moorage.core.errors import Damaged, MoorageError
from moorage.core.model import Facts, Problem, SessionName
from moorage.formats import values
from moorage.formats.json_lines import Position, Splitter
from moorage.formats.values import digest
from moorage.ingest import erased_lines, generations, identify, import_order, journals
from moorage.ingest.changed_sessions import ChangedSessions
from moorage.ingest.commit_thread import CommitThread
from moorage.ingest.discovery import FILE_WEIGHT, DiscoveredFile, file_problem, signature
from moorage.ingest.erased_lines import Mask
from moorage.ingest.generations import BlockReader, Match
from moorage.ingest.parse import FILE_PARSERS, Checkpoint, FileParser, cursor_of
from moorage.ingest.parse_ahead import CHUNK_BYTES, ParsedFile, Workers
from moorage.ingest.progress import Progress, Report
from moorage.ingest.source_files import FileChanged, OpenFile, Origin, Unreadable
from moorage.store import blocks, sources, tombstones
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Database
from moorage.store.sources import JOURNAL, Generation
from moorage.store.sync_batch import Chunk, SyncedFile
from moorage.store.sync_commits import StaleBatch


class _Incoming(Struct):
    """The bytes that are to be stored as one of a session's files."""

    role: FileRole
    slot: str
    read_blocks: BlockReader
    modified_at: int
    is_packed: bool = False
    checkpoint: Checkpoint | None = None  # set only for a journal
    # Store the checkpoint even if no line is new. An agent can save an old row again without changing it, and the
    # stored checkpoint would then send every later check of the old rows through the whole journal.
    renews_checkpoint: bool = False
    match: Match | None = None  # set if it is already known which stored generation these bytes continue

    @classmethod
    def of(cls, file: OpenFile, role: FileRole, slot: str, read_blocks: BlockReader) -> "_Incoming":
        return cls(role, slot, read_blocks, file.status.st_mtime_ns // 1_000_000, file.packing is not None)


class Importer:
    """Imports the changed files of one sync. The caller holds the sync lock."""

    def __init__(self, database: Database, origin: Origin, progress: Progress, reimport: bool, revive: bool) -> None:
        self._database = database
        self._origin, self._machine = origin, origin.machine
        self._progress = progress
        self._reimport = reimport
        with database.read() as transaction:
            tombstone_serial = tombstones.serial(transaction)
        self._revives = revive and tombstone_serial > 0
        self._withholds = not revive and tombstone_serial > 0
        self._writer = CommitThread(database, origin.machine, tombstone_serial)
        self._changed_sessions = ChangedSessions(database, origin, self._writer, self._store_session, reimport=reimport)
        self._checkout_of = cache(origin.checkout_of)
        self._erasures = erased_lines.Erasures(database)
        self._identifier = identify.FileIdentifier(origin.agents())
        self._skipped: list[str] = []
        self._prompt_logs: list[DiscoveredFile] = []
        self._read_paths: set[str] = set()
        self._signatures: dict[bytes, str] = {}
        self._in_flight: set[tuple[SessionName, str]] = set()
        self._is_whole: dict[SessionName, bool] = {}  # for the transcripts read so far, which may be uncommitted
        self._wholly_erased: set[SessionName] = set()  # their transcripts hold nothing but erased lines
        self._done = self._total = 0
        self._parsed_ahead: ParsedFile | None = None  # of the file that is being imported

    def import_files(self, files: list[DiscoveredFile], problems: dict[int, Problem]) -> None:
        with self._database.read() as transaction:
            paths = [] if self._reimport else [discovered.path for discovered in files]
            self._signatures = sources.signatures(transaction, self._machine, paths)
            first_free_key = transaction.next_free_key("entries")
        self._total = sum(discovered.size for discovered in files)
        self._writer.batch.problems |= problems
        self._origin.expect(files)
        # What is kept of an erased session's side files depends on its transcript, which discovery lists before them.
        is_any_order = self._origin.is_local and not (self._withholds or self._revives or self._reimport)
        stages = import_order.stages(files, first_free_key) if is_any_order else [import_order.Stage(files)]
        unsynced = [file for stage in stages for file in stage.files if not self._earlier_signature(file)]
        workers = Workers()
        with workers.parsing(unsynced if self._origin.is_local and not self._reimport else []), self._writer.running():
            for stage in stages:
                self._writer.use_keys(stage.keys)
                for discovered in stage.files:
                    done = self._done
                    self._parsed_ahead = workers.take(discovered)
                    self._try_import(discovered)
                    self._advance(done + discovered.size - self._done, FILE_WEIGHT)
            # These come last, because they are only for the sessions that have no transcript.
            for discovered in self._prompt_logs:
                with self._reporting_failure(discovered), closing(self._origin.open(discovered)) as file:
                    self._changed_sessions.read_prompt_log(discovered, file, revives=self._revives)

    def report(self) -> Report:
        written = self._writer.written
        return Report(len(self._read_paths), len(written.sessions), written.entries, written.problems, self._skipped)

    def _try_import(self, discovered: DiscoveredFile) -> None:
        with self._reporting_failure(discovered):
            if discovered.is_journaled and self._changed_sessions.read(discovered, self._earlier_signature(discovered)):
                return
            with closing(self._origin.open(discovered)) as file:
                seen = SyncedFile(discovered.path, signature(file.status) + ("" if file.is_settled else " unsettled"))
                if self._earlier_signature(discovered) == signature(file.status):  # another sync has read it meanwhile
                    return
                if self._origin.is_local and identify.prompt_log(file):
                    self._prompt_logs.append(discovered)
                    return
                with suppress(_Erased):
                    self._import_file(discovered, file, seen)
                self._writer.batch.seen.append(seen)

    @contextmanager
    def _reporting_failure(self, discovered: DiscoveredFile) -> Iterator[None]:
        """Report any failure as a problem with one file, so that the others are still imported."""
        try:
            yield
        except (FileNotFoundError, FileChanged):
            pass
        except OSError as error:
            self._report_problem(discovered, f"cannot be read ({error.strerror})")
        except (Unreadable, Damaged) as error:
            self._report_problem(discovered, str(error))
        except (MoorageError, StaleBatch):
            raise
        except Exception as error:  # one odd file must not keep all the others from being read
            self._report_problem(discovered, f"Moorage could not read this file ({type(error).__name__}); not kept")

    def _store_session(
        self, discovered: DiscoveredFile, session: SourceSession, seen: SyncedFile, *, is_quick: bool
    ) -> None:
        self._await_commit_of(session.role.session, JOURNAL)
        with self._database.read() as transaction:
            tail = journals.quick_tail(transaction, session) if is_quick else None
            if tail is None and not self._reimport:
                tail = journals.new_tail(transaction, session)
            file = None if tail else journals.compare_in_full(transaction, session, discovered.modified)
        with suppress(_Erased):
            if tail:
                incoming = _Incoming(session.role, JOURNAL, tail.blocks, int(discovered.modified * 1000))
                incoming.checkpoint = tail.checkpoint
                incoming.match = Match(tail.journal, grown=bool(tail.lines))
                self._store(discovered, incoming, seen)
            elif file:
                with closing(file):
                    incoming = _Incoming.of(file, session.role, JOURNAL, file.raw_blocks)
                    incoming.checkpoint = journals.checkpoint(session)
                    incoming.renews_checkpoint = bool(session.quick_stamp) and not self._reimport
                    self._store(discovered, incoming, seen)
        self._writer.batch.seen.append(seen)

    def _await_commit_of(self, session: SessionName, slot: str) -> None:
        """Wait until anything pending for this slot is committed.

        The same file can be reached by two paths, and the second has to be compared with what was stored of the first.
        """
        if (session, slot) in self._in_flight:
            self._writer.drain()
            self._in_flight.clear()

    def _report_problem(self, discovered: DiscoveredFile, reason: str) -> None:
        self._writer.batch.problems |= file_problem(self._origin.display_path(discovered.path), reason)

    def _earlier_signature(self, discovered: DiscoveredFile) -> str:
        return self._signatures.get(os.fsencode(discovered.path), "")

    def _import_file(self, discovered: DiscoveredFile, file: OpenFile, seen: SyncedFile) -> None:
        if index := identify.title_index(file):
            self._read_titles(discovered, file, *index)
            return
        if self._parsed_ahead and signature(file.status) != discovered.signature:
            self._parsed_ahead = None
        role = self._parsed_ahead.role if self._parsed_ahead else identify.side_role(file)
        if role is None:
            role, head = self._identifier.transcript_role(discovered, file)
            if role is None:
                seen.fault = identify.fault_of_unknown(discovered, file, head)
                if seen.fault:
                    self._report_problem(discovered, seen.fault)
                elif head.records:
                    self._skipped.append(discovered.path)
                return
        # Ids can come from file names, which need not be UTF-8.
        name = SessionName(*map(replace_surrogates, msgspec.structs.astuple(role.session)))
        role = msgspec.structs.replace(
            role, session=name, parent_id=role.parent_id and replace_surrogates(role.parent_id)
        )
        if role.side is None:
            self._store_transcript(discovered, file, role, seen)
        else:
            self._store(discovered, _Incoming.of(file, role, sources.SIDE + role.side, file.raw_blocks), seen)

    def _store_transcript(self, discovered: DiscoveredFile, file: OpenFile, role: FileRole, seen: SyncedFile) -> None:
        stored = self._store(discovered, _Incoming.of(file, role, sources.TRANSCRIPT, file.blocks), seen)
        if file.fault:
            self._report_problem(discovered, file.fault)
        # A compressed or re-encoded file is also stored as it is, so that it can be restored byte for byte, unless the
        # agent's plain file was seen first.
        if file.packing and not stored.is_partial and cursor_of(stored).packed:
            slot = sources.Original(stored.number, stored.size, file.status.st_size, file.packing == "zstd").slot
            opaque = FileRole(role.session, None, form="opaque")
            self._store(discovered, _Incoming.of(file, opaque, slot, file.raw_blocks), SyncedFile(discovered.path, ""))
        # Of a transcript with erased lines, the linked files may show what those lines did.
        side_files = AGENTS[role.session.agent].side_files
        if side_files and self._origin.is_local and not stored.is_partial:
            for path, side in side_files.linked(file.path, role, bytes(cursor_of(stored).reader)):
                self._store_linked(str(path), FileRole(role.session, None, side, "opaque", role.parent_id))

    def _store_linked(self, path: str, role: FileRole) -> None:
        """Store a side file that lies apart from its transcript, unless it is a link or has not changed."""
        try:
            status = os.lstat(path)
        except OSError:
            return
        discovered = DiscoveredFile(path, signature(status), status.st_size, status.st_mtime, expected=True)
        seen = SyncedFile(f"{path}#{role.session.id}", discovered.signature)  # sessions can share the file
        with self._database.read() as transaction:
            earlier = sources.signatures(transaction, self._machine, [] if self._reimport else [seen.path])
        if stat.S_ISREG(status.st_mode) and seen.signature not in earlier.values():
            with self._reporting_failure(discovered), suppress(_Erased), closing(OpenFile(path)) as file:
                self._store(discovered, _Incoming.of(file, role, f"{sources.SIDE}{role.side}", file.raw_blocks), seen)
                self._writer.batch.seen.append(seen)

    def _store(self, discovered: DiscoveredFile, incoming: _Incoming, seen: SyncedFile) -> Generation | Chunk:
        """Store what is new in a file. Return the generation that it is, or the last chunk that was added to that."""
        role, slot, read_blocks = incoming.role, incoming.slot, incoming.read_blocks
        self._await_commit_of(role.session, slot)
        self._in_flight.add((role.session, slot))
        match, next_number = (incoming.match, 0) if incoming.match else self._match(discovered, role, slot, read_blocks)
        stored = match.generation if match else None
        is_stored_already = match is not None and not match.grown
        if stored and is_stored_already and incoming.renews_checkpoint and cursor_of(stored).checkpoint:
            is_stored_already, incoming.modified_at = False, stored.modified_at
        source = erased_lines.SourceFile(self._machine, seen.path, incoming.modified_at)
        mask = None if is_stored_already else self._mask(source, role, slot, read_blocks, stored)
        seen.generation = role.session, slot, stored.number if stored else next_number
        seen.revives = self._revives
        if stored and is_stored_already:
            seen.place = role.place if role.place != stored.place else None
            return stored
        self._read_paths.add(discovered.path)
        chunk = Chunk(
            *seen.generation,
            place=role.place or (stored.place if stored else None),
            form=role.form,
            modified_at=min(max(source.modified_at, 1), times.latest_plausible()),
            size_before=stored.size if stored else None,
            is_partial=mask is not None,
            revives=self._revives,
        )
        if self._parsed_ahead and self._parsed_ahead.role == role and stored is None and mask is None:
            return self._store_parsed(self._parsed_ahead, chunk)
        cursor = cursor_of(stored)
        cursor.packed = incoming.is_packed
        cursor.checkpoint = None
        parser = FILE_PARSERS[role.form](
            role, cursor, partial(self._note_damage, discovered, role.session, cursor.faults)
        )
        parser.allowed_starts = mask.starts() if mask else None
        return self._store_new_bytes(incoming, parser, chunk, stored, mask)

    def _mask(
        self,
        source: erased_lines.SourceFile,
        role: FileRole,
        slot: str,
        read_blocks: BlockReader,
        stored: Generation | None,
    ) -> Mask | None:
        """Return the mask of a file with erased parts, or None if all of it may be stored.

        Raise _Erased if none may.
        """
        if not self._withholds:
            return None
        with self._database.read() as transaction:
            if role.form != "lines" and tombstones.erased_among(transaction, role.session, [tombstones.of_slot(slot)]):
                raise _Erased
            is_whole = self._is_whole.get(role.session, tombstones.has_unblanked_transcript(transaction, role.session))
            is_erased = is_whole is None and bool(tombstones.last_seqs(transaction, [role.session]))
        is_erased |= is_whole is None and role.session in self._wholly_erased
        # Titles and call logs among the side files repeat the conversation. A log is still read for its tokens.
        repeats = role.side is not None and role.form in ("lines", "document") and (is_erased or is_whole is False)
        if repeats and (is_erased or role.form == "document"):
            raise _Erased
        if role.form != "lines":
            withheld = self._erasures.side_file(source, role, slot) if stored is None else None
            if withheld:
                self._writer.batch.withheld.append(withheld)
                raise _Erased
            return None
        mask = self._erasures.build_mask(source, role, cursor_of(stored), read_blocks)
        if mask.withheld:
            self._writer.batch.withheld.append(mask.withheld)
        if mask.hides_any and not (mask.allowed or stored or repeats):
            self._wholly_erased.add(role.session)
            raise _Erased
        is_partial = mask.hides_any or repeats or bool(stored and stored.is_partial)
        if role.side is None:
            self._is_whole[role.session] = not is_partial
        return mask if is_partial else None

    def _match(
        self, discovered: DiscoveredFile, role: FileRole, slot: str, read_blocks: BlockReader
    ) -> tuple[Match | None, int]:
        """Return the stored generation that a file matches, if any, and the number that a new generation would get."""
        with self._database.read() as transaction:
            stored = sources.of_slot(transaction, role.session, slot)
            if not stored:
                return None, 1
            next_number = stored[-1].number + 1
            stored = [generation for generation in stored if not (self._revives and generation.is_partial)]
            if role.form == "document":  # only the latest version counts, even if an older one had the same bytes
                return generations.find(transaction, stored[-1:], read_blocks, None), next_number
            followed = sources.last_matched_key(transaction, self._machine, discovered.path)
            return generations.find(transaction, stored, read_blocks, followed), next_number

    def _store_new_bytes(
        self, incoming: _Incoming, parser: FileParser, chunk: Chunk, stored: Generation | None, mask: Mask | None
    ) -> Chunk:
        """Compress the bytes that are not stored yet, and parse those that are not parsed yet, in one pass."""
        stored_size = stored.size if stored else 0
        parsed = parser.cursor.position.offset
        start = parsed // BLOCK_BYTES * BLOCK_BYTES
        for block in incoming.read_blocks(start // BLOCK_BYTES):
            end = start + len(block)
            if chunk.size - (chunk.size_before or 0) >= CHUNK_BYTES:
                parser.flush_into(chunk)
                chunk = self._finish_chunk(chunk, parser.role)
            stored_bytes = (
                self._check_stored_block(stored, start, block, mask is not None)
                if stored and start < stored_size
                else b""
            )
            if end > stored_size or mask:  # a half-written line is blank until it is whole
                blanked = mask.blank(start, block, stored_bytes) if mask else None
                self._writer.add_block(chunk, start // BLOCK_BYTES, block, blanked)
                chunk.size = end
            parser.feed(block[parsed - start :] if parsed > start else block)
            start = end
        if start < stored_size:
            raise FileChanged
        chunk.size = start
        parser.finish()
        # Only the last chunk may have it: after a crash between two, the journal would lack rows that it vouches for.
        parser.cursor.checkpoint = None if mask else incoming.checkpoint
        parser.flush_into(chunk)
        self._finish_chunk(chunk, parser.role)
        return chunk

    def _store_parsed(self, parsed: ParsedFile, chunk: Chunk) -> Chunk:
        """Store the chunks that a worker has made of a new file, and return the last."""
        for made in parsed.chunks:
            chunk.size, chunk.blocks, chunk.cursor, chunk.sound = made.size, made.blocks, made.cursor, made.sound
            chunk.entries, chunk.replies, chunk.facts = made.entries, made.replies, made.facts
            last, chunk = chunk, self._finish_chunk(chunk, parsed.role)
        return last

    def _check_stored_block(self, stored: Generation, start: int, block: bytes, needs_bytes: bool) -> bytes:
        """Check that a partly stored block has not changed since it was compared, because it is about to be replaced.

        Return its stored bytes if `needs_bytes` is set.
        """
        with self._database.read() as transaction:
            number = start // BLOCK_BYTES
            if blocks.checksum(block[: stored.size - start]) != blocks.checksum_of(transaction, stored.key, number):
                raise FileChanged
            return blocks.load(transaction, stored.key, number) if needs_bytes else b""

    def _finish_chunk(self, chunk: Chunk, role: FileRole) -> Chunk:
        """Add a finished chunk to the batch, and return the next."""
        facts = chunk.facts = chunk.facts or Facts()
        facts.checkout = self._checkout_of(facts.cwd) if facts.cwd else None
        if role.parent_id:
            facts.parent_id, facts.parent_kind = role.parent_id, "subagent"
        self._writer.batch.chunks.append(chunk)
        added = chunk.size - (chunk.size_before or 0)
        self._advance(added, added)
        return msgspec.structs.replace(chunk, size_before=chunk.size, blocks=[])

    def _advance(self, bytes_read: int, weight: int) -> None:
        self._done += bytes_read
        self._progress.reading(min(self._done, self._total), self._total)
        self._writer.batch.weight += weight
        self._writer.flush_if_full(self._total - self._done)

    def _read_titles(self, discovered: DiscoveredFile, file: OpenFile, agent: Agent, index: TitleIndex) -> None:
        splitter = Splitter(
            Position(), lambda record: index.id_field in record, partial(self._note_damage, discovered, agent.name, {})
        )
        located = [item for block in file.blocks() for item in splitter.feed(block)] + list(splitter.finish())
        for *_, record in located:
            session_id = values.identifier(record.get(index.id_field))
            title = values.title(record.get(index.title_field))
            if session_id and title:
                self._writer.batch.titles[session_id, agent.name] = title

    def _note_damage(
        self, discovered: DiscoveredFile, owner: object, counts: dict[int, int], line: int, data: bytes, reason: str
    ) -> None:
        # A bad line is identified by its bytes, so that it is not reported again when its file is moved or re-saved.
        fault = blocks.checksum(data.strip())
        if 0 in counts or sum(counts.values()) >= limits.PROBLEMS_PER_FILE:
            fault, reason = 0, f"over {limits.PROBLEMS_PER_FILE:,} bad lines; the rest are kept, but not listed"
        counts[fault] = counts.get(fault, 0) + 1
        key = digest(f"{owner} {fault} {counts[fault] if fault else 0}")
        self._writer.batch.problems.setdefault(key, Problem(self._origin.display_path(discovered.path), line, reason))


class _Erased(Exception):
    """The file holds nothing but what was erased."""
