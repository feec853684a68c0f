"""Finding the sessions that are like a given one, by searching for the words that set it apart."""

import math
from collections import Counter
from itertools import islice

from moorage.query.search import english, ranking
from moorage.query.search.entry_filter import EntryFilter
from moorage.query.search.passages import PassageReader
from moorage.query.search.postings import Collector
from moorage.query.search.snippets import Hit
from moorage.query.search.terms import Keyword, word_keyword
from moorage.store import entries, search_index, words
from moorage.store.database import Term, Transaction
from moorage.store.events import EventReader
from moorage.store.search_index import Scope
from moorage.store.sessions import SessionRow
from moorage.store.sync_batch import PROSE

_MOST_ENTRIES = 80  # of prose, from the session's start
_MOST_CHARACTERS = 4_000  # of each
_WORDS_WEIGHED, _WORDS_SEARCHED = 40, 10
_MOST_COUNTED = 500  # entries; a word that is in more does not set a session apart
_PROMPT_WEIGHT = 3


def sessions_like(
    transaction: Transaction,
    session: SessionRow,
    left_out: list[int],
    scope: Scope,
    limit: int,
    *,
    redacts: bool = False,
) -> list[Hit]:
    """Return the best passage of each of the most similar sessions, without those whose keys are `left_out`."""
    keywords = _distinctive_keywords(transaction, session, scope, redacts)
    if not keywords:
        return []
    reader = PassageReader(transaction, EntryFilter(), redacts=redacts)
    collector = Collector(transaction, scope, limit, reader.from_first_showing if redacts else None)
    evidence = collector.for_keywords(keywords)
    ranked = ranking.rank(transaction, evidence, scope, limit)
    others = [other for other in ranked if other.session not in left_out]
    # One shared word is chance, unless the session has hardly any.
    least_shared = min(2, len(keywords))
    best_prose = (next((one for one in other.passages if one.key in evidence.prose), None) for other in others)
    passages = (passage for passage in best_prose if passage and passage.keywords.bit_count() >= least_shared)
    hits = list(islice(reader.hits(passages, keywords), limit))
    for hit in hits:
        hit.match, hit.missing = "similar", []
    return hits


def _distinctive_keywords(transaction: Transaction, session: SessionRow, scope: Scope, redacts: bool) -> list[Keyword]:
    """Return the words that the session uses often, and that other sessions use, but seldom."""
    rows = entries.after(transaction, session.key, 0, 2**62, bookkeeping=False)
    own_keys = {row.key for row in rows}
    prose = [row for row in rows if row.flags & PROSE and row.role in ("user", "assistant")][:_MOST_ENTRIES]
    reader = EventReader(transaction, redacts=redacts)
    counts: Counter[str] = Counter()
    for row in prose:
        for word in dict.fromkeys(words.split(reader.event(session.agent, row).text[:_MOST_CHARACTERS])):
            if _can_name_a_subject(word):
                counts[word] += _PROMPT_WEIGHT if row.role == "user" else 1
    scores = {}
    for word, count in counts.most_common(_WORDS_WEIGHED):
        keys = search_index.newest_keys(transaction, [[Term((word,))]], scope, True, _MOST_COUNTED)
        if len(keys) < _MOST_COUNTED and not own_keys.issuperset(keys):
            scores[word] = math.sqrt(count) * math.log(2 * _MOST_COUNTED / len(keys))
    keywords: list[Keyword] = []
    for word in sorted(scores, key=lambda word: -scores[word]):
        if not any(Term((word,)) in keyword.forms for keyword in keywords):
            keywords.append(word_keyword(word, word))
    return keywords[:_WORDS_SEARCHED]


def _can_name_a_subject(word: str) -> bool:
    is_telling = word not in english.STOP_WORDS and not english.is_everyday(word)
    return is_telling and word.isalpha() and (len(word) > 2 or not word.isascii())
