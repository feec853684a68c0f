"""Ranking sessions, and the passages within them, by the evidence for a query.

An entry's score is BM25 without term frequency, weighted by who wrote it. A session's score is that of its best entry,
plus BM25 over its conversation as a whole, plus a bonus for the keywords in its title.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import Literal

from msgspec import Struct

from moorage.query.search.postings import SHORTLIST, Evidence, Postings
from moorage.query.search.relatedness import is_related
from moorage.store import search_index, sessions, words
from moorage.store.database import Transaction
from moorage.store.search_index import Candidate, Scope

# Why an entry is a hit: it has the query as it was typed, all of its keywords, some of them, or only a similar meaning.
Match = Literal["phrase", "all", "some", "meaning"]

# These figures were chosen on the queries of `scripts/benchmark recall`. The results change little around them.
_ENTRY_WEIGHTS = {"user": 1.3, "assistant": 1.0}  # for prose, by its role
_OTHER_PROSE_WEIGHT = 0.7  # summaries and notices
_NOT_PROSE_WEIGHT = 0.35  # thinking, tool calls and their output
_MENTION_WEIGHTS = {"user": 3.0, "assistant": 1.0}  # how much one entry says about its session's subject
_TYPICAL_WORDS = 60
_ENTRY_LENGTH_PENALTY = 0.2
_SESSION_WEIGHT, _SESSION_SATURATION, _SESSION_LENGTH_PENALTY = 2.0, 2.0, 0.75
_TITLE_WEIGHT = 0.6
_PHRASE_BONUS = 1.5
_TITLED_SESSIONS = 40
_FOCUSED_WORDS = 200  # a longer text, such as a whole file, has many words together by chance


class Passage(Struct, gc=False):
    key: int  # of its entry
    score: float
    match: Match
    keywords: int = 0  # a mask, as in `Evidence`
    is_scattered: bool = False  # it has all the keywords, but is so long that this may be chance


class RankedSession(Struct):
    session: int
    score: float
    passages: list[Passage]  # best first
    coverage: float = 0  # how much of the query's words one of its passages has, from 0 to 1. Rare ones count more


def rank(transaction: Transaction, evidence: Evidence, scope: Scope, depth: int) -> list[RankedSession]:
    """Return the sessions that have a passage on the query's subject, best first."""
    if not (evidence.prose or evidence.others):
        return []
    return _Ranker(transaction, evidence, scope).rank(max(SHORTLIST, depth))


def in_order(ranked: list[RankedSession], per_session: int) -> Iterator[Passage]:
    """Yield each session's best few passages, those with every keyword first, and then all the other passages."""
    best = [passage for session in ranked for passage in session.passages[:per_session]]
    others = [passage for session in ranked for passage in session.passages[per_session:]]
    for passages in (best, others):
        yield from sorted(passages, key=lambda passage: not is_full(passage))


def is_full(passage: Passage) -> bool:
    """Tell whether a passage has the whole query, which puts it ahead of all that do not."""
    return passage.match in ("phrase", "all") and not passage.is_scattered


