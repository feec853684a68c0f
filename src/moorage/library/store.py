"""Opening a store, and what can be asked of it as a whole."""

import builtins
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from types import EllipsisType
from typing import Any, Self, TypedDict, Unpack

from moorage import store
from moorage.core.codec import mend_text
from moorage.core.errors import AlreadyExists, InvalidInput, NotFound
from moorage.core.library_types import Change, Hit, Page, moment
from moorage.core.model import PROXY, Filters, Totals
from moorage.indexes import checkouts, projects, words
from moorage.ingest import sync
from moorage.library import arguments
from moorage.library.committer import SharedTarget, Target
from moorage.library.operations import checked_title, packed_metadata
from moorage.library.session import Session, Shared
from moorage.library.session_lock import SessionLock
from moorage.library.store_state import StoreState
from moorage.platform import config
from moorage.query import cost, search
from moorage.services.sessions import pin
from moorage.store import erasure, feed, library_commits, library_sessions, schema, scrub, tags
from moorage.store.database import Transaction
from moorage.store.library_sessions import NewSession, SessionInfo
from moorage.store.sessions import by_keys as sessions_by_keys

Location = str | os.PathLike[str] | None


class Options(TypedDict, total=False):
    timeout: float  # seconds that a writer waits for a session's write line; 30
    clock: Callable[[], float]  # seconds since the epoch, as time.time gives
    ids: Callable[[], str]  # makes the ids that callers do not supply
    automatic_ends: Iterable[str]  # more reasons that a live writer may clear
    schema: str  # on PostgreSQL; "moorage"
    pool_size: int  # on PostgreSQL; 8


def open(target: Location = None, **options: Unpack[Options]) -> "Store":
    """Open a store, making it if need be: a path, ":memory:" or a postgresql:// URL. With no target, the user's own."""
    return Store(open_core(target, options))


def open_core(target: Location, options: Options) -> StoreState:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise InvalidInput(
            f"there is no option {min(unknown)}", hint=f"There are: {', '.join(Options.__annotations__)}."
        )
    timeout, ends = arguments.seconds(options.get("timeout", 30), "timeout"), options.get("automatic_ends", ())
    location = config.load().store if target is None else os.path.expanduser(os.fspath(target))
    pool_size = max(arguments.whole(options.get("pool_size"), "pool_size", 8), 1)
    database = store.connect(location, schema=options.get("schema"), pool_size=pool_size)
    try:
        sync.upgrade_if_free(database)
    except BaseException:
        database.close()
        raise
    return StoreState(
        database, timeout, options.get("clock"), options.get("ids"), [ends] if isinstance(ends, str) else ends
    )


