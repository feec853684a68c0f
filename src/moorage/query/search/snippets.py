"""The few words around a match, and where in them to highlight."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from moorage.core.text import terminal_safe, without_escapes
from moorage.store import words
from moorage.store.events import Event
from moorage.store.sessions import SessionRow

Span = tuple[int, int]

_BEFORE, _LENGTH = 50, 180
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


def hit(session: SessionRow, event: Event, text: str, spans: list[Span]) -> Hit:
    role = event.content.role if event.content else None
    return Hit(session, event.row.seq, role, event.row.at, *excerpt(text, spans))


def find_words(text: str, pattern: re.Pattern[str]) -> tuple[str, list[Span]]:
    """The text as it was indexed, and its matches from the place where the most different terms stand together."""
    text = without_escapes(text)
    folded = _Folded(text)
    matches = list(islice(pattern.finditer(folded.text), _MATCHES_WEIGHED))
    spans = [(folded.source(m.start())[0], folded.source(m.end() - 1)[1]) for m in matches]

    def variety(first: int) -> int:
        near = (i for i in range(first, len(spans)) if spans[i][1] - spans[first][0] <= _LENGTH - _BEFORE)
        return len({matches[i].lastindex for i in near})

    return text, spans[max(range(len(spans)), key=variety, default=0) :]


def excerpt(text: str, spans: list[Span]) -> tuple[str, list[Span]]:
    """One inert line from around the first span, and the spans that fall within it."""
    first = spans[0][0] if spans else 0
    start = max(first - _BEFORE, 0)
    if start and (gap := _SPACE.search(text, start, first)):
        start = gap.end()
    end = min(start + _LENGTH, len(text))
    snippet, highlights, at = "…" if start else "", [], start
    for low, high in spans:
        if at <= low < end:
            snippet += _flat(text[at:low], snippet)
            at = min(high, end)
            marked = _flat(text[low:at], snippet)
            highlights.append((len(snippet), len(snippet) + len(marked)))
            snippet += marked
    return snippet + _flat(text[at:end], snippet).rstrip() + "…" * (end < len(text)), highlights


def _flat(text: str, before: str) -> str:
    flat = _SPACE.sub(" ", terminal_safe(text))
    return flat if before and not before.endswith(" ") else flat.lstrip()


class _Folded:
    """Text folded as the index folds it, with the way back to positions in the original."""

    def __init__(self, text: str) -> None:
        self._starts: list[int] = []
        self._sources: list[tuple[int, int | None]] = []  # an end of None: a stretch of ASCII, the same on both sides
        pieces, length = [], 0
        for start, end, piece in self._pieces(text):
            if piece:
                self._starts.append(length)
                self._sources.append((start, end))
                pieces.append(piece)
                length += len(piece)
        self.text = "".join(pieces)

    def source(self, position: int) -> Span:
        index = bisect_right(self._starts, position) - 1
        start, end = self._sources[index]
        offset = position - self._starts[index]
        return (start + offset, start + offset + 1) if end is None else (start, end)

    @staticmethod
    def _pieces(text: str) -> Iterator[tuple[int, int | None, str]]:
        at = 0
        for run in words.NON_ASCII.finditer(text):
            yield at, None, text[at : run.start()].lower()
            at = run.end()
            if unicodedata.is_normalized("NFKC", run[0]) or len(unicodedata.normalize("NFKC", run[0])) == len(run[0]):
                for index, character in enumerate(run[0], run.start()):
                    yield index, index + 1, words.fold(character)
            else:
                yield run.start(), at, words.fold(run[0])
        yield at, None, text[at:].lower()