class _Ranker:
    def __init__(self, transaction: Transaction, evidence: Evidence, scope: Scope) -> None:
        self._transaction = transaction
        self._evidence = evidence
        self._size = search_index.size_of(transaction, scope)
        self._keyword_count = len(evidence.postings)
        self._every_bit = evidence.every_bit
        weighted = evidence.weighted_postings()
        self._all_postings = [postings for postings, _ in weighted]
        self._weights = [weight for _, weight in weighted]
        rarities = [weight * self._rarity(postings) for postings, weight in weighted]
        self._rarity_of = cache(partial(evidence.total, rarities))
        self._share_of = cache(evidence.share_of)
        self._whole_rarity = self._rarity_of(self._every_bit)

    def rank(self, shortlist_size: int) -> list[RankedSession]:
        evidence = self._evidence
        masks = evidence.prose | evidence.others
        shortlist = self._shortlist(evidence.prose, shortlist_size) + self._shortlist(
            evidence.others, shortlist_size // 2
        )
        mentions = [key for postings in self._all_postings if not postings.is_common for key in postings.prose]
        candidates = search_index.candidates(self._transaction, list({*shortlist, *mentions}))
        # In a damaged store, the index can have keys that no entry has.
        lengths = self._transaction.word_counts([key for key in shortlist if key in candidates])
        shortlisted = {masks[key] for key in lengths}
        focused = {masks[key] for key in lengths if key in evidence.prose or lengths[key] <= _FOCUSED_WORDS}
        if not lengths or not is_related(evidence, sorted(shortlisted), sorted(focused), self._size.entries):
            return []
        least_share = max(map(self._share_of, shortlisted)) / 3 - 1e-9
        passages: dict[int, list[Passage]] = defaultdict(list)
        for key in sorted(lengths, key=lambda key: (-candidates[key].at, candidates[key].session, key)):
            if masks[key] & self._every_bit and self._share_of(masks[key]) >= least_share:
                passages[candidates[key].session].append(self._passage(candidates[key], masks[key], lengths[key]))
        subject_scores = self._subject_scores(candidates)
        ranked = []
        for session, found in passages.items():
            found.sort(key=lambda passage: (not is_full(passage), -passage.score))
            coverage = (
                max(self._rarity_of(passage.keywords & self._every_bit) for passage in found) / self._whole_rarity
            )
            ranked.append(RankedSession(session, found[0].score + subject_scores.get(session, 0), found, coverage))
        ranked.sort(key=_session_order)
        self._add_title_scores(ranked[:_TITLED_SESSIONS])
        for ranked_session in ranked:
            if ranked_session.passages[0].match == "phrase" and self._keyword_count > 1:
                ranked_session.score *= _PHRASE_BONUS
        return sorted(ranked, key=_session_order)

    def _rarity(self, postings: Postings) -> float:
        rarity = _inverse_frequency(len(postings.prose), self._size.entries)
        return rarity / 2 if postings.is_common else rarity  # how common it is has not been counted

    def _shortlist(self, masks: dict[int, int], size: int) -> list[int]:
        """Return the entries with the rarest keywords. Of equals, those with the phrase win, and then the newest."""
        counts = Counter(masks.values())
        better: set[int] = set()
        last = None
        for mask in sorted(counts, key=self._rarity_of, reverse=True):
            if counts[mask] > size:
                last = mask
                break
            better.add(mask)
            size -= counts[mask]
        equals = sorted([key for key, mask in masks.items() if mask == last], reverse=True)
        equals.sort(key=self._evidence.with_phrase.__contains__, reverse=True)
        return [key for key, mask in masks.items() if mask in better] + equals[:size]

    def _passage(self, candidate: Candidate, mask: int, length: int) -> Passage:
        weight = _NOT_PROSE_WEIGHT
        if candidate.key in self._evidence.prose:
            weight = _ENTRY_WEIGHTS.get(candidate.role or "", _OTHER_PROSE_WEIGHT)
        score = weight * self._rarity_of(mask) / (1 + _ENTRY_LENGTH_PENALTY * (length / _TYPICAL_WORDS - 1))
        if mask & self._every_bit != self._every_bit:
            return Passage(candidate.key, score, "some", mask)
        if candidate.key in self._evidence.with_phrase:
            return Passage(candidate.key, score * _PHRASE_BONUS, "phrase", mask)
        has_several_keywords = self._every_bit.bit_count() > 1
        is_scattered = has_several_keywords and length > _FOCUSED_WORDS
        return Passage(candidate.key, score, "all", mask, is_scattered=is_scattered)

    def _subject_scores(self, candidates: dict[int, Candidate]) -> dict[int, float]:
        """Score each session by how often its conversation mentions each keyword, for a session of its length."""
        typical_length = self._size.entries / self._size.sessions
        lengths = search_index.session_lengths(self._transaction, list({one.session for one in candidates.values()}))
        by_keyword: dict[tuple[int, int], float] = defaultdict(float)  # the better of a keyword and its synonyms
        for number, postings in enumerate(self._all_postings):
            mentions: dict[int, float] = defaultdict(float)
            for candidate in filter(None, map(candidates.get, () if postings.is_common else postings.prose)):
                mentions[candidate.session] += _MENTION_WEIGHTS.get(candidate.role or "", 0.5)
            weight = _SESSION_WEIGHT * self._weights[number] * _inverse_frequency(len(mentions), self._size.sessions)
            for session, count in mentions.items():
                length = 1 + _SESSION_LENGTH_PENALTY * (lengths[session] / typical_length - 1)
                score = weight * count * (_SESSION_SATURATION + 1) / (count + _SESSION_SATURATION * length)
                place = session, number % self._keyword_count
                by_keyword[place] = max(by_keyword[place], score)
        scores: dict[int, float] = defaultdict(float)
        for (session, _), score in by_keyword.items():
            scores[session] += score
        return scores

    def _add_title_scores(self, ranked: list[RankedSession]) -> None:
        rows = sessions.by_keys(self._transaction, [session.session for session in ranked])
        bits = {
            form.words[0]: 1 << number
            for number, postings in enumerate(self._all_postings)
            for form in postings.keyword.forms
            if postings.prose and len(form.words) == 1
        }
        for session in ranked:
            mask = sum({bits[word] for word in words.split(rows[session.session].title or "") if word in bits})
            session.score += _TITLE_WEIGHT * self._rarity_of(mask)


def _session_order(session: RankedSession) -> tuple[bool, float]:
    return not is_full(session.passages[0]), -session.score


def _inverse_frequency(count: int, total: int) -> float:
    return math.log(1 + (max(total - count, 0) + 0.5) / (count + 0.5))
