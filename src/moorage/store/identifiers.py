"""The inner words of camelCase identifiers, which are indexed so that `UserName` finds `getUserName`.

A tail is the rest of an identifier from one of its capitals on, if that has at least two parts. Tails are indexed as
extra words with a mark in front, which folding removes from all other text. So an exact search never finds them.
"""

import re
from functools import lru_cache

from moorage.store.words import fold

TAIL_MARK = "·"

_LONGEST_TAIL = 64  # anything longer is encoded data
_BYTES = [bytes([number]) for number in range(256)]
_SHAPES = b"".join(b"a" if byte.islower() else b"A" if byte.isupper() else b" " for byte in _BYTES)
# This runs over all of history. It is faster on the shapes of the letters than on the letters themselves.
_TAIL_SHAPE = re.compile(rb"A(?<=aA)(?:a++A|A++a)[aA]*+")
_PART = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^A-Za-z]+"


def index_text(text: str) -> bytes:
    """Return what the index is given for a text."""
    return with_tails(fold(text))


def with_tails(folded: str) -> bytes:
    """Return folded text in UTF-8, followed by the tails of its identifiers."""
    text = folded.encode()
    # In a fixed order, so that the same text always gives the same bytes.
    longest_tails = {text[match.start() : match.end()]: None for match in _TAIL_SHAPE.finditer(text.translate(_SHAPES))}
    return b"".join([text, *map(_marked_tails, longest_tails)]) if longest_tails else text


def parts(word: str) -> list[str]:
    """Split an identifier where its case changes: `parseHTTPHeader` has three parts."""
    return re.findall(_PART, word)


@lru_cache(maxsize=16_384)
def _marked_tails(longest: bytes) -> bytes:
    pieces = parts(longest.decode()) if len(longest) <= _LONGEST_TAIL else []
    return "".join(f" {TAIL_MARK}{''.join(pieces[start:])}" for start in range(len(pieces) - 1)).encode()
