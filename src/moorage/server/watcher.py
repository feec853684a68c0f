"""The background job that watches the agents' files and stores what they write, as they write it."""

import os
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from moorage.agents import AGENTS
from moorage.agents.base.sources import SessionFolders
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.ingest.discovery import Discovery, signature
from moorage.ingest.path_owners import JournaledSources, agent_folders
from moorage.ingest.progress import Progress
from moorage.ingest.project_files import project_files
from moorage.ingest.sync import sync_discovered, upgrade_if_free
from moorage.platform.file_events import FileEvents, reports_every_change
from moorage.platform.files import make_folder
from moorage.server.active_files import ActiveFiles
from moorage.server.state import ServerState, log
from moorage.server.waiting_commands import WaitingCommands

_TICK_SECONDS = 0.15  # between checks of what cannot be watched: the settings, and folders that do not exist yet
_BATCH_SECONDS = 0.04  # between looks at what the operating system has reported
_RESCAN_SECONDS = 60  # a full scan catches changes that the operating system did not report
_RETRY_SECONDS = 5
_POLLING_SHARE = 0.01  # the largest share of a core that full scans may use
_LARGE_SYNC = 20_000  # entries

Changes = set[str] | None  # the changed paths, or None if anything may have changed


class _SyncAbandoned(Exception):
    """Raised to abandon a sync, because another sync has the store or capture has to stop."""


