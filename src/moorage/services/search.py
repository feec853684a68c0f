"""Searching history."""

from msgspec import UNSET
from msgspec.structs import replace

from moorage.core.model import Filters
from moorage.indexes import words
from moorage.query import search
from moorage.query.session_names import SessionRef, find
from moorage.services import results
from moorage.store.database import Database


def within_session(database: Database, filters: Filters, ref: SessionRef | None) -> Filters:
    """Narrow some filters down to one session, if one is named."""
    if ref is None:
        return filters
    with database.read() as transaction:
        return replace(filters, sessions=(find(transaction, ref).key,))


def search_history(
    database: Database, query: str, filters: Filters, limit: int, options: search.Options
) -> search.Results:
    """Index what the library has written lately, and then search. The result's note says if that was not possible."""
    note = None if options.regex else words.catch_up_briefly(database)
    with database.read() as transaction:
        outcome = search.search(transaction, query, filters, limit, options)
    outcome.note = "; ".join(filter(None, (outcome.note, note))) or None
    return outcome


def similar_sessions(
    database: Database, ref: SessionRef, filters: Filters, limit: int, options: search.Options
) -> search.Results:
    """Find the sessions that are most like the one that is named."""
    note = words.catch_up_briefly(database)
    with database.read() as transaction:
        outcome = search.like(transaction, find(transaction, ref), filters, limit, options)
    outcome.note = note
    return outcome


def as_result(outcome: search.Results) -> results.Hits:
    hits = [
        results.Hit(
            session_id=hit.session.id,
            seq=hit.seq,
            role=hit.role,
            at=results.time(hit.at or hit.session.updated_at),
            snippet=hit.snippet,
            highlights=hit.highlights,
            agent=hit.session.agent,
            scope=hit.session.scope,
            title=hit.session.title,
            project=hit.session.project,
            project_label=hit.project_label,
            match=hit.match,
            missing=hit.missing,
        )
        for hit in outcome.hits
    ]
    return results.Hits(hits, outcome.note or UNSET, outcome.corrections or UNSET)
