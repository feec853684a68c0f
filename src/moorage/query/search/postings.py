"""Finding which entries have which of a query's keywords.

Only the newest entries of a common keyword are fetched. An older entry is still credited with that keyword if it also
has a rarer one, or has them all.
"""

from collections.abc import Callable
from itertools import groupby

from msgspec import Struct

from moorage.query.search import english, spelling, synonyms
from moorage.query.search.terms import Keyword, parse_keywords, whole_phrase, word_keyword
from moorage.store import search_index
from moorage.store.database import Clause, Term, Transaction
from moorage.store.search_index import Scope

_MOST_PROSE, _MOST_OTHERS = 1_000, 300  # entries that are fetched for one keyword
SHORTLIST = 200  # the prose entries that are ranked in full. Half as many others are
_FEWEST_FOR_SYNONYMS = 3  # keywords
_ENOUGH_WITHOUT_SYNONYMS = 3  # entries that have every keyword
_SYNONYM_WEIGHT = 0.7
_MOST_CORRECTIONS = 3
_MOST_SPELLINGS = 8
_LITTLE_WORDS = frozenset(("the", "a", "an", "of", "to", "in", "is", "and", "for", "if"))

# Takes some entries' keys, and drops the first ones until the user may see a keyword in one.
Verifier = Callable[[list[int], Keyword], list[int]]


class Postings(Struct):
    """The keys of the entries that have one keyword, newest first."""

    keyword: Keyword
    prose: list[int] = []
    others: list[int] = []
    is_common: bool = False  # it is in more prose than was fetched
    is_complete: bool = True  # every entry that has it was fetched


class Evidence(Struct):
    postings: list[Postings]
    synonyms: list[Postings] = []  # either none, or the prose that has a synonym of each keyword
    # For each entry, a mask whose bit N says that it is in `[*postings, *synonyms][N]`.
    prose: dict[int, int] = {}
    others: dict[int, int] = {}
    with_phrase: set[int] = set()  # the entries that have the query just as it was typed
    is_sentence: bool = False  # the query has stop words, and so is not only a list of keywords

    @property
    def every_bit(self) -> int:
        """The mask of an entry that has all the keywords."""
        return (1 << len(self.postings)) - 1

    def weighted_postings(self) -> list[tuple[Postings, float]]:
        """Return the postings for each bit of a mask, with what they say about the query's subject."""
        own = [(postings, postings.keyword.weight) for postings in self.postings]
        synonyms = zip(self.synonyms, own, strict=False)
        return own + [(postings, weight * _SYNONYM_WEIGHT) for postings, (_, weight) in synonyms]

    def total(self, values: list[float], mask: int) -> float:
        """Add up the value of each keyword in a mask, or else that of its synonyms."""
        own = mask & self.every_bit
        counted = own | (mask & ~(own << len(self.postings)))
        return sum([value for number, value in enumerate(values) if counted >> number & 1])

    def share_of(self, mask: int) -> float:
        """Return how much of the query a mask has, from 0 to 1."""
        weights = [weight for _, weight in self.weighted_postings()]
        return self.total(weights, mask) / sum(weights[: len(self.postings)])

    def withdraw(self, key: int, number: int) -> None:
        """Forget that an entry has a keyword."""
        postings = self.postings[number]
        for masks, keys in ((self.prose, postings.prose), (self.others, postings.others)):
            if key in keys:
                keys.remove(key)
            if remaining := masks.pop(key, 0) & ~(1 << number):
                masks[key] = remaining


