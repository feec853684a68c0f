"""The `Store` class, with the operations on a store as a whole, and `open`."""

import builtins
import os
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from types import EllipsisType
from typing import Literal, Self, Unpack, overload

from moorage.core.codec import replace_surrogates
from moorage.core.errors import AlreadyExists, InvalidInput, TooFarBehind
from moorage.core.library_types import Change, ChangePage, Hit, SessionPage, UserExport, to_datetime
from moorage.core.model import Filters, Totals
from moorage.core.pool_stats import PoolStats
from moorage.indexes import checkouts, projects, words
from moorage.library import arguments
from moorage.library.committer import SharedTarget, Target
from moorage.library.erase import erase_under_lock, find_to_erase
from moorage.library.lookup import find_session, no_such_session
from moorage.library.open_store import Location, Options, open_core
from moorage.library.operations import checked_title, packed_metadata
from moorage.library.session import Session, Shared
from moorage.library.session_lock import SessionLock
from moorage.library.store_state import StoreState
from moorage.library.telemetry import log
from moorage.library.user_export import export_user
from moorage.platform import config
from moorage.query import cost, search
from moorage.services.sessions import pin
from moorage.store import (
    feed,
    library_lists,
    library_sessions,
    members,
    schema,
    scrub,
)
from moorage.store.database import Transaction
from moorage.store.library_sessions import NewSession, SessionInfo

ListOrder = Literal["created", "activity"]
Grouping = Literal["day", "week", "month", "session", "project", "model", "agent", "user"]


def open(target: Location = None, **options: Unpack[Options]) -> "Store":
    """Open a store, creating it if needed: a path, ":memory:" or a postgresql:// URL. The default is the user's own."""
    return Store(open_core(target, options))


