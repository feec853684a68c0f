"""Parsing a search query into terms. Any text is a valid query.

Every term must be found. A term is a "quoted phrase" or a piece of text without spaces. Its words must be adjacent, so
that paths and identifiers work as they are typed. A closing * makes the last word a prefix.
"""

import re

from moorage.core import limits
from moorage.core.errors import InvalidInput
from moorage.store import words
from moorage.store.database import Term

_PIECE = re.compile(r'["“”]([^"“”]*)["“”]?(\*?)|([^\s"“”]+)')


def parse_terms(query: str) -> list[Term]:
    terms: dict[Term, None] = {}
    for phrase, star, unquoted in _PIECE.findall(query):
        piece = phrase + star + unquoted
        if term_words := words.split(piece):
            terms[Term(term_words, prefix=piece.rstrip().endswith("*"))] = None
    length = sum(len(term.words) for term in terms)
    if length > limits.QUERY_WORDS:
        raise InvalidInput(f"the query has {length:,} words", hint=f"Search for {limits.QUERY_WORDS:,} at most.")
    return list(terms)


def compile_pattern(terms: list[Term]) -> re.Pattern[str]:
    """Return a pattern that matches the terms in folded, lower-case text, each as a group of its own."""
    word, gap = words.WORD_CHARACTER, f"{words.BETWEEN_WORDS}+"
    choices = [
        f"({gap.join(map(re.escape, term.words))}{word + '*' if term.prefix else ''})"
        for term in sorted(terms, key=lambda term: -len(term.words))
    ]
    return re.compile(f"(?<!{word})(?:{'|'.join(choices)})(?!{word})")


def all_in(text: str, terms: list[Term]) -> bool:
    """Tell whether the text contains every term."""
    folded = words.fold(text).lower()
    return all(compile_pattern([term]).search(folded) for term in terms)
