"""Queries that find, list and rename sessions."""

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.model import Filters, SessionName
from moorage.store import session_tables
from moorage.store.database import Transaction, distinct_values
from moorage.store.filters import CREATED, IS_CONVERSATION, UPDATED, where
from moorage.store.session_tables import JOIN_DETAILS

TITLE = "coalesce(user_title, t.title, titles.title, summary, prompt)"
# All that is known of a session, with the title that its agent keeps apart, and the session that it was copied from.
FROM_DETAILS = f"""
sessions s {JOIN_DETAILS}
LEFT JOIN session_titles t ON t.id = s.id AND t.agent = s.agent
LEFT JOIN sessions copied_from ON copied_from.key = origin
"""
PARENT = "coalesce(s.parent_id, copied_from.id), coalesce(s.parent_kind, origin_kind)"
_SELECT = f"""
SELECT s.key, s.id, s.agent, s.scope, {TITLE}, project, cwd, s.owner, machine, {PARENT},
    {CREATED}, {UPDATED}, s.event_count, s.last_seq, base_id, base_bytes, s.kept_by,
    s.modified_at, s.pinned, s.former_id, s.pusher, s.is_redacted, s.is_prompts_only, branches, pull_requests
FROM {FROM_DETAILS}
"""
# A session is active in a period if it has a message or tokens in it. One with no dated entry goes by when it was last
# written.
_ACTIVE_BETWEEN = f"""
{UPDATED} >= ?
AND EXISTS (SELECT 1 FROM entries e WHERE e.session = s.key AND e.role IS NOT NULL AND e.at >= ? AND e.at < ?)
OR EXISTS (SELECT 1 FROM ledger l WHERE l.session = s.key AND l.copied = 0 AND l.at >= ? AND l.at < ?)
OR {UPDATED} >= ? AND {UPDATED} < ?
    AND NOT EXISTS (SELECT 1 FROM entries e WHERE e.session = s.key AND e.role IS NOT NULL AND e.at IS NOT NULL)
"""
_NEWEST_FIRST = f"ORDER BY {UPDATED} DESC, s.id, s.agent, s.scope"
# Starts the scope of a user's mirrored session, and of its subagents, if someone else's session has the same id.
USER_SCOPE = "user:"
_LAST_CHARACTER = "\U0010ffff"


class SessionRow(Struct, gc=False):
    key: int
    id: str
    agent: str
    scope: str
    title: str | None
    project: str | None
    cwd: str | None
    user: str | None
    machine: str | None
    parent_id: str | None
    parent_kind: str | None
    created_at: int
    updated_at: int
    event_count: int
    last_seq: int
    base_id: str | None
    base_bytes: int | None
    kept_by: str
    modified_at: int
    pinned: int
    former_id: str | None
    pusher: str = ""
    is_redacted: int = 0
    is_prompts_only: int = 0
    branches: str | None = None  # see git_branches.py
    pull_requests: str | None = None  # those that the agent links, one on each line

    @property
    def original_name(self) -> SessionName:
        """Return the name that its agent uses, even if this session is a pushed copy."""
        return SessionName(self.agent, self.id, self.scope[len(self.pusher) + 1 :] if self.pusher else self.scope)

    @property
    def name(self) -> SessionName:
        return SessionName(self.agent, self.id, self.scope)

    @property
    def user_scope(self) -> str | None:
        """Return the scope that sets this session and its subagents apart from another user's with the same ids."""
        scope = self.original_name.scope
        # An ordinary subagent's scope is its parent's id, which can be any text.
        return scope if scope.startswith(USER_SCOPE) and scope != self.parent_id else None


class Residence(Struct):
    """Selects the sessions that are `live`, were written within `span` of `now`, or were touched after `since`."""

    now: int
    span: int
    since: int
    live: list[int]


def newest(transaction: Transaction, filters: Filters, *, everything: bool, limit: int | None) -> list[SessionRow]:
    """Return the newest sessions. Without `everything`, leave out subagents and sessions with no conversation."""
    condition, parameters = _list_filter(filters, everything)
    return _first_by_update(transaction, condition, parameters, _NEWEST_FIRST, limit or 2**62)


