"""The state that all parts of a running server share."""

import logging
import os
import threading
import time
from contextlib import suppress

from moorage.core import times
from moorage.core.errors import InvalidInput
from moorage.core.text import one_line
from moorage.ingest.discovery import signature
from moorage.platform import config
from moorage.platform.config import Config
from moorage.query.prices.book import PriceBook
from moorage.services.context import Context
from moorage.store.database import Database

log = logging.getLogger("moorage")
action_log = logging.getLogger("moorage.actions")
action_log.setLevel(logging.INFO)  # even a server that is otherwise quiet logs its actions
_USUAL_LAG_SECONDS = 0.5


class ServerState:
    def __init__(self, database: Database, initial_config: Config, *, is_loopback: bool, follows: bool) -> None:
        self.database = database
        self.is_loopback = is_loopback  # the server listens on loopback addresses only
        self.target = initial_config.store
        self.home = initial_config.home
        self.has_own_store = initial_config.named_store is None  # the one that commands use by default
        self.follows = follows
        self.lost_calls = 0
        self.is_caught_up = False  # the agents' existing files have all been synced
        self.behind_since: float | None = None  # when the watcher saw a change that is not stored yet
        self.started_at = times.now()
        self.changed = threading.Event()  # a hint that the feed has grown
        self.stopping = threading.Event()
        self._config = initial_config
        self._prices = PriceBook(initial_config)
        self._file_signatures: list[str] | None = None
        self._is_readable = True
        self._lock = threading.Lock()

    def context(self) -> Context:
        return Context(self.database, self.config(), self.prices(), self.started_at)

    def config(self) -> Config:
        """Return the current settings, or the last readable ones if the file cannot be read."""
        signatures = []
        for path in (self._config.file, self._prices.downloaded):
            with suppress(OSError):
                signatures.append(signature(os.stat(path)))
        with self._lock:
            if signatures != self._file_signatures:
                self._file_signatures = signatures
                self._reload()
            return self._config

    def config_if_readable(self) -> Config | None:
        """Return the current settings, or None while they cannot be read.

        Use this before capturing or erasing, because the unreadable file may forbid either.
        """
        current = self.config()
        return current if self._is_readable else None

    def prices(self) -> PriceBook:
        self.config()
        return self._prices

    def is_current(self) -> bool:
        """Return whether the store is up to date with the agents' files, allowing for the usual short lag."""
        since = self.behind_since
        return self.is_caught_up and (since is None or time.monotonic() - since < _USUAL_LAG_SECONDS)

    def is_capturing(self) -> bool:
        current = self.config_if_readable()
        return self.follows and current is not None and current.history_enabled and not self.database.member

    def _reload(self) -> None:
        try:
            self._config = config.load(self._config.named_store)
            self._is_readable = True
        except InvalidInput as error:
            self._is_readable = False
            log.warning("Capture and the sweep are paused: %s", one_line(str(error)))
        self._prices = PriceBook(self._config)
