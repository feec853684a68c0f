"""Wrapping styled text into lines for a terminal. Rich does the same, but takes ten times as long."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

# A piece of text, and the SGR parameters of its style, such as "1;32". The text must be safe for a terminal.
Span = tuple[str, str]

BOLD, DIM, ITALIC, UNDERLINE, STRUCK = "1", "2", "3", "4", "9"
RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN = "31", "32", "33", "34", "35", "36"

# Any character but those that surely take one column: Latin letters, punctuation, arrows, and the lines of boxes.
# It is slow to compile, so that waits until it is needed.
_NOT_SURELY_NARROW = "[^\n -~\xa0-\xac\xae-\u02ff\u2010-\u2027\u2030-\u205e\u2190-\u22ff\u2500-\u25fc\u2713]"
_WORD = re.compile(r" *[^ ]+ *")


def is_narrow(text: str) -> bool:
    """Tell whether each character surely takes one column. Loading the table of widths would slow down a command."""
    return text.isascii() or not re.search(_NOT_SURELY_NARROW, text)


def display_width(text: str) -> int:
    """Return the number of terminal columns that the text takes up."""
    if is_narrow(text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def truncate(text: str, max_width: int) -> str:
    """Truncate text to `max_width` terminal columns, ending it with an ellipsis if it is cut."""
    if display_width(text) <= max_width:
        return text
    if is_narrow(text[:max_width]):
        return text[: max(max_width - 1, 0)].rstrip() + "…"
    from rich.cells import set_cell_size

    return set_cell_size(text, max(max_width - 1, 0)).rstrip() + "…"


class Layout:
    """Lays out text in a width. The only escape codes in its lines are the styles that it adds."""

    def __init__(self, width: int, *, has_colour: bool) -> None:
        self.width = max(width, 1)
        self.has_colour = has_colour

    def narrowed(self, columns: int) -> "Layout":
        return Layout(self.width - columns, has_colour=self.has_colour)

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.has_colour and style and text else text

    def clipped(self, text: str, style: str = "") -> str:
        """Return one line, which ends in an ellipsis if the text does not fit."""
        return self.paint(truncate(text, self.width), style)

    def wrapped(self, text: str, style: str = "") -> list[str]:
        """Return the lines of a text that is all in one style."""
        lines = []
        for line in (text.expandtabs() if "\t" in text else text).split("\n"):
            if len(line) <= self.width and line.isascii():
                lines.append(line.rstrip())
            else:
                lines += [piece.rstrip() for piece in _pieces(line, self.width)]
        return [self.paint(line, style) for line in lines] if self.has_colour and style else lines

    def wrapped_spans(self, spans: Sequence[Span]) -> list[str]:
        if not self.has_colour:
            return self.wrapped("".join([text for text, _ in spans]))
        text, styles = "", []  # a style for each character
        for span_text, style in spans:
            column = len(text) - text.rfind("\n") - 1
            expanded = (" " * column + span_text).expandtabs()[column:] if "\t" in span_text else span_text
            text += expanded
            styles += [style] * len(expanded)
        lines, start = [], 0
        for line in text.split("\n"):
            for piece in _pieces(line, self.width):
                lines.append(self._painted(piece.rstrip(), styles[start : start + len(piece)]))
                start += len(piece)
            start += 1
        return lines

    def _painted(self, line: str, styles: list[str]) -> str:
        starts = [place for place in range(len(line)) if place == 0 or styles[place] != styles[place - 1]]
        ends = [*starts[1:], len(line)]
        return "".join(self.paint(line[start:end], styles[start]) for start, end in zip(starts, ends, strict=False))


def indented(lines: list[str], first: str, later: str | None = None) -> list[str]:
    """Put `first` before the first line, and `later` before the others. No line ends in a space."""
    later = first if later is None else later
    result = [later + line if line else later.rstrip() for line in lines]
    if lines and first != later:
        result[0] = (first + lines[0]).rstrip()
    return result


def _pieces(line: str, width: int) -> list[str]:
    """Cut a line between words where possible. The pieces keep their spaces, and so add up to the line."""
    pieces = _narrow_piece(width).findall(line) if is_narrow(line) else list(_wide_pieces(line, width))
    return pieces or [line]


@cache
def _narrow_piece(width: int) -> re.Pattern[str]:
    return re.compile(f".{{0,{width - 1}}}[^ ](?: +|$)|.{{1,{width}}}")


def _wide_pieces(line: str, width: int) -> Iterator[str]:
    from rich.cells import cell_len, chop_cells

    piece, used = "", 0
    for word in _WORD.findall(line):
        if piece and used + cell_len(word.rstrip(" ")) > width:
            yield piece
            piece, used = "", 0
        if cell_len(visible := word.rstrip(" ")) > width:
            *full, last = chop_cells(visible, width)
            yield from full
            word = last + word[len(visible) :]
        piece += word
        used += cell_len(word)
    yield piece