def page(
    transaction: Transaction,
    filters: Filters,
    residence: Residence | None,
    before: tuple[int, int],
    limit: int,
    *,
    everything: bool,
) -> list[SessionRow]:
    """Return a page of sessions, newest first, starting after the time and key in `before`."""
    condition, parameters = _list_filter(filters, everything)
    if residence:
        now, span, since = residence.now, residence.span, residence.since
        condition += f" AND ({UPDATED} BETWEEN ? AND ? OR s.modified_at BETWEEN ? AND ? OR s.key = ANY(?))"
        parameters += [min(now - span + 1, since), now + span - 1, since, now, residence.live]
    condition += f" AND {UPDATED} <= ? AND ({UPDATED}, s.key) < (?, ?)"
    order = f"ORDER BY {UPDATED} DESC, s.key DESC"
    return _first_by_update(transaction, condition, [*parameters, before[0], *before], order, limit)


def _first_by_update(
    transaction: Transaction, condition: str, parameters: list[object], order: str, limit: int
) -> list[SessionRow]:
    """Return the first sessions in an order by their last update.

    The library's are looked up apart. They are not in the index of that order, which would slow down every append.
    """
    keys = " UNION ALL ".join(
        f"SELECT key FROM (SELECT s.key FROM sessions s WHERE s.kept_by {test} AND {condition} {order} LIMIT ?) AS few"
        for test in ("!= 'library'", "= 'library'")
    )
    return _select(transaction, f"s.key IN ({keys}) {order} LIMIT ?", *parameters, limit, *parameters, limit, limit)


def count(transaction: Transaction, filters: Filters, *, everything: bool) -> int:
    if everything and filters == Filters():  # SQLite counts a whole table without reading its rows
        sql = "SELECT (SELECT count(*) FROM sessions) - (SELECT count(*) FROM sessions WHERE kept_by = 'store')"
        return int(transaction.value(sql))
    condition, parameters = _list_filter(filters, everything)
    return int(transaction.value(f"SELECT count(*) FROM sessions s WHERE {condition}", *parameters))


def keys(transaction: Transaction, filters: Filters, *, everything: bool = True) -> set[int]:
    """Return the keys of the sessions that pass the filters."""
    condition, parameters = _list_filter(filters, everything)
    return {key for (key,) in transaction.rows(f"SELECT s.key FROM sessions s WHERE {condition}", *parameters)}


def any_stored(transaction: Transaction) -> bool:
    return bool(transaction.value(f"SELECT 1 FROM sessions s WHERE {IS_CONVERSATION} LIMIT 1"))


def by_keys(transaction: Transaction, keys: list[int]) -> dict[int, SessionRow]:
    return {row.key: row for row in _select(transaction, "s.key = ANY(?)", keys)}


def by_id(transaction: Transaction, session_id: str) -> list[SessionRow]:
    return _select(
        transaction, f"(s.id = ? OR s.former_id = ?) AND {IS_CONVERSATION} {_NEWEST_FIRST}", session_id, session_id
    )


def user_scope_for(user: str, session_id: str) -> str:
    return f"{USER_SCOPE}{user}:{session_id}"


def subagents(transaction: Transaction, parent: SessionRow) -> list[SessionRow]:
    condition = "s.parent_id = ? AND s.agent = ? AND s.pusher = ? AND s.parent_kind = 'subagent'"
    rows = _select(transaction, f"{condition} ORDER BY {CREATED}, s.id", parent.id, parent.agent, parent.pusher)
    rows = [row for row in rows if row.user_scope == parent.user_scope]
    namesakes = (
        _select(transaction, "s.id = ? AND s.agent = ? AND s.pusher = ?", parent.id, parent.agent, parent.pusher)
        if rows
        else []
    )
    return [row for row in rows if not _has_likelier_parent(row, parent, namesakes)]