class Collector:
    """Collects the evidence for one query. `depth` raises the number of entries that are fetched for a keyword."""

    def __init__(self, transaction: Transaction, scope: Scope, depth: int, verify: Verifier | None) -> None:
        self._transaction = transaction
        self._scope = scope
        self._limits = {True: max(_MOST_PROSE, depth), False: max(_MOST_OTHERS, depth)}
        self._shortlist_size = max(SHORTLIST, depth)
        self._verify = verify
        self._required: list[Clause] = []

    def for_query(self, query: str) -> Evidence:
        """Collect the evidence for what a person typed: its keywords, its whole phrase, and if need be synonyms."""
        keywords, phrase = parse_keywords(query), whole_phrase(query)
        evidence = self.for_keywords(keywords)
        evidence.is_sentence = sum(len(keyword.forms[0].words) for keyword in keywords) < len(phrase.words)
        self._find_phrase(evidence, phrase)
        with_every_keyword = list(evidence.prose.values()).count(evidence.every_bit)
        if len(keywords) >= _FEWEST_FOR_SYNONYMS and with_every_keyword < _ENOUGH_WITHOUT_SYNONYMS:
            evidence.synonyms = [self._synonym_postings(postings.keyword, keywords) for postings in evidence.postings]
            for number, postings in enumerate(evidence.synonyms, len(keywords)):
                _credit(evidence.prose, postings.prose, 1 << number)
        return evidence

    def for_keywords(self, keywords: list[Keyword]) -> Evidence:
        self._required = [keyword.forms for keyword in keywords if keyword.is_required]
        all_postings = [self._postings(keyword) for keyword in keywords]
        self._correct_spelling(all_postings)
        evidence = Evidence(all_postings)
        for number, postings in enumerate(all_postings):
            _credit(evidence.prose, postings.prose, 1 << number)
            _credit(evidence.others, postings.others, 1 << number)
        self._credit_older_entries(evidence)
        return evidence

    def _find_phrase(self, evidence: Evidence, phrase: Term) -> None:
        if evidence.every_bit not in (*evidence.prose.values(), *evidence.others.values()):
            return
        # A sentence is slow to look up, because its little words are in nearly every entry.
        pieces = _pieces_without_little_words(phrase)
        if pieces and not search_index.has_match(self._transaction, pieces, self._scope):
            return
        for masks, keys in zip((evidence.prose, evidence.others), self._prose_and_others([[phrase]]), strict=True):
            evidence.with_phrase.update(keys)
            if not self._verify:
                _credit(masks, keys, evidence.every_bit)

    def _synonym_postings(self, keyword: Keyword, keywords: list[Keyword]) -> Postings:
        typed = keyword.forms[0]
        if keyword.is_required or typed.prefix or len(typed.words) > 1:
            return Postings(keyword)
        searched = {form for other in keywords for form in other.forms}
        terms = (Term((word,)) for word in synonyms.of(english.forms(typed.words[0])))
        keyword.synonyms = [term for term in terms if term not in searched]
        prose = self._keys([keyword.synonyms], True) if keyword.synonyms else []
        return Postings(Keyword(keyword.label, keyword.synonyms), prose, is_common=len(prose) == self._limits[True])

    def _postings(self, keyword: Keyword) -> Postings:
        keyword.forms[1:] = self._existing(keyword.forms[1:])
        prose, others = self._keys([keyword.forms], True), self._keys([keyword.forms], False)
        is_common = len(prose) == self._limits[True]
        is_complete = not is_common and len(others) < self._limits[False]
        if self._verify:  # a keyword that is only within credentials must count as unknown
            prose, others = self._verify(prose, keyword), self._verify(others, keyword)
        return Postings(keyword, prose, others, is_common, is_complete)

    def _existing(self, forms: list[Term]) -> list[Term]:
        """Drop the single words that are nowhere in the index, so that each later query is quicker."""
        single = [form.words[0] for form in forms if len(form.words) == 1 and not form.prefix]
        absent = set(single) - self._transaction.indexed_words(single) if single else set()
        return [form for form in forms if form.prefix or form.words[0] not in absent]

    def _correct_spelling(self, all_postings: list[Postings]) -> None:
        """Replace each keyword that is in no entry with its most frequent near spelling, if it has one."""
        if self._required:  # then a keyword can have no entries although it is spelled right
            return
        absent = [number for number, postings in enumerate(all_postings) if not (postings.prose or postings.others)]
        for number in absent[:_MOST_CORRECTIONS]:
            keyword = all_postings[number].keyword
            if meant := self._nearest_spelling(keyword.forms[0]):
                corrected = word_keyword(meant, keyword.label)
                corrected.is_corrected = True
                all_postings[number] = self._postings(corrected)

    def _nearest_spelling(self, typed: Term) -> str | None:
        if typed.prefix or len(typed.words) > 1:
            return None
        for spellings in filter(None, spelling.candidates(typed.words[0])):
            indexed = self._transaction.indexed_words(spellings)
            candidates = [Keyword(word, [Term((word,))]) for word in spellings if word in indexed][:_MOST_SPELLINGS]
            best = max(map(self._postings, candidates), key=lambda one: (len(one.prose), len(one.others)), default=None)
            if best and (best.prose or best.others):
                return best.keyword.label
        return None

    def _credit_older_entries(self, evidence: Evidence) -> None:
        all_postings = evidence.postings
        if len(all_postings) == 1 or all(postings.is_complete for postings in all_postings):
            return
        rare_forms = [form for one in all_postings if one.prose and not one.is_common for form in one.keyword.forms]
        for number, postings in enumerate(all_postings):
            if postings.is_common and rare_forms:
                _credit(evidence.prose, self._all_keys([postings.keyword.forms, rare_forms], True), 1 << number)
        if all(postings.prose or postings.others for postings in all_postings):
            clauses = [postings.keyword.forms for postings in all_postings]
            if all(postings.is_common for postings in all_postings):
                prose, others = self._prose_and_others(clauses)
            # Otherwise the prose that has them all has a rare one, and so was credited above.
            elif any(postings.is_complete for postings in all_postings):
                prose, others = [], self._all_keys(clauses, False)
            else:
                prose, others = [], self._keys(clauses, False)
            _credit(evidence.prose, prose, evidence.every_bit)
            _credit(evidence.others, others, evidence.every_bit)

    def _keys(self, clauses: list[list[Term]], is_prose: bool) -> list[int]:
        limit = self._limits[is_prose]
        return search_index.newest_keys(self._transaction, self._with_required(clauses), self._scope, is_prose, limit)

    def _all_keys(self, clauses: list[list[Term]], is_prose: bool) -> list[int]:
        return search_index.all_keys(self._transaction, self._with_required(clauses), self._scope, is_prose)

    def _prose_and_others(self, clauses: list[list[Term]]) -> tuple[list[int], list[int]]:
        """Return the newest entries that have the whole query. Those that overflow the shortlist are of no use."""
        size = self._shortlist_size
        return search_index.newest_prose_and_others(
            self._transaction, self._with_required(clauses), self._scope, size, size // 2
        )

    def _with_required(self, clauses: list[list[Term]]) -> list[Clause]:
        return [*clauses, *(clause for clause in self._required if clause not in clauses)]


def _pieces_without_little_words(phrase: Term) -> list[Clause]:
    if _LITTLE_WORDS.isdisjoint(phrase.words):
        return []
    whole_words = phrase.words[:-1] if phrase.prefix else phrase.words
    pieces = groupby(whole_words, _LITTLE_WORDS.__contains__)
    return [[Term(tuple(piece))] for is_little, piece in pieces if not is_little]


def _credit(masks: dict[int, int], keys: list[int], bits: int) -> None:
    credited = dict.fromkeys(keys, bits)
    for key in credited.keys() & masks.keys():
        credited[key] |= masks[key]
    masks.update(credited)
