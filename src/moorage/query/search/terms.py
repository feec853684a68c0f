"""Reading what a person typed as terms. There is no way to get it wrong.

Every piece must be found. A piece is a "quoted phrase" or a run without spaces, whose words must stand together, so
that paths and identifiers work as they are typed. A closing * lets the last word go on.
"""

import re

from moorage.core import limits
from moorage.core.errors import InvalidInput
from moorage.store import words
from moorage.store.database import Term

_PIECE = re.compile(r'["“”]([^"“”]*)["“”]?(\*?)|([^\s"“”]+)')


def parse_terms(typed: str) -> list[Term]:
    found: dict[Term, None] = {}
    for phrase, star, run in _PIECE.findall(typed):
        piece = phrase + star + run
        if split := words.split(piece):
            found[Term(split, prefix=piece.rstrip().endswith("*"))] = None
    if (length := sum(len(term.words) for term in found)) > limits.QUERY_WORDS:
        raise InvalidInput(f"the query has {length:,} words", hint=f"Search for {limits.QUERY_WORDS:,} at most.")
    return list(found)


def compile_pattern(found: list[Term]) -> re.Pattern[str]:
    """Matches the terms in text that has been folded and put in lower case, each as a group of its own."""
    word, gap = words.WORD_CHARACTER, f"{words.BETWEEN_WORDS}+"
    choices = [
        f"({gap.join(map(re.escape, term.words))}{word + '*' if term.prefix else ''})"
        for term in sorted(found, key=lambda term: -len(term.words))
    ]
    return re.compile(f"(?<!{word})(?:{'|'.join(choices)})(?!{word})")


def all_in(text: str, found: list[Term]) -> bool:
    folded = words.fold(text).lower()
    return all(compile_pattern([term]).search(folded) for term in found)
