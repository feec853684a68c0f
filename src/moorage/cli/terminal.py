"""Helpers for writing to a terminal or a pipe: colour, tables, JSON and progress."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from moorage.core import codec, portable_paths
from moorage.core.text import one_line, terminal_safe
from moorage.render.terminal_layout import BOLD, display_width, truncate

# JSON leaves these unescaped, and a terminal would act on them.
_RAW_CONTROL = re.compile(b"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_MIN_COLUMN_WIDTH = 12


class Column(Struct):
    """The heading and layout of one column of a table."""

    heading: str
    right: bool = False  # align to the right
    style: str = ""
    shrinks: bool = False  # may be truncated so that the table fits the terminal
    paths: bool = False  # holds paths, so truncation removes the start and not the end
    value_styles: dict[str, str] = {}  # overrides `style` for cells with these exact texts


def has_colour() -> bool:
    return sys.stdout.isatty() and "NO_COLOR" not in os.environ and os.environ.get("TERM") != "dumb"


def width() -> int | None:
    """Return the terminal's width, or None in a pipe, where nothing has to fit."""
    if not sys.stdout.isatty():
        return None
    import shutil

    return shutil.get_terminal_size().columns


def paint(text: str, style: str) -> str:
    """Wrap text in the escape codes for `style`, if colour is on."""
    return f"\x1b[{style}m{text}\x1b[0m" if style and text and has_colour() else text


def table(columns: Sequence[Column], rows: Sequence[Sequence[str]], *, has_total: bool = False) -> list[str]:
    """Return the lines of a table, with all text made safe to print. With `has_total`, the last row is bold."""
    grid = [[column.heading for column in columns], *([one_line(text) for text in row] for row in rows)]
    widths = [max(display_width(row[index]) for row in grid) for index in range(len(columns))]
    excess = sum(widths) + 2 * (len(columns) - 1) - (width() or sys.maxsize)
    shrinking = [index for index, column in enumerate(columns) if column.shrinks]
    while excess > 0 and shrinking:
        widest = max(shrinking, key=widths.__getitem__)
        if widths[widest] <= _MIN_COLUMN_WIDTH:
            break
        widths[widest] -= 1
        excess -= 1
    lines = []
    for number, row in enumerate(grid):
        emphasis = BOLD if number == 0 or (has_total and number == len(rows)) else ""
        padded = []
        for column, column_width, text in zip(columns, widths, row, strict=True):
            text = truncate(text[::-1], column_width)[::-1] if column.paths else truncate(text, column_width)
            gap = " " * (column_width - display_width(text))
            painted = paint(text, emphasis or column.value_styles.get(text, column.style))
            padded.append(gap + painted if column.right else painted + gap)
        lines.append("  ".join(padded).rstrip())
    return lines


def say(*lines: str) -> None:
    """Print lines to stdout. The caller must already have made them safe for a terminal."""
    sys.stdout.write("".join(f"{line}\n" for line in lines))


def print_wrapped(sentences: Sequence[str]) -> None:
    """Print sentences wrapped to the terminal's width. They are not escaped, so they must be Moorage's own text."""
    import textwrap

    say(*(textwrap.fill(sentence, width() or sys.maxsize) for sentence in sentences))


def note(text: str) -> None:
    """Print a message to stderr, made safe for a terminal."""
    sys.stdout.flush()
    print(terminal_safe(text), file=sys.stderr)


def print_json(document: object, *, indent: int = 2) -> None:
    """Print a document to stdout as JSON."""
    print_json_bytes(msgspec.json.format(codec.encode(document), indent=indent) + b"\n")


def print_json_bytes(data: bytes) -> None:
    """Print encoded JSON, escaping the control characters that a terminal would act on."""
    sys.stdout.flush()
    sys.stdout.buffer.write(_RAW_CONTROL.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data))
    sys.stdout.buffer.flush()


def home_relative(path: str) -> str:
    """Abbreviate the user's home folder in a path to `~`."""
    rest = portable_paths.relative_to(path, os.path.expanduser("~").rstrip("/"))
    return path if rest == path else f"~/{rest}"


class ProgressLine:
    """A progress display on stderr: a bar on a terminal, and an occasional line of text elsewhere.

    Work that finishes quickly shows nothing.
    """

    def __init__(self, label: str, unit: str = "MB") -> None:
        self.label = label
        self.unit = unit
        self._is_terminal = sys.stderr.isatty()
        self._next_update_at = time.monotonic() + (0.2 if self._is_terminal else 2)
        self._is_drawn = False

    def show(self, done: int, total: int) -> None:
        now = time.monotonic()
        if now < self._next_update_at:
            return
        self._next_update_at = now + (0.1 if self._is_terminal else 5)
        share = done / max(total, 1)
        scale = 1e6 if self.unit == "MB" else 1
        figures = f"{share:4.0%}  {done / scale:,.0f} of {total / scale:,.0f} {self.unit}"
        if self._is_terminal:
            filled = round(share * 20)
            sys.stderr.write(f"\r{self.label} {'█' * filled}{'░' * (20 - filled)} {figures}\x1b[K")
            sys.stderr.flush()
            self._is_drawn = True
        else:
            print(f"{self.label} {figures}", file=sys.stderr)

    def clear(self) -> None:
        if self._is_drawn:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
            self._is_drawn = False


@contextmanager
def session_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that shows how many sessions are done, and clear the display afterwards."""
    progress = ProgressLine(label, "sessions")
    try:
        yield progress.show
    finally:
        progress.clear()
