"""Keeping what the agents write, as they write it."""

import os
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress

import watchfiles

from moorage.agents import AGENTS
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.ingest.discovery import Discovery, agent_folders, companions, own_databases, signature
from moorage.ingest.progress import Progress
from moorage.ingest.sync import sync_discovered, upgrade_if_free
from moorage.server.state import ServerState, log

_TICK = 0.15  # seconds between looks at what cannot be watched: the settings, and folders that are yet to be made
_QUIET_MS, _LONGEST_MS = 30, 30  # changes are taken together until there is such a pause, or for so long
_RESCAN_SECONDS = 60  # for whatever the system did not report
_RETRY_SECONDS = 5
_POLLING_SHARE = 0.01  # of a core, at most, for looking at every file
_HOT_SECONDS = 600  # when polling, a file that changed so lately is looked at on every tick
_HOT_FILES = 200
_LARGE_SYNC = 20_000  # entries

Changes = set[str] | None  # None: anything may have


class _NotNow(Exception):
    """Another sync has the store, or capture has to stop."""


class Watcher(Progress):
    def __init__(self, site: ServerState, *, polls: bool) -> None:
        self._site, self._polls = site, polls
        self._pending: Changes = None
        self._retry_at = 0.0
        self._complaint = ""
        self._scan_seconds = 0.0
        self._hot: dict[str, str] = {}
        self._compacting: int | None = None  # steps taken

    def run(self) -> None:
        was_capturing = self._site.captures()
        if not was_capturing:  # otherwise the first sync does it
            with suppress(_NotNow):
                upgrade_if_free(self._site.database, self)
        while not self._site.stopping.is_set():
            if (captures := self._site.captures()) != was_capturing:
                log.info("Capture is %s.", "on again" if captures else "off")
            if was_capturing := captures:
                self._follow()
            else:
                self._site.stopping.wait(5 * _TICK)

    def waiting(self) -> None:
        self._site.is_caught_up = False
        raise _NotNow

    def reading(self, done: int, total: int) -> None:
        if self._site.stopping.is_set() or not self._site.captures():
            raise _NotNow

    def rereading(self, done: int, total: int) -> None:
        if self._site.stopping.is_set():
            raise _NotNow

    def _follow(self) -> None:
        """Until the agents' folders come or go, or capture has to stop."""
        folders = list(map(str, agent_folders()))
        indexes = [str(path) for agent in AGENTS.values() for path in agent.title_indexes()]
        databases = own_databases()
        # These lie among files that change all the time, so they are looked at on each tick instead.
        looked_at = {path: path for path in [*indexes, *databases]}
        looked_at |= {str(each): path for path in databases for each in companions(path, databases)}
        layout, looks = _identities(folders), _signatures(looked_at)
        self._pending, rescan_at = None, time.monotonic() + _RESCAN_SECONDS
        with closing(self._watched(list(layout)) if layout and not self._polls else self._polled()) as ticks:
            for changes in ticks:
                if self._site.stopping.is_set() or not self._site.captures() or _identities(folders) != layout:
                    return
                if time.monotonic() > rescan_at:
                    if folders != list(map(str, agent_folders())):
                        return
                    changes, rescan_at = None, time.monotonic() + _RESCAN_SECONDS
                if changes is None or self._pending is None:
                    self._pending = None
                else:
                    looks, before = _signatures(looked_at), looks
                    self._pending |= changes | {looked_at[path] for path, _ in looks.items() - before.items()}
                if self._pending != set() and time.monotonic() >= self._retry_at:
                    self._keep()
                elif self._compacting is not None:
                    self._compact()

    def _watched(self, folders: list[str]) -> Generator[Changes, None, None]:
        """The first tick comes once the watches are set, so a scan then misses nothing."""
        try:
            for changes in watchfiles.watch(
                *folders,
                watch_filter=None,
                debounce=_LONGEST_MS,
                step=_QUIET_MS,
                rust_timeout=round(_TICK * 1000),
                yield_on_timeout=True,
                force_polling=False,
                ignore_permission_denied=True,
            ):
                yield {path for _, path in changes}
        except (OSError, RuntimeError) as error:
            if all(map(os.path.isdir, folders)):
                log.warning("Cannot watch the agents' files, so they are polled: %s", one_line(str(error)))
                self._polls = True

    def _polled(self) -> Generator[Changes, None, None]:
        scanned_at = time.monotonic()
        yield None
        while not self._site.stopping.wait(_TICK):
            if self._polls and time.monotonic() - scanned_at > self._scan_seconds / _POLLING_SHARE:
                scanned_at = time.monotonic()
                yield None
            else:
                self._hot, before = _signatures(self._hot), self._hot
                yield {path for path, _ in self._hot.items() - before.items()}

    def _keep(self) -> None:
        discovery, began = Discovery(self._site.database.files()), time.thread_time()
        try:
            if self._pending is None:
                discovery.add_agent_folders()
                self._hot = _hottest(discovery) if self._polls else {}
            else:
                discovery.add_changed(self._pending)
            self._site.behind_since = self._site.behind_since or time.monotonic()
            report = sync_discovered(self._site.database, discovery, self)
        except _NotNow:
            return
        except Exception as error:
            self._retry_at, self._site.is_caught_up = time.monotonic() + _RETRY_SECONDS, False
            if (complaint := one_line(str(error))) != self._complaint:
                log.error("Cannot keep history, and will try again: %s", complaint, exc_info=not _is_expected(error))
            self._complaint = complaint
            return
        finally:
            self._site.changed.set()
        if self._pending is None and not report.files:
            self._scan_seconds = time.thread_time() - began
        self._pending, self._complaint, self._site.is_caught_up, self._site.behind_since = set(), "", True, None
        self._compacting = 0 if report.entries >= _LARGE_SYNC else self._compacting
        for problem in report.problems:
            log.warning("%s", one_line(str(problem)))

    def _compact(self) -> None:
        """A large sync leaves large pieces of index, and merging them would otherwise fall to some one later line."""
        steps, self._compacting = self._compacting or 0, None
        with suppress(MoorageError), self._site.database.write() as transaction:
            if transaction.compact_index(begin=steps == 0):
                self._compacting = steps + 1


def _is_expected(error: Exception) -> bool:
    return isinstance(error, MoorageError | OSError)


def _hottest(discovery: Discovery) -> dict[str, str]:
    recent = [found for found in discovery.files if found.modified > time.time() - _HOT_SECONDS]
    return {found.path: found.signature for found in sorted(recent, key=lambda found: found.modified)[-_HOT_FILES:]}


def _statuses(paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    for path in paths:
        with suppress(OSError):
            yield path, os.stat(path)


def _identities(folders: list[str]) -> dict[str, int]:
    return {path: status.st_ino for path, status in _statuses(folders)}


def _signatures(paths: Iterable[str]) -> dict[str, str]:
    return {path: signature(status) for path, status in _statuses(paths)}
