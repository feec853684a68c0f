"""Ranking sessions by how near their passages are to a vector. This needs numpy."""

import numpy as np

from moorage.query.search.ranking import Passage, RankedSession
from moorage.store import similarity
from moorage.store.database import Transaction
from moorage.store.search_index import Scope
from moorage.store.similarity import Vector
from moorage.store.vectors import ModelRow

# A session's mean similarity says what it is about, while its best passage may be a remark in passing.
_MEAN_WEIGHT = 0.7
_MOST_SESSIONS = 200
_MOST_PASSAGES = 3  # of each session, unless only one is searched
_MOST_PASSAGES_WITHIN_ONE = 20


def rank_by_nearness(transaction: Transaction, vector: Vector, scope: Scope, model: ModelRow) -> list[RankedSession]:
    """Return the nearest sessions, as `meaning.Nearest` describes them."""
    if not model.floor_vectors:  # the floor has not been measured yet
        return []
    found = similarity.compare(transaction, vector, scope)
    is_related = found.values > model.floor / 1e6
    if not is_related.any():
        return []
    keys, owners = np.unique(found.sessions, return_inverse=True)
    lift = found.values - found.values.mean()
    best = np.full(len(keys), lift.min())
    np.maximum.at(best, owners, lift)
    # One average passage is added to each session, or the shortest sessions would have the most extreme means.
    mean = np.bincount(owners, lift) / (np.bincount(owners) + 1)
    scores = (1 - _MEAN_WEIGHT) * best + _MEAN_WEIGHT * mean
    above_median = np.maximum(scores - np.median(scores), 0) + 1e-6
    most_passages = _MOST_PASSAGES if len(keys) > 1 else _MOST_PASSAGES_WITHIN_ONE
    related = np.flatnonzero(is_related)
    related = related[np.lexsort((found.entries[related], -found.values[related], owners[related]))]
    starts = np.searchsorted(owners[related], np.arange(len(keys) + 1))  # of each session's part of `related`
    top_score = above_median.max()
    ranked = []
    for owner in np.argsort(-scores, kind="stable")[:_MOST_SESSIONS]:
        nearest = related[starts[owner] : starts[owner + 1]][:most_passages]
        passages = [Passage(int(found.entries[row]), float(found.values[row]), "meaning") for row in nearest]
        ranked.append(RankedSession(int(keys[owner]), float(above_median[owner] / top_score), passages))
    return ranked


def centre_of(transaction: Transaction, session: int) -> Vector | None:
    """Return the direction of a session's vectors taken together, or None if it has none."""
    vectors = similarity.of_session(transaction, session)
    if not len(vectors):
        return None
    total = vectors.sum(axis=0)
    centre: Vector = total / np.linalg.norm(total)
    return centre
