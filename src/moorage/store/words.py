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
# Only numbers that are padded to six columns, as `cat -n` does it. Any others could be the ids of a table's rows.
_NUMBERED_LINES = re.compile(
    r"(?=.{6}[→\t]) ++(?P<first>[0-9]++)(?P<separator>[→\t]).*+\n *+(?P<second>[0-9]{1,6})(?P=separator)"
)
# The ranges of the scripts that are written without spaces.
_UNSPACED = (
    *((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF)),  # Thai, Lao, Myanmar, Khmer
    *((0x1100, 0x11FF), (0xAC00, 0xD7AF)),  # Hangul, whose words carry their particles
    *((0x2E80, 0x2FDF), (0x3005, 0x3007), (0x3040, 0x312F), (0x31F0, 0x31FF)),  # radicals, kana and Bopomofo
    *((0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x323AF)),  # Chinese characters
)
# These two patterns are compiled on first use.
_EMOJI = "[\u2600-\u27bf\u2b50\U0001f000-\U0001f3fa\U0001f400-\U0001faff]"
# Marks that people leave out when they type: Latin, Greek and Cyrillic accents, Hebrew and Arabic vowels.
_OPTIONAL = "[\xad\u0300-\u036f\u0591-\u05bd\u064b-\u0652\u200c\u200d\ufe00-\ufe0f]"
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})


def fold(text: str) -> str:
    """Prepare text for the index. ASCII is left as it is, since tokenizers fold that themselves, and faster."""
    text = without_decoration(text).replace("\0", " ")
    if text.isascii():
        return text
    # Most other text is ASCII but for one symbol, such as a dash or an arrow.
    match = NON_ASCII.search(text)
    first = text[match.start()] if match else ""
    if _stands_alone(first) and _fold_character(first) == " ":
        text = text.replace(first, " ")
        if text.isascii():
            return text
    characters = _non_ascii(text)
    if not all(map(_stands_alone, characters)):
        text = unicodedata.normalize("NFKC", text)
        characters = _non_ascii(text)
    if len(characters) > _FEW:
        return text.translate({ord(character): _fold_character(character) for character in characters})
    for character in characters:  # for a few characters, this is many times faster than `translate`
        text = text.replace(character, _fold_character(character))
    return text


def without_decoration(text: str) -> str:
    """Drop colours, and the number that a tool puts before each line of a file. Those are a sixth of all words."""
    text = without_escapes(text)
    start = _NUMBERED_LINES.match(text)
    if start is None or int(start["second"]) != int(start["first"]) + 1:
        return text
    plain, later_lines = re.subn(f"\n[ 0-9]{{6}}{start['separator']}", "\n", text)
    last_number = f"\n{int(start['first']) + later_lines:6}{start['separator']}"
    return plain[start.end("separator") :] if last_number in text else text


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
    if any(low <= ord(character) <= high for low, high in _UNSPACED):
        return f" {character} "
    return re.sub(_OPTIONAL, "", unicodedata.normalize("NFD", character.casefold())).translate(_STROKED)
