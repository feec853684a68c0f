"""Opening a store for the library: its options, and what is done first."""

import os
from collections.abc import Callable, Iterable
from typing import TypedDict

from moorage import store
from moorage.core.errors import InvalidInput
from moorage.ingest import sync
from moorage.library import arguments
from moorage.library.store_state import StoreState
from moorage.library.telemetry import log
from moorage.platform import config
from moorage.store import feed_limit

Location = str | os.PathLike[str] | None


class Options(TypedDict, total=False):
    timeout: float  # seconds that a writer waits for a session's lock; 30 by default
    clock: Callable[[], float]  # seconds since the epoch, as time.time gives
    ids: Callable[[], str]  # makes the ids that callers do not supply
    automatic_ends: Iterable[str]  # more end reasons that a later write clears
    schema: str  # on PostgreSQL; "moorage" by default
    pool_size: int  # on PostgreSQL; 8 by default
    migrate: bool  # if this is False, a store that is absent or has an older format is an error
    keep_changes: int  # how many changes the feed keeps; 100,000 at first. The store remembers it


def open_core(target: Location, options: Options) -> StoreState:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise InvalidInput(
            f"there is no option {min(unknown)}", hint=f"There are: {', '.join(Options.__annotations__)}."
        )
    timeout = arguments.seconds(options.get("timeout", 30), "timeout")
    ends = options.get("automatic_ends", ())
    location = config.load().store if target is None else os.path.expanduser(os.fspath(target))
    pool_size = max(arguments.whole_number(options.get("pool_size"), "pool_size", 8), 1)
    keep_changes = arguments.whole_number(options.get("keep_changes"), "keep_changes", 0)
    if options.get("keep_changes") is not None and keep_changes < 1:
        raise InvalidInput("keep_changes must be 1 or more")
    migrate = bool(options.get("migrate", True))
    database = store.connect(
        location, create=migrate, migrate=migrate, schema=options.get("schema"), pool_size=pool_size
    )
    try:
        if migrate:
            sync.upgrade_if_free(database)
        if keep_changes:
            feed_limit.set_limit(database, keep_changes)
        for note in database.notes:
            log.warning("%s", note)
        log.info("Opened %s.", database.name)
    except BaseException:
        database.close()
        raise
    return StoreState(
        database, timeout, options.get("clock"), options.get("ids"), [ends] if isinstance(ends, str) else ends
    )
