"""Helpers that format text for display, and stop users' text from controlling a terminal."""

import re

# These are compiled on first use, because that takes over a millisecond and most text needs none of them.
_ESCAPE_SEQUENCE = r"\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"
# C0 and C1 controls but tab and newline, the marks that reorder text, and lone surrogates.
_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_LINE_END = "\r\n?|[\u2028\u2029]"


def without_escapes(text: str) -> str:
    """Drop the colour, cursor and title sequences that tool output is full of."""
    return re.sub(_ESCAPE_SEQUENCE, "", text) if "\x1b" in text else text


def terminal_safe(text: str) -> str:
    """Make text safe to print: drop escape sequences, and show any other control character as U+FFFD."""
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(_CONTROL, "\ufffd", re.sub(_LINE_END, "\n", without_escapes(text)))


def one_line(text: str, limit: int | None = None) -> str:
    """Return the text on a single line that is safe to print, cut to at most `limit` characters."""
    if limit is None:
        return " ".join(terminal_safe(text).split())
    line = " ".join(terminal_safe(text.lstrip()[: limit * 8]).split())
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, such as "1 file" or "1,200 files"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(number: int) -> str:
    """Format a number of bytes, such as "1.5 MB"."""
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if number >= scale:
            return f"{number / scale:,.1f} {unit}"
    return count(number, "byte")
