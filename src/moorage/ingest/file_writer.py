"""Storing what is new in one file: comparing it with what is stored, then parsing and compressing the rest."""

from functools import cache, partial
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from moorage.agents.base.parser import FileRole
from moorage.core import limits, times
from moorage.core.model import Facts, Problem, SessionName
from moorage.formats.values import digest
from moorage.ingest import generations
from moorage.ingest.commit_thread import CommitThread
from moorage.ingest.discovery import DiscoveredFile
from moorage.ingest.generations import BlockReader, Match
from moorage.ingest.parse import FILE_PARSERS, Checkpoint, FileParser, cursor_of
from moorage.ingest.parse_ahead import CHUNK_BYTES, ParsedFile
from moorage.ingest.progress import Progress
from moorage.ingest.source_files import FileChanged, OpenFile, Origin
from moorage.store import blocks, sources
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Database
from moorage.store.sources import Generation
from moorage.store.sync_batch import Chunk, SyncedFile

if TYPE_CHECKING:
    from moorage.ingest.erased_files import ErasedFiles
    from moorage.ingest.erased_lines import Mask


class Incoming(Struct):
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
    parsed: ParsedFile | None = None  # set if a worker has parsed them already

    @classmethod
    def of(cls, file: OpenFile, role: FileRole, slot: str, read_blocks: BlockReader) -> "Incoming":
        return cls(role, slot, read_blocks, file.status.st_mtime_ns // 1_000_000, file.packing is not None)


class FileWriter:
    """Adds the new bytes of one sync's files to its batches, and reports the progress."""

    def __init__(
        self, database: Database, origin: Origin, commits: CommitThread, progress: Progress, *, revive: bool
    ) -> None:
        """With `revive`, what was erased is stored again."""
        self._database = database
        self._origin, self._machine = origin, origin.machine
        self._commits = commits
        self._progress = progress
        self.has_erasures = commits.batch.tombstone_serial > 0
        self.revives = revive and self.has_erasures
        self._erased_files: ErasedFiles | None = None
        if self.has_erasures and not revive:
            from moorage.ingest import erased_files

            self._erased_files = erased_files.ErasedFiles(database, commits)
        self._checkout_of = cache(origin.checkout_of)
        self._in_flight: set[tuple[SessionName, str]] = set()
        self.read_paths: set[str] = set()
        self.done_bytes = self.total_bytes = 0

    def store(self, discovered: DiscoveredFile, incoming: Incoming, seen: SyncedFile) -> Generation | Chunk:
        """Store what is new in a file. Return the generation that it is, or the last chunk that was added to that.

        Raise Erased if it holds nothing but what was erased.
        """
        role, slot, read_blocks = incoming.role, incoming.slot, incoming.read_blocks
        self.await_commit_of(role.session, slot)
        self._in_flight.add((role.session, slot))
        match, next_number = (incoming.match, 0) if incoming.match else self._match(discovered, role, slot, read_blocks)
        stored = match.generation if match else None
        is_stored_already = match is not None and not match.grown
        if stored and is_stored_already and incoming.renews_checkpoint and cursor_of(stored).checkpoint:
            is_stored_already, incoming.modified_at = False, stored.modified_at
        mask = None
        if self._erased_files and not is_stored_already:
            mask = self._erased_files.mask(seen.path, incoming.modified_at, role, slot, read_blocks, stored)
        seen.generation = role.session, slot, stored.number if stored else next_number
        seen.revives = self.revives
        if stored and is_stored_already:
            seen.place = role.place if role.place != stored.place else None
            return stored
        self.read_paths.add(discovered.path)
        chunk = Chunk(
            *seen.generation,
            place=role.place or (stored.place if stored else None),
            form=role.form,
            modified_at=min(max(incoming.modified_at, 1), times.latest_plausible()),
            size_before=stored.size if stored else None,
            is_partial=mask is not None,
            revives=self.revives,
        )
        if incoming.parsed and incoming.parsed.role == role and stored is None and mask is None:
            return self._store_parsed(incoming.parsed, chunk)
        cursor = cursor_of(stored)
        cursor.packed = incoming.is_packed
        cursor.checkpoint = None
        parser = FILE_PARSERS[role.form](
            role, cursor, partial(self.note_bad_line, discovered, role.session, cursor.faults)
        )
        parser.allowed_starts = mask.starts() if mask else None
        return self._store_new_bytes(incoming, parser, chunk, stored, mask)

    def await_commit_of(self, session: SessionName, slot: str) -> None:
        """Wait until anything pending for this slot is committed.

        The same file can be reached by two paths, and the second has to be compared with what was stored of the first.
        """
        if (session, slot) in self._in_flight:
            self._commits.drain()
            self._in_flight.clear()

    def _match(
        self, discovered: DiscoveredFile, role: FileRole, slot: str, read_blocks: BlockReader
    ) -> tuple[Match | None, int]:
        """Return the stored generation that a file matches, if any, and the number that a new generation would get."""
        with self._database.read() as transaction:
            stored = sources.of_slot(transaction, role.session, slot)
            if not stored:
                return None, 1
            next_number = stored[-1].number + 1
            stored = [generation for generation in stored if not (self.revives and generation.is_partial)]
            if role.form == "document":  # only the latest version counts, even if an older one had the same bytes
                return generations.find(transaction, stored[-1:], read_blocks, None), next_number
            followed = sources.last_matched_key(transaction, self._machine, discovered.path)
            return generations.find(transaction, stored, read_blocks, followed), next_number

    def _store_new_bytes(
        self, incoming: Incoming, parser: FileParser, chunk: Chunk, stored: Generation | None, mask: "Mask | None"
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
                self._commits.add_block(chunk, start // BLOCK_BYTES, block, blanked)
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
        self._commits.batch.chunks.append(chunk)
        added = chunk.size - (chunk.size_before or 0)
        self.advance(added, added)
        return msgspec.structs.replace(chunk, size_before=chunk.size, blocks=[])

    def advance(self, bytes_read: int, weight: int) -> None:
        self.done_bytes += bytes_read
        self._progress.reading(min(self.done_bytes, self.total_bytes), self.total_bytes)
        self._commits.batch.weight += weight
        self._commits.flush_if_full(self.total_bytes - self.done_bytes)

    def note_bad_line(
        self, discovered: DiscoveredFile, owner: object, counts: dict[int, int], line: int, data: bytes, reason: str
    ) -> None:
        # A bad line is identified by its bytes, so that it is not reported again when its file is moved or re-saved.
        fault = blocks.checksum(data.strip())
        if 0 in counts or sum(counts.values()) >= limits.PROBLEMS_PER_FILE:
            fault, reason = 0, f"over {limits.PROBLEMS_PER_FILE:,} bad lines; the rest are kept, but not listed"
        counts[fault] = counts.get(fault, 0) + 1
        key = digest(f"{owner} {fault} {counts[fault] if fault else 0}")
        self._commits.batch.problems.setdefault(key, Problem(self._origin.display_path(discovered.path), line, reason))
