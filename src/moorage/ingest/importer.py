"""Importing each changed file: telling what kind it is and whose, and handing it to the code that stores that kind."""

import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

import msgspec

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.parser import FileRole
from moorage.agents.base.sources import SourceSession, TitleIndex
from moorage.core.codec import replace_surrogates
from moorage.core.errors import Damaged, MoorageError
from moorage.core.model import Problem, SessionName
from moorage.formats import values
from moorage.formats.json_lines import Position, Splitter
from moorage.ingest import identify, import_order, journals
from moorage.ingest.changed_sessions import ChangedSessions
from moorage.ingest.commit_thread import CommitThread
from moorage.ingest.discovery import FILE_WEIGHT, DiscoveredFile, file_problem, signature
from moorage.ingest.file_writer import FileWriter, Incoming
from moorage.ingest.generations import Match
from moorage.ingest.parse import cursor_of
from moorage.ingest.parse_ahead import ParsedFile, Workers
from moorage.ingest.progress import Progress, Report
from moorage.ingest.source_files import Erased, FileChanged, OpenFile, Origin, Unreadable
from moorage.store import sources, tombstones
from moorage.store.database import Database
from moorage.store.sources import JOURNAL
from moorage.store.sync_batch import SyncedFile
from moorage.store.sync_commits import StaleBatch


class Importer:
    """Imports the changed files of one sync. The caller holds the sync lock."""

    def __init__(self, database: Database, origin: Origin, progress: Progress, reimport: bool, revive: bool) -> None:
        self._database = database
        self._origin, self._machine = origin, origin.machine
        self._reimport = reimport
        with database.read() as transaction:
            tombstone_serial = tombstones.serial(transaction)
        self._commits = CommitThread(database, origin.machine, tombstone_serial)
        self._changed_sessions = ChangedSessions(
            database, origin, self._commits, self._store_session, reimport=reimport
        )
        self._writer = FileWriter(database, origin, self._commits, progress, revive=revive)
        self._identifier = identify.FileIdentifier(origin.agents())
        self._skipped: list[str] = []
        self._prompt_logs: list[DiscoveredFile] = []
        self._signatures: dict[bytes, str] = {}
        self._parsed_ahead: ParsedFile | None = None  # of the file that is being imported

    def import_files(self, files: list[DiscoveredFile], problems: dict[int, Problem]) -> None:
        with self._database.read() as transaction:
            paths = [] if self._reimport else [discovered.path for discovered in files]
            self._signatures = sources.signatures(transaction, self._machine, paths)
            first_free_key = transaction.next_free_key("entries")
        self._writer.total_bytes = sum(discovered.size for discovered in files)
        self._commits.batch.problems |= problems
        self._origin.expect(files)
        # What is kept of an erased session's side files depends on its transcript, which discovery lists before them.
        is_any_order = self._origin.is_local and not (self._writer.has_erasures or self._reimport)
        stages = import_order.stages(files, first_free_key) if is_any_order else [import_order.Stage(files)]
        unsynced = [file for stage in stages for file in stage.files if not self._earlier_signature(file)]
        workers = Workers()
        with workers.parsing(unsynced if self._origin.is_local and not self._reimport else []), self._commits.running():
            for stage in stages:
                self._commits.use_keys(stage.keys)
                for discovered in stage.files:
                    done = self._writer.done_bytes
                    self._parsed_ahead = workers.take(discovered)
                    self._try_import(discovered)
                    self._writer.advance(done + discovered.size - self._writer.done_bytes, FILE_WEIGHT)
            # These come last, because they are only for the sessions that have no transcript.
            for discovered in self._prompt_logs:
                with self._reporting_failure(discovered), closing(self._origin.open(discovered)) as file:
                    self._changed_sessions.read_prompt_log(discovered, file, revives=self._writer.revives)

    def report(self) -> Report:
        written = self._commits.written
        return Report(
            len(self._writer.read_paths), len(written.sessions), written.entries, written.problems, self._skipped
        )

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
                with suppress(Erased):
                    self._import_file(discovered, file, seen)
                self._commits.batch.seen.append(seen)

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
        self._writer.await_commit_of(session.role.session, JOURNAL)
        with self._database.read() as transaction:
            tail = journals.quick_tail(transaction, session) if is_quick else None
            if tail is None and not self._reimport:
                tail = journals.new_tail(transaction, session)
            file = None if tail else journals.compare_in_full(transaction, session, discovered.modified)
        with suppress(Erased):
            if tail:
                incoming = Incoming(session.role, JOURNAL, tail.blocks, int(discovered.modified * 1000))
                incoming.checkpoint = tail.checkpoint
                incoming.match = Match(tail.journal, grown=bool(tail.lines))
                self._writer.store(discovered, incoming, seen)
            elif file:
                with closing(file):
                    incoming = Incoming.of(file, session.role, JOURNAL, file.raw_blocks)
                    incoming.checkpoint = journals.checkpoint(session)
                    incoming.renews_checkpoint = bool(session.quick_stamp) and not self._reimport
                    self._writer.store(discovered, incoming, seen)
        self._commits.batch.seen.append(seen)

    def _report_problem(self, discovered: DiscoveredFile, reason: str) -> None:
        self._commits.batch.problems |= file_problem(self._origin.display_path(discovered.path), reason)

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
            incoming = Incoming.of(file, role, sources.SIDE + role.side, file.raw_blocks)
            incoming.parsed = self._parsed_ahead
            self._writer.store(discovered, incoming, seen)

    def _store_transcript(self, discovered: DiscoveredFile, file: OpenFile, role: FileRole, seen: SyncedFile) -> None:
        incoming = Incoming.of(file, role, sources.TRANSCRIPT, file.blocks)
        incoming.parsed = self._parsed_ahead
        stored = self._writer.store(discovered, incoming, seen)
        if file.fault:
            self._report_problem(discovered, file.fault)
        # A compressed or re-encoded file is also stored as it is, so that it can be restored byte for byte, unless the
        # agent's plain file was seen first.
        if file.packing and not stored.is_partial and cursor_of(stored).packed:
            slot = sources.Original(stored.number, stored.size, file.status.st_size, file.packing == "zstd").slot
            opaque = FileRole(role.session, None, form="opaque")
            original = Incoming.of(file, opaque, slot, file.raw_blocks)
            self._writer.store(discovered, original, SyncedFile(discovered.path, ""))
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
            with self._reporting_failure(discovered), suppress(Erased), closing(OpenFile(path)) as file:
                self._writer.store(
                    discovered, Incoming.of(file, role, f"{sources.SIDE}{role.side}", file.raw_blocks), seen
                )
                self._commits.batch.seen.append(seen)

    def _read_titles(self, discovered: DiscoveredFile, file: OpenFile, agent: Agent, index: TitleIndex) -> None:
        splitter = Splitter(
            Position(),
            lambda record: index.id_field in record,
            partial(self._writer.note_bad_line, discovered, agent.name, {}),
        )
        located = [item for block in file.blocks() for item in splitter.feed(block)] + list(splitter.finish())
        for *_, record in located:
            session_id = values.identifier(record.get(index.id_field))
            title = values.title(record.get(index.title_field))
            if session_id and title:
                self._commits.batch.titles[session_id, agent.name] = title
