"""What all parts of one running server share."""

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
_USUAL_LAG_SECONDS = 0.5


class ServerState:
    def __init__(self, database: Database, chosen: Config, *, is_loopback: bool, follows: bool) -> None:
        self.database = database
        self.is_loopback = is_loopback  # it is bound to nothing else
        self.target = chosen.store
        self.follows = follows
        self.lost_calls = 0
        self.is_caught_up = False  # with all that the agents had written before
        self.behind_since: float | None = None  # when it saw a change that it has yet to keep
        self.started_at = times.now()
        self.changed = threading.Event()  # a hint that the feed has grown
        self.stopping = threading.Event()
        self._config, self._prices = chosen, PriceBook(chosen)
        self._stamp: list[str] | None = None
        self._is_readable = True
        self._lock = threading.Lock()

    def context(self) -> Context:
        return Context(self.database, self.config(), self.prices(), self.started_at)

    def config(self) -> Config:
        """The settings as they are now, or if they cannot be read, as they last were."""
        stamp = []
        for path in (self._config.file, self._prices.downloaded):
            with suppress(OSError):
                stamp.append(signature(os.stat(path)))
        with self._lock:
            if stamp != self._stamp:
                self._stamp = stamp
                self._reload()
            return self._config

    def sure_config(self) -> Config | None:
        """None while they cannot be read: they may say not to capture, or not to erase."""
        current = self.config()
        return current if self._is_readable else None

    def prices(self) -> PriceBook:
        self.config()
        return self._prices

    def is_current(self) -> bool:
        """A change is kept in a moment, unless something holds the store."""
        since = self.behind_since
        return self.is_caught_up and (since is None or time.monotonic() - since < _USUAL_LAG_SECONDS)

    def captures(self) -> bool:
        current = self.sure_config()
        return self.follows and current is not None and current.history_enabled

    def _reload(self) -> None:
        try:
            self._config, self._is_readable = config.load(self._config.named_store), True
        except InvalidInput as error:
            self._is_readable = False
            log.warning("Capture and the sweep are paused: %s", one_line(str(error)))
        self._prices = PriceBook(self._config)
