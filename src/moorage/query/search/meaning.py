"""Finding sessions by meaning, and fusing them with those that words found.

While search by meaning is off, this costs one small query and imports nothing of the extra.
"""

from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.query.search.ranking import Passage, RankedSession, is_full
from moorage.store import vectors
from moorage.store.database import Transaction
from moorage.store.search_index import Scope
from moorage.store.sessions import SessionRow

# The weight of a score for meaning, where the best session by words has 1. The more of the query's words that session
# has, the less meaning is needed.
_WEIGHT_WITHOUT_WORDS, _WEIGHT_WITH_ALL_WORDS = 1.5, 0.3
_TOLERATED_WAITING = 0.1  # if a larger share of the sessions lacks vectors, the user is told


class Nearest(Struct):
    """Sessions in order of their nearness in meaning.

    A score says by how many standard deviations a session is nearer than the median one, and is never below 0.

    A session has only its passages that are clearly related, which may be none. Such a session is no hit by itself,
    but its score still helps if words find it.
    """

    sessions: list[RankedSession] = []
    waiting: set[int] = set()  # the sessions that still lack some of their vectors
    note: str | None = None  # for the user, if meaning could not be used in full


def nearest(transaction: Transaction, query: str, scope: Scope) -> Nearest:
    """Return the sessions that are nearest in meaning to a query. This uses the vectors that exist, and builds none."""
    if not (model := vectors.model(transaction)):
        return Nearest()
    from moorage.indexes.meaning import models

    try:
        encoder = models.load(model)
    except MoorageError as error:
        return Nearest(note=f"only words were searched, because {error.message}. {error.hint}")
    if not encoder.can_read(query):
        return Nearest()
    from moorage.query.search.nearness import rank_by_nearness

    ranked = rank_by_nearness(transaction, encoder.query(query), scope, model)
    waiting = set(vectors.waiting_sessions(transaction))
    # The count is of the whole store, which is not the business of one of its users.
    return Nearest(ranked, waiting, _waiting_note(transaction, len(waiting)) if scope.filters.user is None else None)


def like_session(
    transaction: Transaction, session: SessionRow, left_out: list[int], scope: Scope
) -> list[RankedSession]:
    """Return the sessions that are nearest in meaning to one, without those whose keys are `left_out`."""
    if not (model := vectors.model(transaction)):
        return []
    from moorage.indexes.meaning import models

    try:
        models.require_extra()
    except MoorageError:
        return []
    from moorage.query.search.nearness import centre_of, rank_by_nearness

    if (centre := centre_of(transaction, session.key)) is None:
        return []
    return [other for other in rank_by_nearness(transaction, centre, scope, model, left_out) if other.passages]


def fuse(by_words: list[RankedSession], near: Nearest, *, adds: bool) -> list[RankedSession]:
    """Rank sessions by the sum of both scores. Those that have the whole query in words stay ahead of all others.

    Unless it `adds`, meaning only changes the order of what words found.
    """
    if not near.sessions:
        return by_words
    best_by_words = max((found.score for found in by_words), default=0) or 1
    word_scores = {found.session: found.score / best_by_words for found in by_words}
    meaning_scores = {found.session: found.score for found in near.sessions}
    # Words speak for a session that still lacks vectors, or the newest sessions would always rank low.
    for session in near.waiting & word_scores.keys():
        meaning_scores[session] = max(meaning_scores.get(session, 0), word_scores[session] * near.sessions[0].score)
    passages = {found.session: found.passages for found in by_words}
    for found in near.sessions:
        if adds and found.passages:
            passages[found.session] = _merge_passages(passages.get(found.session, []), found.passages)
    coverage = by_words[0].coverage if by_words else 0
    weight = (1 - coverage) * _WEIGHT_WITHOUT_WORDS + coverage * _WEIGHT_WITH_ALL_WORDS
    fused = [
        RankedSession(session, word_scores.get(session, 0) + weight * meaning_scores.get(session, 0), merged)
        for session, merged in passages.items()
    ]
    return sorted(fused, key=lambda found: (not is_full(found.passages[0]), -found.score))


def _merge_passages(by_words: list[Passage], by_meaning: list[Passage]) -> list[Passage]:
    """Put near passages before those that have only some of the words. An entry that has words keeps its label."""
    labelled = {passage.key: passage for passage in by_words}
    complete = [passage for passage in by_words if passage.match != "some"]
    near = [labelled.get(passage.key, passage) for passage in by_meaning]
    return list({passage.key: passage for passage in (*complete, *near, *by_words)}.values())


def _waiting_note(transaction: Transaction, waiting: int) -> str | None:
    if not waiting or waiting <= _TOLERATED_WAITING * vectors.count_sessions(transaction):
        return None
    return f"search by meaning does not yet cover {count(waiting, 'session')}; `moorage sync` brings it up to date"