class Watcher(Progress):
    def __init__(self, server: ServerState, *, polls: bool) -> None:
        self._server, self._polls = server, polls
        self._pending: Changes = None
        self._retry_at = 0.0
        self._last_error = ""
        self._scan_seconds = 0.0
        self._active_files = ActiveFiles()
        self._may_compact = True  # the search index may have segments to merge
        self._needs_full_merge = False
        self._commands = WaitingCommands(server.home, server.database)
        self._is_asked = False  # a command is waiting for this tick to end
        self._has_links = False  # a file can then change without a report

    def run(self) -> None:
        was_capturing = self._server.is_capturing()
        if not was_capturing:  # otherwise the first sync does it
            with suppress(_SyncAbandoned):
                upgrade_if_free(self._server.database, self)
        while not self._server.stopping.is_set():
            is_capturing = self._server.is_capturing()
            if is_capturing != was_capturing:
                log.info("Capture is %s.", "on again" if is_capturing else "off")
            was_capturing = is_capturing
            if is_capturing:
                self._follow()
            else:
                self._server.stopping.wait(5 * _TICK_SECONDS)

    def waiting(self) -> None:
        self._server.is_caught_up = False
        raise _SyncAbandoned

    def reading(self, done: int, total: int) -> None:
        if self._server.stopping.is_set() or not self._server.is_capturing():
            raise _SyncAbandoned

    def rereading(self, done: int, total: int) -> None:
        if self._server.stopping.is_set():
            raise _SyncAbandoned

    def _follow(self) -> None:
        """Sync changes until an agent's folder appears or disappears, or capture has to stop."""
        folders = list(map(str, agent_folders()))
        indexes = [str(path) for agent in AGENTS.values() for path in agent.title_indexes()]
        journaled = JournaledSources()
        # These lie among files that change all the time, so they are polled on each tick and not watched.
        single_files = self._single_files()
        polled_paths = {path: path for path in [*indexes, *single_files]}
        polled_paths |= {
            str(companion): path for path in journaled.databases for companion in journaled.companions(path)
        }
        inodes = _inodes(folders)
        signatures = _signatures(polled_paths)
        self._pending, self._is_asked = None, False
        rescan_at = time.monotonic() + _RESCAN_SECONDS
        with closing(
            self._watch_changes(list(inodes)) if inodes and not self._polls else self._poll_changes()
        ) as ticks:
            for changes in ticks:
                if self._server.stopping.is_set() or not self._server.is_capturing() or _inodes(folders) != inodes:
                    return
                if changes and not changes.isdisjoint(inodes):  # a folder that is made again can get the same inode
                    return
                if time.monotonic() > rescan_at:
                    if folders != list(map(str, agent_folders())) or single_files != self._single_files():
                        return
                    changes = None
                    rescan_at = time.monotonic() + _RESCAN_SECONDS
                if changes is None or self._pending is None:
                    self._pending = None
                else:
                    signatures, before = _signatures(polled_paths), signatures
                    self._pending |= changes | {polled_paths[path] for path, _ in signatures.items() - before.items()}
                if self._pending != set() and time.monotonic() >= self._retry_at:
                    self._sync_pending()
                elif self._may_compact and not self._is_asked:
                    self._compact_index()

    def _single_files(self) -> set[str]:
        """Return the databases, and the files that agents keep in projects."""
        with suppress(MoorageError):  # a sync reports a store that cannot be read
            return JournaledSources().databases | set(project_files(self._server.database))
        return JournaledSources().databases

    def _watch_changes(self, folders: list[str]) -> Generator[Changes, None, None]:
        """Yield the changed paths that the operating system reports, at least once a tick.

        The first tick comes after the watches are set, so a scan that starts then misses nothing.
        """
        own_folder = self._server.home / "servers"
        reported = list(filter(reports_every_change, folders))
        may_be_silent = reported != folders
        if not self._server.has_own_store:
            reported = []
        try:
            make_folder(own_folder)
            with closing(FileEvents(folders, own_folder)) as events, closing(self._commands):
                yield events.take()
                yielded_at = time.monotonic()
                while True:
                    if reported and self._is_up_to_date():
                        self._commands.listen()
                    is_asked = self._commands.wait(_BATCH_SECONDS)
                    changes, is_complete = events.take_all() if is_asked else (events.take(), False)
                    if changes or is_asked or time.monotonic() - yielded_at > _TICK_SECONDS:
                        self._is_asked = is_asked
                        if may_be_silent or self._has_links:
                            changes |= self._active_files.changed()
                        yield changes
                        yielded_at = time.monotonic()
                    self._commands.answer(reported if is_complete and self._is_up_to_date() else [])
        except (OSError, RuntimeError) as error:
            if all(map(os.path.isdir, folders)):
                log.warning("Cannot watch the agents' files, so they are polled: %s", one_line(str(error)))
                self._polls = True

    def _is_up_to_date(self) -> bool:
        """Tell whether every change that has been reported is in the store, and no other can have been made."""
        return self._pending == set() and not self._has_links

    def _poll_changes(self) -> Generator[Changes, None, None]:
        """Yield changes by polling: recently changed files on every tick, and a full scan now and then."""
        scanned_at = time.monotonic()
        yield None
        while not self._server.stopping.wait(_TICK_SECONDS):
            if self._polls and time.monotonic() - scanned_at > self._scan_seconds / _POLLING_SHARE:
                scanned_at = time.monotonic()
                yield None
            else:
                yield self._active_files.changed()

    def _sync_pending(self) -> None:
        """Sync the pending changes. After a failure they stay pending, to be tried again."""
        discovery = Discovery(self._server.database.files())
        began = time.thread_time()
        try:
            if self._pending is None:
                discovery.add_agent_folders()
                for path in project_files(self._server.database):
                    discovery.add_file(path)
            else:
                discovery.add_changed(_as_documents(self._pending))
            self._active_files.note(discovery.files)
            self._server.behind_since = self._server.behind_since or time.monotonic()
            report = sync_discovered(self._server.database, discovery, self)
        except _SyncAbandoned:
            return
        except Exception as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._server.is_caught_up = False
            message = one_line(str(error))
            if message != self._last_error:
                log.error("Cannot keep history, and will try again: %s", message, exc_info=not _is_expected(error))
            self._last_error = message
            return
        finally:
            self._server.changed.set()
        self._has_links = discovery.has_links or (self._has_links and self._pending is not None)
        if self._pending is None and not report.files:
            self._scan_seconds = time.thread_time() - began
        self._pending = set()
        self._last_error = ""
        self._server.is_caught_up = True
        self._server.behind_since = None
        self._may_compact |= report.entries > 0
        self._needs_full_merge |= report.entries >= _LARGE_SYNC
        for problem in report.problems:
            log.warning("%s", one_line(str(problem)))

    def _compact_index(self) -> None:
        """Take one step of merging the search index.

        A search has to look into every segment. Also, a large sync leaves large ones, and some later small write would
        have to wait while they merge.
        """
        is_full, self._needs_full_merge, self._may_compact = self._needs_full_merge, False, False
        with suppress(MoorageError), self._server.database.write() as transaction:
            self._may_compact = transaction.compact_index(begins_full_merge=is_full)


def _as_documents(paths: set[str]) -> set[str]:
    """Replace each path within a folder of sessions by its session's document, through which it is read."""
    others, documents = set(paths), set()
    for agent in AGENTS.values():
        for source in agent.sources(SessionFolders):
            for location in agent.paths(source):
                within = {path for path in paths if path.startswith(f"{location}{os.sep}")}
                documents |= {source.document_of(Path(path), location) for path in within}
                others -= within
    return others | set(map(str, filter(None, documents)))


def _is_expected(error: Exception) -> bool:
    return isinstance(error, MoorageError | OSError)


def _stat_existing(paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    for path in paths:
        with suppress(OSError):
            yield path, os.stat(path)


def _inodes(folders: list[str]) -> dict[str, int]:
    return {path: status.st_ino for path, status in _stat_existing(folders)}


def _signatures(paths: Iterable[str]) -> dict[str, str]:
    return {path: signature(status) for path, status in _stat_existing(paths)}