def parent_of_subagent(transaction: Transaction, subagent: SessionRow) -> SessionRow | None:
    if subagent.parent_kind != "subagent" or not subagent.parent_id:
        return None
    condition = "s.id = ? AND s.agent = ? AND s.pusher = ? AND s.key != ?"
    namesakes = _select(transaction, condition, subagent.parent_id, subagent.agent, subagent.pusher, subagent.key)
    parents = (row for row in namesakes if row.user_scope == subagent.user_scope)
    return next((row for row in parents if not _has_likelier_parent(subagent, row, namesakes)), None)


def _has_likelier_parent(subagent: SessionRow, parent: SessionRow, namesakes: list[SessionRow]) -> bool:
    """Tell whether a subagent belongs to another session with its parent's id. Some agents use an id many times."""

    def likelihood(row: SessionRow) -> tuple[bool, bool, int]:
        is_earlier = row.created_at <= subagent.created_at
        return row.machine == subagent.machine, is_earlier, row.created_at if is_earlier else 0

    others = (row for row in namesakes if row.user_scope == parent.user_scope and row.parent_kind != "subagent")
    return parent.parent_kind != "subagent" and any(likelihood(row) > likelihood(parent) for row in others)


def children(transaction: Transaction, parent: SessionRow) -> list[SessionRow]:
    """Return a session's subagents, forks and continuations, or the first 200 of them."""
    condition = "s.parent_id = ? AND (s.agent = ? OR s.parent_kind = 'continuation') AND s.pusher = ?"
    condition += " OR (s.parent_id IS NULL AND s.key IN (SELECT session FROM session_sharing WHERE origin = ?))"
    parameters = (parent.id, parent.agent, parent.pusher, parent.key, parent.key)
    rows = _select(transaction, f"({condition}) AND s.key != ? ORDER BY {CREATED}, s.id LIMIT 200", *parameters)
    return [row for row in rows if row.parent_kind != "subagent" or row.user_scope == parent.user_scope]


def with_descendants(transaction: Transaction, session_ids: list[str]) -> list[SessionRow]:
    """Return the sessions with these ids, and their subagents at any depth."""
    by_key = {row.key: row for row in _select(transaction, f"s.id = ANY(?) AND {IS_CONVERSATION}", session_ids)}
    while session_ids:
        children = _select(transaction, "s.parent_id = ANY(?) AND s.parent_kind = 'subagent'", session_ids)
        session_ids = [row.id for row in children if row.key not in by_key]
        by_key |= {row.key: row for row in children}
    return list(by_key.values())


def ids(transaction: Transaction) -> list[str]:
    return [row[0] for row in transaction.rows(f"SELECT id FROM sessions s WHERE {IS_CONVERSATION}")]


def neighbouring_ids(transaction: Transaction, session_id: str) -> list[str]:
    """Return the ids that come just before and just after one, in the order of their bytes."""
    nearest = f"(SELECT id FROM sessions s WHERE id {{}} ? AND {IS_CONVERSATION} ORDER BY id {{}} LIMIT 1)"
    [row] = transaction.rows(f"SELECT {nearest.format('<', 'DESC')}, {nearest.format('>', '')}", session_id, session_id)
    return list(filter(None, row))


def possibly_called(transaction: Transaction, name: str, title: str | None) -> list[SessionRow]:
    """Return the sessions whose id starts with `name`, whose id ends `name`, or that have had that title."""
    endings = [name[place + 1 :] for place, character in enumerate(name) if character == "/"]
    keys = "SELECT key FROM sessions WHERE id >= ? AND id < ? UNION SELECT key FROM sessions WHERE id = ANY(?)"
    parameters: list[object] = [name, name + _LAST_CHARACTER, endings]
    if title:
        keys += " UNION SELECT session FROM titles WHERE ? IN (user_title, title, summary, prompt)"
        keys += " UNION SELECT key FROM session_titles JOIN sessions USING (id, agent) WHERE title = ?"
        parameters += [title, title]
    return _select(transaction, f"s.key IN ({keys}) AND {IS_CONVERSATION} {_NEWEST_FIRST}", *parameters)


