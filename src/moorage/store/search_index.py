"""Queries of the full-text index."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.model import Filters
from moorage.store.database import Clause, Matching, Term, Transaction, typed_rows
from moorage.store.entries import COLUMNS, EntryRow
from moorage.store.filters import IS_CONVERSATION, UPDATED, where

_SHORTLIST_FACTOR = 5  # a shortlist has this many times the rows that are wanted
_TIME = f"coalesce(e.at, {UPDATED})"
_TIE_BREAK = f"{_TIME} DESC, s.id, e.seq"


class Scope(Struct, frozen=True):
    """The entries that a search covers."""

    filters: Filters
    roles: list[str] | None = None

    def condition(self) -> tuple[str, list[object]]:
        """Return a SQL condition on `entries e` and `sessions s`, and its parameters."""
        condition, parameters = where(self.filters, _TIME)
        if not self.filters.includes_copies:
            condition += " AND e.copied = 0"
        if self.roles is None:
            return condition, parameters
        return f"{condition} AND coalesce(e.role, 'tool') = ANY(?)", [*parameters, self.roles]


class Candidate(Struct, gc=False):
    key: int
    session: int
    role: str | None
    at: int


class HistorySize(Struct):
    sessions: int
    entries: int


def newest_keys(
    transaction: Transaction, clauses: Sequence[Clause], scope: Scope, is_prose: bool, limit: int
) -> list[int]:
    """Return the keys of the newest entries that match, among the prose or among the rest."""
    return _newest_keys(transaction, transaction.matching(clauses), scope, is_prose, limit)


def all_keys(transaction: Transaction, clauses: Sequence[Clause], scope: Scope, is_prose: bool) -> list[int]:
    """Return the keys of all the matches, which the caller knows to be few. SQLite reads its index quicker forwards."""
    matching = transaction.matching(clauses)
    source, parameters = _matches(matching, scope, is_prose)
    return transaction.integers(f"SELECT {matching.key} AS number FROM {source}", *parameters)


def newest_prose_and_others(
    transaction: Transaction, clauses: Sequence[Clause], scope: Scope, prose_limit: int, others_limit: int
) -> tuple[list[int], list[int]]:
    """Return what `newest_keys` does for the prose and for the rest.

    To find that only a few entries match, the index has to be read to its end. This reads it once, and not twice.
    """
    matching = transaction.matching(clauses)
    source, parameters = _matches(matching, scope, None)
    sql = f"SELECT {matching.key}, {matching.is_prose}, {matching.age_order} FROM {source}"
    rows = transaction.rows(
        f"{sql} ORDER BY {matching.age_order} DESC LIMIT ?", *parameters, prose_limit + others_limit
    )

    def keys_of(is_prose: bool, limit: int) -> list[int]:
        keys = [key for key, row_is_prose, _ in rows if row_is_prose == is_prose][:limit]
        if len(keys) < limit and len(rows) == prose_limit + others_limit:
            older = replace(matching, condition=f"{matching.condition} AND {matching.age_order} < {rows[-1][2]:d}")
            keys += _newest_keys(transaction, older, scope, is_prose, limit - len(keys))
        return keys

    return keys_of(True, prose_limit), keys_of(False, others_limit)


def has_match(transaction: Transaction, clauses: Sequence[Clause], scope: Scope) -> bool:
    source, parameters = _matches(transaction.matching(clauses), scope, None)
    return bool(transaction.rows(f"SELECT 1 FROM {source} LIMIT 1", *parameters))


def _newest_keys(transaction: Transaction, matching: Matching, scope: Scope, is_prose: bool, limit: int) -> list[int]:
    source, parameters = _matches(matching, scope, is_prose)
    sql = f"SELECT {matching.key} AS number FROM {source} ORDER BY {matching.age_order} DESC LIMIT ?"
    return transaction.integers(sql, *parameters, limit)


def _matches(matching: Matching, scope: Scope, is_prose: bool | None) -> tuple[str, list[object]]:
    """Return the SQL that follows FROM, for the matches within a scope, and its parameters."""
    source = matching.source
    condition, parameters = scope.condition()
    if scope == Scope(Filters()):
        source, condition = matching.bare_source, matching.is_original
    elif scope.filters != Filters():
        source += " CROSS JOIN sessions s"
        condition += " AND s.key = e.session"
    if is_prose is not None:
        condition = f"{matching.is_prose} = {is_prose:d} AND {condition}"
    return f"{source} WHERE {matching.condition} AND {condition}", [*matching.parameters, *parameters]


def candidates(transaction: Transaction, keys: list[int]) -> dict[int, Candidate]:
    """Return what ranking needs to know of these entries, by key."""
    sql = "SELECT key, session, role, coalesce(at, 0) FROM entries WHERE key = ANY(?)"
    rows = typed_rows(Candidate, transaction, sql, keys)
    return {row.key: row for row in rows}


def size_of(transaction: Transaction, scope: Scope) -> HistorySize:
    """Count the sessions in a scope and their entries, whatever their dates. Neither count is below 1."""
    condition, parameters = where(replace(scope.filters, since=None, until=None), "")
    sql = f"SELECT count(*), CAST(sum(s.event_count) AS BIGINT) FROM sessions s WHERE {IS_CONVERSATION} AND {condition}"
    [(sessions, entries)] = transaction.rows(sql, *parameters)
    return HistorySize(sessions or 1, entries or 1)


def session_lengths(transaction: Transaction, keys: list[int]) -> dict[int, int]:
    return dict(transaction.rows("SELECT key, event_count FROM sessions WHERE key = ANY(?)", keys))


def with_every_term(transaction: Transaction, terms: Sequence[Term], scope: Scope, limit: int) -> list[EntryRow]:
    """Return the entries that contain every term, best first."""
    matching = transaction.matching([[term] for term in terms])
    for shortlist in matching.shortlists if scope == Scope(Filters()) else ():
        if (best := _from_shortlist(transaction, shortlist, matching.parameters, limit)) is not None:
            return best
    condition, parameters = scope.condition()
    rows = transaction.rows(
        f"SELECT {COLUMNS} FROM {matching.source} CROSS JOIN sessions s"
        f" WHERE {matching.condition} AND s.key = e.session AND {condition}"
        f" ORDER BY {matching.score} DESC, {_TIE_BREAK} LIMIT ?",
        *(*matching.parameters, *parameters, limit),
    )
    return [EntryRow(*row) for row in rows]


def matching_replies(transaction: Transaction, terms: Sequence[Term], filters: Filters) -> list[EntryRow]:
    """Return the replies and tool calls that contain the terms and are not copies, by session and seq."""
    matching, (condition, parameters) = transaction.matching([[term] for term in terms]), where(filters, _TIME)
    rows = transaction.rows(
        f"SELECT {COLUMNS} FROM {matching.source} CROSS JOIN sessions s WHERE {matching.condition}"
        f" AND s.key = e.session AND e.copied = 0 AND e.role = 'assistant' AND {condition} ORDER BY e.session, e.seq",
        *(*matching.parameters, *parameters),
    )
    return [EntryRow(*row) for row in rows]


def _from_shortlist(transaction: Transaction, sql: str, parameters: list[str], limit: int) -> list[EntryRow] | None:
    """Rank by a faster query. Return None if too few of its results are sure to beat everything that it left out."""
    if not (shortlist := transaction.rows(sql, *parameters, limit * _SHORTLIST_FACTOR)):
        return None
    scores: dict[int, float] = {key: score for key, score, _ in shortlist}
    _, last_score, best_left_out = shortlist[-1]
    threshold = max(best_left_out or 0, last_score if len(shortlist) == limit * _SHORTLIST_FACTOR else 0)
    rows = transaction.rows(
        f"SELECT {COLUMNS} FROM entries e CROSS JOIN sessions s WHERE e.key = ANY(?) AND s.key = e.session"
        f" AND e.copied = 0 ORDER BY {_TIE_BREAK}",
        [key for key, score in scores.items() if score > threshold],
    )
    best = sorted((EntryRow(*row) for row in rows), key=lambda row: -scores[row.key])
    return best[:limit] if not threshold or len(best) >= limit else None
