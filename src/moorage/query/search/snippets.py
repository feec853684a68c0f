"""Snippets: the few words around a match, and the parts of them to highlight."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from moorage.core.text import terminal_safe
from moorage.store import words
from moorage.store.events import Event
from moorage.store.sessions import SessionRow

Span = tuple[int, int]

_BEFORE = 50  # characters of a snippet that come before the first match
_LENGTH = 180
_MATCHES_WEIGHED = 200
_SPACE = re.compile(r"\s+")


class Hit(Struct):
    session: SessionRow
    seq: int
    role: str | None
    at: int | None
    snippet: str
    highlights: list[Span]
    project_label: str | None = None
    match: str = "all"  # a `ranking.Match`, or "similar" for a session that is like another
    missing: list[str] = []  # the keywords that it lacks


def hit(session: SessionRow, event: Event, text: str, spans: list[Span]) -> Hit:
    role = event.content.role if event.content else None
    return Hit(session, event.row.seq, role, event.row.at, *excerpt(text, spans))


def find_words(text: str, pattern: re.Pattern[str]) -> tuple[str, list[Span]]:
    """Return the text as it was indexed, and its matches from where the most distinct terms are close together."""
    text = words.without_decoration(text)
    folded = _Folded(text)
    matches = list(islice(pattern.finditer(folded.text), _MATCHES_WEIGHED))
    spans = [(folded.source(match.start())[0], folded.source(match.end() - 1)[1]) for match in matches]

    ends = [end for _, end in spans]
    terms = [match.lastindex for match in matches]

    def distinct_terms(first: int) -> int:
        return len(set(terms[first : bisect_right(ends, spans[first][0] + _LENGTH - _BEFORE)]))

    return text, spans[max(range(len(spans)), key=distinct_terms, default=0) :]


def excerpt(text: str, spans: list[Span]) -> tuple[str, list[Span]]:
    """Return one line from around the first span, safe for a terminal, and the spans that fall within it."""
    first = spans[0][0] if spans else 0
    start = max(first - _BEFORE, 0)
    gap = _SPACE.search(text, start, first) if start else None
    if gap:
        start = gap.end()
    end = min(start + _LENGTH, len(text))
    snippet = "…" if start else ""
    highlights = []
    at = start
    for low, high in spans:
        if at <= low < end:
            snippet += _flatten(text[at:low], snippet)
            at = min(high, end)
            highlighted = _flatten(text[low:at], snippet)
            highlights.append((len(snippet), len(snippet) + len(highlighted)))
            snippet += highlighted
    return snippet + _flatten(text[at:end], snippet).rstrip() + ("…" if end < len(text) else ""), highlights


def _flatten(text: str, before: str) -> str:
    """Put text on one line, without a leading space that would be redundant after `before`."""
    flat = _SPACE.sub(" ", terminal_safe(text))
    return flat if before and not before.endswith(" ") else flat.lstrip()


class _Folded:
    """Text that is folded as the index folds it, with a map back to positions in the original."""

    def __init__(self, text: str) -> None:
        self._starts: list[int] = []
        self._sources: list[tuple[int, int | None]] = []  # an end of None means ASCII, which maps one to one
        pieces, length = [], 0
        for start, end, piece in self._pieces(text):
            if piece:
                self._starts.append(length)
                self._sources.append((start, end))
                pieces.append(piece)
                length += len(piece)
        self.text = "".join(pieces)

    def source(self, position: int) -> Span:
        """Return the span of the original text that a position in the folded text came from."""
        index = bisect_right(self._starts, position) - 1
        start, end = self._sources[index]
        offset = position - self._starts[index]
        return (start + offset, start + offset + 1) if end is None else (start, end)

    @staticmethod
    def _pieces(text: str) -> Iterator[tuple[int, int | None, str]]:
        at = 0
        for non_ascii in words.NON_ASCII.finditer(text):
            yield at, None, text[at : non_ascii.start()].lower()
            at = non_ascii.end()
            if unicodedata.is_normalized("NFKC", non_ascii[0]) or len(
                unicodedata.normalize("NFKC", non_ascii[0])
            ) == len(non_ascii[0]):
                for index, character in enumerate(non_ascii[0], non_ascii.start()):
                    yield index, index + 1, words.fold(character)
            else:
                yield non_ascii.start(), at, words.fold(non_ascii[0])
        yield at, None, text[at:].lower()
