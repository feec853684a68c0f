"""What a search knows of English: which words say little, and the forms that a word can take."""

from functools import lru_cache

from moorage.store.sqlite.stemmer import stems

_GRAMMAR = """
a about after again also am an and any are as at be because been before being but by can could did didn do does doesn
doing don for from had has have he her here him his how i if in into is isn it its just me my no not of on once only
or our ours out she should so some than that the their them then there these they this those to too up us very was
wasn we were what when where whether which while who whom whose why will with would you your
"""
_EVERYDAY = """
across actually all already always another around ask asked away back bad best better big both came come day down each
effect effects even ever every fall far few find first gave get getting give go going good got great help high instead
keep kind know last later let like little long look lot made make making many may might more most much must need never
new next nothing now off often old one other over own part people place put really right said same say see set side
sign signs since small something start stay still such take tell thing things think time today took try two under use
used using want way week well went without won work world year yesterday
january february march april june july august september october november december
"""
STOP_WORDS = frozenset(_GRAMMAR.split())  # these are left out of a query, unless it has no other words
_EVERYDAY_WORDS = frozenset(_EVERYDAY.split())

_INFLECTIONS = ("", "e", "s", "es", "ed", "ing", "ings", "er", "ers", "ly", "ment", "ments", "ion", "ions", "al")
_LATIN_ENDINGS = ("ate", "ates", "ated", "ating", "ation", "ations", "ator", "ize", "ized", "ization", "ity", "able")
_LONGEST_WORD = 30


def is_everyday(word: str) -> bool:
    """Tell whether a word, such as "take" or a year, is only weak proof that a hit is on the query's subject."""
    return word in _EVERYDAY_WORDS or (
        word.isdigit() and (len(word) <= 2 or ("1900" <= word <= "2099" and len(word) == 4))
    )


@lru_cache(maxsize=4096)
def forms(word: str) -> tuple[str, ...]:
    """Return the word, and then other possible words with its stem. Many of them do not exist.

    The index has words as they were written, which exact searches need. So the query is widened to meet them.
    """
    if not (word.isascii() and word.isalpha() and 2 < len(word) <= _LONGEST_WORD):
        return (word,)
    [stem] = stems([word])
    guesses = [stem + ending for ending in (*_INFLECTIONS, *_LATIN_ENDINGS)]
    guesses += [stem + stem[-1] + ending for ending in ("", "s", "ed", "ing", "er")]  # stop, stopped
    guesses += [
        stem.removesuffix("i") + ending for ending in ("y", "ys", "yed", "ying", "ies", "ied")
    ]  # retry, retries
    guesses += [word + "s", word.removesuffix("s")]
    related = [guess for guess, its_stem in zip(guesses, stems(guesses), strict=True) if its_stem == stem]
    return tuple(dict.fromkeys([word, *(guess for guess in related if guess not in STOP_WORDS)]))