class Store:
    """Sessions, by their exact ids. Threads can share one store, and processes its file or database."""

    format_version = schema.FORMAT_VERSION

    def __init__(self, core: StoreState, user: str | None = None) -> None:
        self._core, self._user = core, user
        self._shared = SharedTarget(core, user)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<moorage.Store {self._core.database.name}" + (f" for {self._user!r}>" if self._user else ">")

    def close(self) -> None:
        """Refuse new work, wait for what is under way, open mutations included, and let go. It can be repeated.

        What `for_user` returns is only a view, and closing that does nothing.
        """
        if self._user is not None:
            return
        self._core.refuse_work(SessionLock.is_callers)
        self._core.finish()

    def for_user(self, user: str) -> "Store":
        """This store as one user sees it: only their sessions, under ids and with store-wide state of their own."""
        return Store(self._core, self._whose(arguments.identifier(user, "a user")))

    @property
    def shared(self) -> Shared:
        """Values and lists that belong to no session."""
        return Shared(self._shared)

    def create(
        self,
        id: str | None = None,
        *,
        title: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        metadata: dict[str, Any] | None = None,
        user: str | EllipsisType | None = ...,
    ) -> Session:
        """A new session. Raises AlreadyExists if that user has one with that id."""
        new = self._new(self._core.new_id() if id is None else id, title, folder, metadata, user)
        card, made = self._core.write(lambda transaction: self._make(transaction, new))
        if not made:
            raise AlreadyExists(f"there is a session {new.id} already", hint="Use get_or_create, or another id.")
        return self._session(card)

    def get_or_create(
        self,
        id: str,
        *,
        title: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        metadata: dict[str, Any] | None = None,
        user: str | EllipsisType | None = ...,
    ) -> Session:
        """The session with that id, made with those details if there is none. Callers that race all get the same.

        It finds only that user's session, or with no user, only one that belongs to nobody.
        """
        new = self._new(id, title, folder, metadata, user)
        card = self._core.read(lambda transaction: _find(transaction, new.id, new.owner, exactly=True))
        return self._session(card or self._core.write(lambda transaction: self._make(transaction, new))[0])

    def get(self, id: str) -> Session:
        """The session with exactly that id. Raises NotFound."""
        arguments.identifier(id, "a session's id")
        if (card := self._core.read(lambda transaction: _find(transaction, id, self._user))) is None:
            raise _no_such_session(id)
        return self._session(card)

    def list(self, *, limit: int | None = 100, after: str | None = None) -> Page[Session]:
        """Sessions, the newest made first. Pass the page's `cursor` as `after` for the next."""
        most = arguments.whole(limit, "limit", arguments.EVERYTHING)
        try:
            at, key = map(int, after.split(".")) if after is not None else (arguments.EVERYTHING, 0)
        except (ValueError, AttributeError):
            raise InvalidInput(f"{after!r:.60} is not a cursor", hint="Pass the `cursor` of the page before.") from None
        bound = (arguments.whole(at, "a cursor", 0), arguments.whole(key, "a cursor", 0))
        cards = self._core.read(lambda transaction: library_sessions.page(transaction, self._user, bound, most))
        return Page(map(self._session, cards), f"{cards[-1].created_at}.{cards[-1].key}" if cards else after)

    def search(self, query: str, *, limit: int = 20) -> builtins.list[Hit]:
        """Entries that hold every word of `query`, the best first, as `moorage search` finds them."""
        if not isinstance(query, str):
            raise InvalidInput(f"a query must be a string, not {query!r:.60}")
        most = min(arguments.whole(limit, "limit", 20), 2**31)
        with self._core:
            if missed := words.catch_up_briefly(self._core.database):
                warnings.warn(missed, RuntimeWarning, stacklevel=2)
            with self._core.database.read() as transaction:
                hits = search.search(transaction, query, Filters(user=self._user), most).hits if most else []
        return [
            Hit(
                h.session.id,
                h.session.user,
                h.seq,
                h.role,
                moment(h.at or h.session.updated_at),
                h.snippet,
                h.highlights,
            )
            for h in hits
        ]

    def usage(self) -> Totals:
        """All tokens, and what they cost at API prices. Those of erased sessions still count."""
        filters = Filters(user=self._user)
        return self._core.read(lambda transaction: cost.report(transaction, self._core.prices, "month", filters).total)

    def changes(self, after: int | None = None, *, limit: int = 1000, wait: float = 0) -> Page[Change]:
        """Every process's commits and erasures since the cursor `after`, oldest first; none is ever skipped.

        If there are none yet, it waits up to `wait` seconds for one.
        """
        deadline, core, changed = time.monotonic() + arguments.seconds(wait, "wait"), self._core, threading.Event()
        core.watchers.add(changed.set)
        try:
            while not (page := self._changes(after, limit)) and (left := deadline - time.monotonic()) > 0:
                changed.wait(min(core.database.watch(core.ring), left))
                changed.clear()
                after = page.cursor
        finally:
            core.watchers.discard(changed.set)
        return page

    def erase(self, id: str) -> None:
        """Remove a conversation for good, with its subagents and every session that it was rotated from or into.

        Its forks stay whole, and its tokens stay in the totals.
        It waits for an open mutation. On SQLite it rewrites the store, so that the text is in none of its files.
        """
        target, namesakes = self._to_erase(id)
        with self._core:
            target.with_lock(erase_in_turn, target, namesakes)
            scrub.finish(self._core.database)

    def pin(self, id: str) -> None:
        """Keep a session, and all that it needs, from retention."""
        self._pin(id, True)

    def unpin(self, id: str) -> None:
        self._pin(id, False)

    def apply_retention(self, *, retention_days: float = 0, max_bytes: int = 0) -> builtins.list[str]:
        """Erase the sessions that are older than that, then the oldest until the store fits. Returns their ids.

        Pinned and live ones stay, with all that they need. With neither limit given, those in `config.toml` apply.
        """
        from moorage.services.erase import retention

        if self._user is not None:
            raise InvalidInput("retention is for all users at once", hint="Use the whole store.")
        if type(retention_days) not in (int, float) or not 0 <= retention_days <= 1e6:
            raise InvalidInput(f"retention_days must be a number, 0 or more, not {retention_days!r:.60}")
        limits = retention.Limits(retention_days, arguments.whole(max_bytes, "max_bytes", 0))
        with self._core:
            done = retention.apply(self._core.database, limits or retention.Limits.of(config.load()))
        self._core.ring()
        if done.erased.unscrubbed:
            raise done.erased.unscrubbed
        return [row.id for row in done.erased.sessions]

    def _to_erase(self, id: str) -> tuple[Target, builtins.list[int]]:
        """Return the session whose write line has to be waited for, and the others that SDKs know by that id."""

        def find(transaction: Transaction) -> tuple[Target, builtins.list[int]]:
            card = _find(transaction, id, self._user)
            others = tags.renumbered(transaction, id)
            owners = {other.user for other in others}
            # As in `get`, the whole store takes the session that is nobody's, or else the only user's.
            owner = card.owner if card else self._user or (owners.pop() if len(owners) == 1 else None)
            keys = ([card.key] if card else []) + [other.key for other in others if other.user == owner]
            if not keys:
                raise _no_such_session(id)
            return Target(self._core, library_sessions.latest(transaction, keys[0])), keys[1:]

        arguments.identifier(id, "a session's id")
        return self._core.read(find)

    def _pin(self, id: str, pinned: bool) -> None:
        key = self.get(id)._target.key
        with self._core:
            pin(self._core.database, lambda transaction: [key], pinned)

    def _changes(self, after: int | None, limit: int) -> Page[Change]:
        database, cursor = self._core.database, arguments.whole(after, "after", 0)
        most = max(arguments.whole(limit, "limit", 1000), 1)
        with self._core:
            database.publish_changes()
            with database.read() as transaction:
                rows = feed.after(database, transaction, cursor, most, self._user)
                # With none of this user's, the cursor still moves past everyone else's.
                cursor = rows[-1].cursor if rows else max(feed.end(database, transaction), cursor)
        found = [
            Change(row.cursor, row.kind, row.session_id, row.user, row.first_seq, row.last_seq, moment(row.at))
            for row in rows
        ]
        return Page(found, cursor)

    def _session(self, card: SessionInfo) -> Session:
        return Session(self._core, card, self._shared)

    def _whose(self, user: str | None) -> str | None:
        if user is not None and self._user not in (None, arguments.identifier(user, "a user")):
            raise InvalidInput(f"this is the store of {self._user!r}, not of {user!r}", hint="Use the whole store.")
        return user or self._user

    def _new(
        self, id: str, title: str | None, folder: Location, metadata: object, user: str | EllipsisType | None
    ) -> NewSession:
        if not isinstance(folder, str | os.PathLike | None):
            raise InvalidInput(f"a folder must be a path, not {folder!r:.60}")
        cwd = None if folder is None else mend_text(os.path.abspath(folder)).replace("\0", "\ufffd")
        return NewSession(
            arguments.identifier(id, "a session's id"),
            self._whose(None if user is ... else user),
            cwd,
            checkouts.of_folder(cwd) if cwd else None,
            self._core.now(),
            None if title is None else checked_title(title),
            None if metadata is None else packed_metadata(metadata),
        )

    def _make(self, transaction: Transaction, new: NewSession) -> tuple[SessionInfo, bool]:
        project = projects.of_checkout(transaction, new.checkout) if new.checkout else None
        while (card := _find(transaction, new.id, new.owner, exactly=True)) is None:
            if (key := library_sessions.create(transaction, new, project)) is not None:
                return library_sessions.card(transaction, key), True
        return card, False