def first_created_at(transaction: Transaction) -> int | None:
    at: int | None = transaction.value(f"SELECT min({CREATED}) FROM sessions s WHERE {IS_CONVERSATION}")
    return at


def agents(transaction: Transaction) -> list[str]:
    return [row[0] for row in transaction.rows("SELECT DISTINCT agent FROM sessions WHERE agent != ''")]


def projects(transaction: Transaction) -> list[str]:
    return distinct_values(transaction, "session_places", "project")


class SessionProject(Struct, gc=False):
    project: str | None
    is_conversation: int


def projects_of_all(transaction: Transaction) -> dict[int, SessionProject]:
    """Return every session's project, by its key. This is several times quicker than loading the sessions."""
    sql = f"SELECT s.key, p.project, CASE WHEN {IS_CONVERSATION} THEN 1 ELSE 0 END FROM sessions s"
    rows = transaction.rows(f"{sql} LEFT JOIN session_places p ON p.session = s.key")
    return {key: SessionProject(project, is_conversation) for key, project, is_conversation in rows}


def folders(transaction: Transaction) -> list[str]:
    """Return the folders that sessions were in, and their repositories."""
    sql = "SELECT cwd FROM session_places UNION SELECT checkout FROM session_places"
    return [row[0] for row in transaction.rows(sql) if row[0]]


def users(transaction: Transaction) -> list[str]:
    return [row[0] for row in transaction.rows("SELECT DISTINCT owner FROM sessions WHERE owner IS NOT NULL")]


def machines(transaction: Transaction) -> list[str]:
    return [row[0] for row in transaction.rows("SELECT DISTINCT machine FROM session_places WHERE machine IS NOT NULL")]


def search_by_name(transaction: Transaction, words: str) -> tuple[int, ...]:
    """Return the keys of the sessions with every word in their title, project or id. SQL would fold only ASCII."""
    wanted = words.casefold().split()
    rows = transaction.rows(
        f"SELECT s.key, s.id || ' ' || coalesce({TITLE}, '') || ' ' || coalesce(project, '') FROM {FROM_DETAILS}"
    )
    return tuple(key for key, name in rows if all(map(name.casefold().__contains__, wanted)))


def rename(transaction: Transaction, key: int, title: str | None) -> None:
    session_tables.update(transaction, key, user_title=title)


def pin(transaction: Transaction, key: int, pinned: bool) -> None:
    transaction.execute("UPDATE sessions SET pinned = ? WHERE key = ?", int(pinned), key)


# A subagent is reached through its parent, so one whose parent is not listed has to be listed itself. One that names
# no parent is an agent's own helper, and no session of the user's.
_IS_UNLISTED_SUBAGENT = (
    "coalesce(s.parent_kind, '') = 'subagent' AND (s.parent_id IS NULL"
    " OR EXISTS (SELECT 1 FROM sessions parent WHERE parent.id = s.parent_id AND parent.agent = s.agent"
    " AND parent.key != s.key AND (parent.event_count > 0 OR parent.kept_by = 'library')))"
)


def _list_filter(filters: Filters, everything: bool) -> tuple[str, list[object]]:
    condition, parameters = where(replace(filters, since=None, until=None), "")
    condition += f" AND {IS_CONVERSATION}"
    if filters.since is not None or filters.until is not None:
        condition += f" AND ({_ACTIVE_BETWEEN})"
        since, until = filters.since or 0, 2**62 if filters.until is None else filters.until
        parameters += [since, since, until, since, until, since, until]
    if not everything:
        condition += f" AND (s.event_count > 0 OR s.kept_by = 'library') AND NOT ({_IS_UNLISTED_SUBAGENT})"
    return condition, parameters


def _select(transaction: Transaction, condition: str, *parameters: object) -> list[SessionRow]:
    return [SessionRow(*row) for row in transaction.rows(f"{_SELECT} WHERE {condition}", *parameters)]


def is_team_store(transaction: Transaction) -> bool:
    return bool(transaction.value("SELECT 1 FROM pushed LIMIT 1"))
