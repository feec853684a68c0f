"""Searching history."""

from msgspec import UNSET
from msgspec.structs import replace

from moorage.core.model import Filters
from moorage.indexes import words
from moorage.query import search
from moorage.query.session_names import SessionRef, find
from moorage.services import results
from moorage.store.database import Database
from moorage.store.sessions import SessionRow


def within_session(database: Database, filters: Filters, ref: SessionRef | None) -> Filters:
    """Narrow some filters down to one session, if one is named."""
    if ref is None:
        return filters
    with database.read() as transaction:
        return replace(filters, sessions=(find(transaction, ref).key,))


def within_file_and_branch(
    database: Database, filters: Filters, file: str | None, branch: str | None, *, redacts: bool = False
) -> Filters:
    """Narrow some filters down to the sessions that used a file and worked on a git branch, if either is named.

    `file` is a full path or the end of one. With `redacts`, neither matches a credential. Call this after
    `within_session`.
    """
    if not (file or branch):
        return filters
    from moorage.core import redaction
    from moorage.query import file_history
    from moorage.store import git_branches

    filters = replace(filters, skips_copies=not filters.includes_copies)
    if file:
        words.catch_up_briefly(database)  # calls are found through the index
    with database.read() as transaction:
        if branch:
            filters = git_branches.narrowed(transaction, filters, branch, redaction.mask_name if redacts else str)
        if file:
            uses = file_history.find_anywhere(transaction, file, filters, redacts=redacts)
            filters = replace(filters, sessions=tuple(use.session.key for use in uses))
    return filters


def search_history(
    database: Database, query: str, filters: Filters, limit: int, options: search.Options
) -> search.Results:
    """Index what the library has written lately, and then search. The result's note says if that was not possible."""
    note = None if options.regex else words.catch_up_briefly(database)
    with database.read() as transaction:
        outcome = search.search(transaction, query, filters, limit, options)
    outcome.note = "; ".join(filter(None, (outcome.note, note))) or None
    outcome.is_behind = note is not None
    return outcome


def search_while_typing(
    database: Database, query: str, filters: Filters, limit: int, options: search.Options
) -> search.Results:
    """Search for a query whose last word may be unfinished.

    That word is taken for the start of a word only if it finds nothing by itself, because a prefix gets no other
    endings and no correction.
    """
    as_typed = search_history(database, query, filters, limit, options)
    if options.exact or options.regex or len(query) < 2 or not query[-2:].isalnum():
        return as_typed
    last_word = query.split()[-1].lstrip("(")
    if last_word not in as_typed.corrections and _is_found(last_word, as_typed):
        return as_typed
    as_prefix = search_history(database, f"{query}*", filters, limit, options)
    return as_prefix if _is_found(f"{last_word}*", as_prefix) else as_typed


def _is_found(word: str, outcome: search.Results) -> bool:
    return any(word not in hit.missing and hit.match != "meaning" for hit in outcome.hits)


def similar_sessions(
    database: Database, session: SessionRef | SessionRow, filters: Filters, limit: int, options: search.Options
) -> search.Results:
    """Find the sessions that are most like one, which is given or named."""
    note = words.catch_up_briefly(database)
    with database.read() as transaction:
        row = find(transaction, session) if isinstance(session, SessionRef) else session
        outcome = search.like(transaction, row, filters, limit, options)
    outcome.note, outcome.is_behind = note, note is not None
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
