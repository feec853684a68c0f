"""Finding which entries have which of a query's keywords.

Only the newest entries of a common keyword are fetched. An older entry is still credited with that keyword if it also
has a rarer one, or has them all.
"""

from collections.abc import Callable

from msgspec import Struct

from moorage.query.search import english, spelling, synonyms
from moorage.query.search.terms import Keyword, word_keyword
from moorage.store import search_index
from moorage.store.database import Clause, Term, Transaction
from moorage.store.search_index import Scope

_MOST_PROSE, _MOST_OTHERS = 1_000, 300  # entries that are fetched for one keyword
_FEWEST_FOR_SYNONYMS = 3  # keywords
_ENOUGH_WITHOUT_SYNONYMS = 3  # entries that have every keyword
_MOST_CORRECTIONS = 3
_MOST_SPELLINGS = 8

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
        self._verify = verify
        self._required: list[Clause] = []

    def collect(self, keywords: list[Keyword], phrase: Term | None) -> Evidence:
        self._required = [keyword.forms for keyword in keywords if keyword.is_required]
        all_postings = [self._postings(keyword) for keyword in keywords]
        self._correct_spelling(all_postings)
        evidence = Evidence(all_postings)
        for number, postings in enumerate(all_postings):
            _credit(evidence.prose, postings.prose, 1 << number)
            _credit(evidence.others, postings.others, 1 << number)
        self._credit_older_entries(evidence)
        every_bit = (1 << len(all_postings)) - 1
        for is_prose, masks in ((True, evidence.prose), (False, evidence.others)):
            if phrase and every_bit in masks.values():
                with_phrase = self._keys([[phrase]], is_prose)
                evidence.with_phrase.update(with_phrase)
                _credit(masks, [] if self._verify else with_phrase, every_bit)
        with_every_keyword = list(evidence.prose.values()).count(every_bit)
        if phrase and len(keywords) >= _FEWEST_FOR_SYNONYMS and with_every_keyword < _ENOUGH_WITHOUT_SYNONYMS:
            evidence.synonyms = [self._synonym_postings(postings.keyword, keywords) for postings in all_postings]
            for number, postings in enumerate(evidence.synonyms, len(all_postings)):
                _credit(evidence.prose, postings.prose, 1 << number)
        return evidence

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
            typed = keyword.forms[0]
            spellings = [] if typed.prefix or len(typed.words) > 1 else spelling.near_spellings(typed.words[0])
            indexed = self._transaction.indexed_words(spellings) if spellings else set()
            candidates = [Keyword(word, [Term((word,))]) for word in spellings if word in indexed][:_MOST_SPELLINGS]
            best = max(map(self._postings, candidates), key=lambda one: (len(one.prose), len(one.others)), default=None)
            if best and (best.prose or best.others):
                corrected = word_keyword(best.keyword.label, keyword.label)
                corrected.is_corrected = True
                all_postings[number] = self._postings(corrected)

    def _credit_older_entries(self, evidence: Evidence) -> None:
        all_postings = evidence.postings
        if len(all_postings) == 1 or all(postings.is_complete for postings in all_postings):
            return
        rare_forms = [form for one in all_postings if one.prose and not one.is_common for form in one.keyword.forms]
        for number, postings in enumerate(all_postings):
            if postings.is_common and rare_forms:
                _credit(evidence.prose, self._keys([postings.keyword.forms, rare_forms], True), 1 << number)
        if all(postings.prose or postings.others for postings in all_postings):
            clauses = [postings.keyword.forms for postings in all_postings]
            every_bit = (1 << len(all_postings)) - 1
            _credit(evidence.others, self._keys(clauses, False), every_bit)
            if all(postings.is_common for postings in all_postings):
                _credit(evidence.prose, self._keys(clauses, True), every_bit)

    def _keys(self, clauses: list[list[Term]], is_prose: bool) -> list[int]:
        every = [*clauses, *(clause for clause in self._required if clause not in clauses)]
        return search_index.newest_keys(self._transaction, every, self._scope, is_prose, self._limits[is_prose])


def _credit(masks: dict[int, int], keys: list[int], bits: int) -> None:
    credited = dict.fromkeys(keys, bits)
    for key in credited.keys() & masks.keys():
        credited[key] |= masks[key]
    masks.update(credited)
