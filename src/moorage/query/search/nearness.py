"""Ranking sessions by how near their passages are to a vector. This needs numpy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from moorage.query.search.ranking import Passage, RankedSession
from moorage.store import similarity
from moorage.store.database import Transaction
from moorage.store.search_index import Scope
from moorage.store.similarity import Vector
from moorage.store.vectors import ModelRow

_LEAST_MARGIN = 0.25  # of the best passage's margin over the floor, which another needs to count as related
_MOST_SESSIONS = 200
_MOST_PASSAGES = 3  # of each session, unless only one is searched
_MOST_PASSAGES_WITHIN_ONE = 20


def rank_by_nearness(
    transaction: Transaction, vector: Vector, scope: Scope, model: ModelRow, left_out: Sequence[int] = ()
) -> list[RankedSession]:
    """Return the nearest sessions but for those `left_out`, as `meaning.Nearest` describes them."""
    if not (model.floor_vectors and model.baseline):  # the floor has not been measured yet
        return []
    found = similarity.compare(transaction, vector - np.frombuffer(model.baseline, "<f4"), scope, left_out)
    if not len(found.values):
        return []
    margins = found.values - model.floor / 1e6
    is_related = margins > _LEAST_MARGIN * margins.max(initial=0)
    keys, owners = np.unique(found.sessions, return_inverse=True)
    scores = _session_scores(found.values, owners)
    above_median = np.maximum(scores - np.median(scores), 0)
    most_passages = _MOST_PASSAGES if len(keys) > 1 else _MOST_PASSAGES_WITHIN_ONE
    related = np.flatnonzero(is_related)
    related = related[np.lexsort((found.entries[related], -found.values[related], owners[related]))]
    starts = np.searchsorted(owners[related], np.arange(len(keys) + 1))  # of each session's part of `related`
    ranked = []
    for owner in np.argsort(-scores, kind="stable")[:_MOST_SESSIONS]:
        nearest = related[starts[owner] : starts[owner + 1]][:most_passages]
        passages = [Passage(int(found.entries[row]), float(found.values[row]), "meaning") for row in nearest]
        ranked.append(RankedSession(int(keys[owner]), float(above_median[owner]), passages))
    return ranked


def _session_scores(similarities: Vector, owners: NDArray[np.intp]) -> NDArray[np.float64]:
    """Score each session by a soft maximum of its passages' similarities, which lies between their mean and their best.

    The mean says what a session is about, while its best passage may be only a remark in passing.
    """
    # In standard deviations, because each model has its own scale.
    deviations = (similarities.astype(np.float64) - similarities.mean()) / (similarities.std() + 1e-6)
    # One average passage is added to each session, or the shortest sessions would have the most extreme scores.
    scores: NDArray[np.float64] = np.log((np.bincount(owners, np.exp(deviations)) + 1) / (np.bincount(owners) + 1))
    return scores


def centre_of(transaction: Transaction, session: int) -> Vector | None:
    """Return the direction of a session's vectors taken together, or None if it has none."""
    vectors = similarity.of_session(transaction, session)
    if not len(vectors):
        return None
    total = vectors.sum(axis=0)
    centre: Vector = total / np.linalg.norm(total)
    return centre