def erase_in_turn(
    hold: SessionLock, target: Target, namesakes: list[int], check: Callable[[Transaction], None] | None = None
) -> None:
    from moorage.services.erase.sessions import carry_out, held_plan, read_to_the_end

    core, line = target.core, target.claim(hold)
    everyone = check is not None  # an adapter has found it under a name of its own
    has_files = target.card.agent != library_sessions.LIBRARY
    reached = read_to_the_end(core.database, [target.key], everyone=everyone) if has_files else set()
    with core.database.write() as transaction:
        erasure.take_turn(transaction)
        head = library_commits.locked(transaction, target.key, line)
        library_commits.check_lease(head, None, lambda: core.lease_now(transaction))
        if check:
            check(transaction)
        everyone = (
            everyone or head.kept_by == library_sessions.LIBRARY
        )  # a program can erase its users' sessions from any machine
        keys = [head.key, *sessions_by_keys(transaction, namesakes)]
        found = held_plan(transaction, keys, everyone=everyone)
        carry_out(core.database, transaction, found, core.now(), reached)
    if found.unread:
        import logging

        logging.getLogger("moorage").warning("Erased %r, but %s.", target.card.id, found.unread)
    core.ring()


def _no_such_session(session_id: str) -> NotFound:
    return NotFound(f"there is no session {session_id!r}", hint="The library takes exact ids; list() has them.")


def _find(transaction: Transaction, session_id: str, user: str | None, *, exactly: bool = False) -> SessionInfo | None:
    """That user's session. With no user: the one that is nobody's, or else, unless `exactly`, the only one."""
    cards = library_sessions.with_id(transaction, session_id)
    # A program's own session is not made ambiguous by a recording of its calls under the same id.
    cards = [card for card in cards if card.agent != PROXY] or cards
    own = [card for card in cards if card.owner == user]
    if len(found := own or ([] if user or exactly else cards)) > 1:
        hint = (
            "Use for_user(user).get(id)."
            if found[0].owner
            else "Name it on the command line, which can tell them apart."
        )
        raise InvalidInput(f"{len(found)} sessions have the id {session_id!r}", hint=hint)
    return found[0] if found else None
