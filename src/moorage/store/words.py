"""The folding of text into the words that are indexed and searched.

A word is a sequence of ASCII letters, digits and non-ASCII characters; a database needs to know no more than that.
Folding drops case and accents, turns other punctuation into spaces, and makes a word of each emoji and of each
character in a script that is written without spaces.
"""

import re
import unicodedata
from functools import lru_cache

from moorage.core.text import without_escapes

NON_ASCII = re.compile("[^\x01-\x7f]+")
# Written as negated classes, because a range beyond ASCII takes `re` milliseconds to compile.
WORD_CHARACTER, BETWEEN_WORDS = "[^\0-/:-`{-\x7f]", "[\0-/:-`{-\x7f]"

_ASCII = bytes(range(128))
_FEW = 32
_UNSPACED = (  # these three are compiled on first use
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
    "\u1100-\u11ff\uac00-\ud7af"  # Hangul, whose words carry their particles
    "\u2e80-\u2fdf\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"
)
_EMOJI = "[\u2600-\u27bf\u2b50\U0001f000-\U0001f3fa\U0001f400-\U0001faff]"
# Marks that people leave out when they type: Latin, Greek and Cyrillic accents, Hebrew and Arabic vowels.
_OPTIONAL = "[\xad\u0300-\u036f\u0591-\u05bd\u064b-\u0652\u200c\u200d\ufe00-\ufe0f]"
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})


def fold(text: str) -> str:
    """Prepare text for the index. ASCII is left as it is, since tokenizers fold that themselves, and faster."""
    text = without_escapes(text).replace("\0", " ")
    if text.isascii():
        return text
    characters = _non_ascii(text)
    if not all(map(_stands_alone, characters)):
        text = unicodedata.normalize("NFKC", text)
        characters = _non_ascii(text)
    if len(characters) > _FEW:
        return text.translate({ord(character): _fold_character(character) for character in characters})
    # Most text is ASCII with an arrow or a box-drawing character on every line: this is many times faster for it.
    for character in characters:
        text = text.replace(character, _fold_character(character))
    return text


def split(text: str) -> tuple[str, ...]:
    return tuple(in_folded(fold(text)))


def in_folded(text: str) -> list[str]:
    """Return the words in text that has already been folded."""
    return re.findall(WORD_CHARACTER + "+", text.lower())


def _non_ascii(text: str) -> set[str]:
    return set(text.encode().translate(None, _ASCII).decode())


@lru_cache(maxsize=65536)
def _stands_alone(character: str) -> bool:
    """Return whether normalising leaves a character as it is, whatever is next to it."""
    combines = unicodedata.category(character)[0] == "M" or "\u1100" <= character <= "\u11ff"
    return not combines and unicodedata.is_normalized("NFKC", character)


@lru_cache(maxsize=65536)
def _fold_character(character: str) -> str:
    if re.match(_EMOJI, character):
        return f" {character} "
    if re.match(_OPTIONAL, character):
        return ""
    if unicodedata.category(character)[0] not in "LNM":
        return " "
    if re.match(_UNSPACED, character):
        return f" {character} "
    return re.sub(_OPTIONAL, "", unicodedata.normalize("NFD", character.casefold())).translate(_STROKED)