class Store:
    """A store of sessions, found by their exact ids. Threads can share one, and processes can share its database."""

    format_version = schema.FORMAT_VERSION

    def __init__(self, core: StoreState, user: str | None = None) -> None:
        self._core, self._is_view = core, user is not None
        self._user = user or core.database.member
        self._shared = SharedTarget(core, self._user)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<moorage.Store {self._core.database.name}" + (f" for {self._user!r}>" if self._user else ">")

    def close(self) -> None:
        """Refuse new work, wait for what is under way, open mutations included, and disconnect. It can be repeated.

        What `for_user` returns is only a view, and closing that does nothing.
        """
        if self._is_view:
            return
        self._core.begin_close(SessionLock.is_owned_by_thread)
        self._core.finish()

    def for_user(self, user: str) -> "Store":
        """Return one user's view of this store: only their sessions, with ids and store-wide state of their own."""
        return Store(self._core, self._resolve_user(arguments.identifier(user, "a user")))

    @property
    def shared(self) -> Shared:
        """The store-wide values and lists, which belong to no session."""
        return Shared(self._shared)

    def create(
        self,
        id: str | None = None,
        *,
        title: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        metadata: Mapping[str, object] | None = None,
        user: str | EllipsisType | None = ...,
    ) -> Session:
        """Create a session. Raise AlreadyExists if that user has one with that id."""
        new = self._new_session(self._core.new_id() if id is None else id, title, folder, metadata, user)
        info, created = self._core.write(lambda transaction: self._find_or_insert(transaction, new))
        if not created:
            raise AlreadyExists(f"there is a session {new.id} already", hint="Use get_or_create, or another id.")
        return self._session(info)

    def get_or_create(
        self,
        id: str,
        *,
        title: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        metadata: Mapping[str, object] | None = None,
        user: str | EllipsisType | None = ...,
    ) -> Session:
        """Return the session with that id, creating it with these details if needed. Racing callers get the same one.

        It finds only that user's session, or with no user, only one that belongs to nobody.
        """
        new = self._new_session(id, title, folder, metadata, user)
        info = self._core.read(lambda transaction: find_session(transaction, new.id, new.owner, exactly=True))
        return self._session(info or self._core.write(lambda transaction: self._find_or_insert(transaction, new))[0])

    def get(self, id: str) -> Session:
        """Return the session with exactly that id, or raise NotFound."""
        arguments.identifier(id, "a session's id")
        if (info := self._core.read(lambda transaction: find_session(transaction, id, self._user))) is None:
            raise no_such_session(id)
        return self._session(info)

    def list(
        self,
        *,
        limit: int | None = 100,
        after: str | None = None,
        metadata: Mapping[str, object] | None = None,
        order: ListOrder = "created",
        rotated: bool = False,
    ) -> SessionPage[Session]:
        """Return a page of sessions, newest first by creation or by last activity. Pass its `cursor` as `after`.

        They have every item of `metadata`. A rotated conversation is its latest session alone, unless `rotated` is set.
        """
        max_count, selection = (
            arguments.whole_number(limit, "limit", arguments.EVERYTHING),
            self._select(metadata, rotated),
        )
        if not isinstance(order, str) or order not in library_lists.ORDERS:
            raise InvalidInput(f"order must be 'created' or 'activity', not {order!r:.60}")
        before = None if after is None else arguments.list_cursor(after)
        rows = self._core.read(lambda transaction: library_lists.page(transaction, selection, order, before, max_count))
        cursor = f"{rows[-1].at}.{rows[-1].info.key}" if rows else after
        return SessionPage((self._session(row.info) for row in rows), cursor)

    def count(self, *, metadata: Mapping[str, object] | None = None, rotated: bool = False) -> int:
        """Return how many sessions `list` has in all."""
        selection = self._select(metadata, rotated)
        return self._core.read(lambda transaction: library_lists.count(transaction, selection))

    def search(self, query: str, *, limit: int = 20, exact: bool = False) -> builtins.list[Hit]:
        """Return the entries that best match `query`, as `moorage search` does. With `exact`, each has every word."""
        if not isinstance(query, str):
            raise InvalidInput(f"a query must be a string, not {query!r:.60}")
        max_count = min(arguments.whole_number(limit, "limit", 20), 2**31)
        with self._core, self._core.observing("search"):
            if warning := words.catch_up_briefly(self._core.database):
                warnings.warn(warning, RuntimeWarning, stacklevel=2)
            with self._core.database.read() as transaction:
                filters, options = Filters(user=self._user), search.Options(exact=bool(exact))
                found = (
                    search.search(transaction, query, filters, max_count, options) if max_count else search.Results([])
                )
        return [
            Hit(
                hit.session.id,
                hit.session.user,
                hit.seq,
                hit.role,
                to_datetime(hit.at or hit.session.updated_at),
                hit.snippet,
                hit.highlights,
                hit.match,
                tuple(hit.missing),
                found.corrections,
            )
            for hit in found.hits
        ]

    @overload
    def usage(self, *, since: datetime | None = None, until: datetime | None = None, by: None = None) -> Totals: ...
    @overload
    def usage(
        self, *, since: datetime | None = None, until: datetime | None = None, by: Grouping
    ) -> dict[str, Totals]: ...
    def usage(
        self, *, since: datetime | None = None, until: datetime | None = None, by: Grouping | None = None
    ) -> Totals | dict[str, Totals]:
        """Return the tokens from `since` to just before `until`, and their cost at API prices. With `by`, group them.

        Those of erased sessions still count.
        """
        if by is not None and by not in cost.GROUPS:
            raise InvalidInput(f"usage cannot be grouped by {by!r:.60}", hint=f"There are: {', '.join(cost.GROUPS)}.")
        filters = Filters(
            user=self._user, since=arguments.moment(since, "since"), until=arguments.moment(until, "until")
        )
        split = "user" if by == "session" and self._user is None else None  # two users' sessions can have one id
        report = self._core.read(
            lambda transaction: cost.report(transaction, self._core.prices, by or "month", filters, split)
        )
        groups: defaultdict[str, Totals] = defaultdict(Totals)
        for row in report.rows:
            groups[_usage_key(row, by)] += row.totals
        return report.total if by is None else dict(groups)

    def pool_stats(self) -> PoolStats:
        """Return how many database connections this process is using, and how many callers wait for one."""
        return self._core.database.pool_stats()

    def changes(self, after: int | None = None, *, limit: int = 1000, wait: float = 0) -> ChangePage:
        """Return every process's commits and erasures since the cursor `after`, oldest first. None is ever skipped.

        If there are none yet, it waits up to `wait` seconds for one. It raises TooFarBehind if some have been pruned.
        """
        deadline = time.monotonic() + arguments.seconds(wait, "wait")
        if not wait:
            return self._changes(after, limit)
        changed = threading.Event()
        with self._core.followers.following(self._user, changed.set):
            while not (page := self._changes(after, limit)) and changed.wait(deadline - time.monotonic()):
                changed.clear()
                after = page.cursor
                if time.monotonic() >= deadline:
                    break
        return page

    def erase(self, id: str) -> None:
        """Remove a conversation for good, with its subagents and every session that it was rotated from or into.

        Its forks stay whole, and its tokens stay in the totals.
        It waits for an open mutation. On SQLite, the text is then in none of the store's files.
        """
        target, sdk_sessions = self._to_erase(id)
        with self._core, self._core.observing("erase"):
            target.with_lock(erase_under_lock, target, sdk_sessions)
            scrub.finish(self._core.database)

    def erase_user(self, user: str) -> int:
        """Remove a user's sessions, their store-wide state and their name for good. Return how many sessions it was.

        Their turns and mutations that are under way fail. Their tokens stay in the totals, as nobody's.
        """
        from moorage.services.erase.users import erase_user

        self._check_user(user)
        with self._core, self._core.observing("erase_user"):
            erased = erase_user(self._core.database, user, self._core.now())
        self._core.after_commit()
        log.info("Erased a user, with %d sessions.", len(erased.sessions))
        if erased.scrub_error:
            raise erased.scrub_error
        return len(erased.sessions)

    def export_user(self, user: str) -> UserExport:
        """Return all that is stored of a user, as it is at one moment."""
        self._check_user(user)
        return self._core.read(lambda transaction: export_user(transaction, self._core.prices, user))

    def pin(self, id: str) -> None:
        """Protect a session, and all that it needs, from retention."""
        self._pin(id, True)

    def unpin(self, id: str) -> None:
        """Let retention erase a session again."""
        self._pin(id, False)

    def apply_retention(self, *, retention_days: float = 0, max_bytes: int = 0) -> builtins.list[str]:
        """Erase the sessions older than `retention_days`, then the oldest until the store fits. Return their ids.

        Pinned and live ones stay, with all that they need. With neither limit given, those in `config.toml` apply.
        """
        from moorage.services.erase import retention

        if self._user is not None:
            raise InvalidInput("retention is for all users at once", hint="Use the whole store.")
        if type(retention_days) not in (int, float) or not 0 <= retention_days <= 1e6:
            raise InvalidInput(f"retention_days must be a number, 0 or more, not {retention_days!r:.60}")
        limits = retention.Limits(retention_days, arguments.whole_number(max_bytes, "max_bytes", 0))
        with self._core:
            done = retention.apply(self._core.database, limits or retention.Limits.of(config.load()))
        self._core.followers.notify()
        if done.erased.scrub_error:
            raise done.erased.scrub_error
        return [row.id for row in done.erased.sessions]

    def _to_erase(self, id: str) -> tuple[Target, builtins.list[int]]:
        arguments.identifier(id, "a session's id")
        return self._core.read(lambda transaction: find_to_erase(self._core, transaction, id, self._user))

    def _pin(self, id: str, pinned: bool) -> None:
        key = self.get(id)._target.key
        with self._core:
            pin(self._core.database, lambda transaction: [key], pinned)

    def _changes(self, after: int | None, limit: int) -> ChangePage:
        database, cursor = self._core.database, arguments.whole_number(after, "after", 0)
        max_count = max(arguments.whole_number(limit, "limit", 1000), 1)
        with self._core:
            database.publish_changes()
            with database.read() as transaction:
                oldest = feed.pruned_to(transaction)
                if after is not None and cursor < oldest:
                    raise _too_far_behind(feed.end(database, transaction))
                cursor = max(cursor, oldest)
                rows = feed.after(database, transaction, cursor, max_count, self._user)
                # With none of this user's, the cursor still moves past everyone else's.
                cursor = rows[-1].cursor if rows else max(feed.end(database, transaction), cursor)
        changes = [
            Change(row.cursor, row.kind, row.session_id, row.user, row.first_seq, row.last_seq, to_datetime(row.at))
            for row in rows
        ]
        return ChangePage(changes, cursor)

    def _select(self, metadata: object, rotated: bool) -> library_lists.Selection:
        if not isinstance(metadata, Mapping | None):
            raise InvalidInput(f"metadata must be a dictionary, not {metadata!r:.60}")
        return library_lists.Selection(self._user, dict(metadata or {}), bool(rotated))

    def _session(self, info: SessionInfo) -> Session:
        return Session(self._core, info, self._shared)

    def _check_user(self, user: object) -> None:
        """Accept any text, as the adapters do, unless this view is another user's."""
        if not (isinstance(user, str) and user):
            raise InvalidInput(f"a user must be a string that is not empty, not {user!r:.60}")
        if self._user is not None:
            self._resolve_user(user)

    def _resolve_user(self, user: str | None) -> str | None:
        """Return the user to act for, and raise if this view belongs to another one."""
        if user is not None and self._user not in (None, arguments.identifier(user, "a user")):
            hint = "A team's member can act only as themself." if self._core.database.member else "Use the whole store."
            raise InvalidInput(f"this is the store of {self._user!r}, not of {user!r}", hint=hint)
        return user or self._user

    def _new_session(
        self, id: str, title: str | None, folder: Location, metadata: object, user: str | EllipsisType | None
    ) -> NewSession:
        if not isinstance(folder, str | os.PathLike | None):
            raise InvalidInput(f"a folder must be a path, not {folder!r:.60}")
        cwd = None if folder is None else replace_surrogates(os.path.abspath(folder)).replace("\0", "\ufffd")
        return NewSession(
            arguments.identifier(id, "a session's id"),
            self._resolve_user(None if user is ... else user),
            cwd,
            checkouts.of_folder(cwd) if cwd else None,
            self._core.now(),
            None if title is None else checked_title(title),
            None if metadata is None else packed_metadata(metadata),
        )

    def _find_or_insert(self, transaction: Transaction, new: NewSession) -> tuple[SessionInfo, bool]:
        """Find or create a session. Return its details, and whether it was created."""
        project = projects.of_checkout(transaction, new.checkout) if new.checkout else None
        while (info := find_session(transaction, new.id, new.owner, exactly=True)) is None:
            if (key := library_sessions.create(transaction, new, project)) is not None:
                return library_sessions.load_info(transaction, key), True
            if transaction.member and not find_session(transaction, new.id, new.owner, exactly=True):
                raise members.not_yours(transaction, f"the id {new.id}")
        return info, False


def _too_far_behind(cursor: int) -> TooFarBehind:
    hint = "Read the sessions again, and then follow from the error's `cursor`. `keep_changes` sets how many are kept."
    error = TooFarBehind("the changes after that cursor have been pruned", hint=hint)
    error.cursor = cursor
    return error


def _usage_key(row: cost.CostRow, by: Grouping | None) -> str:
    """Return a row's key in `usage(by=)`. No two users share a key, whatever their ids are."""
    if by == "user":
        return row.user or ""
    if row.part is None or (row.user is None and "/" not in row.key):
        return row.key
    owner = (row.user or "").replace("%", "%25").replace("/", "%2F")
    return f"{owner}/{row.key}"
