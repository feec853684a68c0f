"""Writing to a terminal or a pipe: colour, tables, JSON and progress."""

import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from moorage.core import codec
from moorage.core.text import one_line, terminal_safe

BOLD, DIM, RED, GREEN, YELLOW, MAGENTA, CYAN = "1", "2", "31", "32", "33", "35", "36"

# JSON leaves these unescaped, and a terminal would act on them.
_RAW_CONTROL = re.compile(b"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_NARROWEST = 12


class Column(Struct):
    heading: str
    right: bool = False
    style: str = ""
    shrinks: bool = False  # is cut to fit the terminal
    paths: bool = False  # and then loses its start, not its end
    marks: dict[str, str] = {}  # styles for particular texts


def has_colour() -> bool:
    return sys.stdout.isatty() and "NO_COLOR" not in os.environ and os.environ.get("TERM") != "dumb"


def width() -> int | None:
    """None in a pipe, where nothing has to fit."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def paint(text: str, style: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if style and text and has_colour() else text


def cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def fit(text: str, room: int) -> str:
    if cells(text) <= room:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, max(room - 1, 0)).rstrip() + "…"


def table(columns: Sequence[Column], rows: Sequence[Sequence[str]], *, total: bool = False) -> list[str]:
    """The lines of a table, all text made inert. With `total`, the last row stands out."""
    grid = [[column.heading for column in columns], *([one_line(text) for text in row] for row in rows)]
    widths = [max(cells(row[index]) for row in grid) for index in range(len(columns))]
    excess = sum(widths) + 2 * (len(columns) - 1) - (width() or sys.maxsize)
    shrinking = [index for index, column in enumerate(columns) if column.shrinks]
    while excess > 0 and shrinking and widths[widest := max(shrinking, key=widths.__getitem__)] > _NARROWEST:
        widths[widest] -= 1
        excess -= 1
    lines = []
    for number, row in enumerate(grid):
        emphasis = BOLD if number == 0 or (total and number == len(rows)) else ""
        padded = []
        for column, room, text in zip(columns, widths, row, strict=True):
            text = fit(text[::-1], room)[::-1] if column.paths else fit(text, room)
            gap, painted = " " * (room - cells(text)), paint(text, emphasis or column.marks.get(text, column.style))
            padded.append(gap + painted if column.right else painted + gap)
        lines.append("  ".join(padded).rstrip())
    return lines


def say(*lines: str) -> None:
    """Print lines that are already inert."""
    sys.stdout.write("".join(f"{line}\n" for line in lines))


def explain(sentences: Sequence[str]) -> None:
    """Print each of Moorage's own sentences, wrapped to the terminal."""
    import textwrap

    say(*(textwrap.fill(sentence, width() or sys.maxsize) for sentence in sentences))


def note(text: str) -> None:
    sys.stdout.flush()
    print(terminal_safe(text), file=sys.stderr)


def emit(document: object, *, indent: int = 2) -> None:
    emit_json_bytes(msgspec.json.format(codec.encode(document), indent=indent) + b"\n")


def emit_json_bytes(data: bytes) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(_RAW_CONTROL.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), data))
    sys.stdout.buffer.flush()


def home_relative(path: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return "~" + path.removeprefix(home) if home and path.startswith(home + "/") else path


class ProgressLine:
    """A bar on a terminal, and a line now and then elsewhere. Quick work shows nothing."""

    def __init__(self, label: str, unit: str = "MB") -> None:
        self.label, self.unit = label, unit
        self._live = sys.stderr.isatty()
        self._due = time.monotonic() + (0.2 if self._live else 2)
        self._drawn = False

    def show(self, done: int, total: int) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + (0.1 if self._live else 5)
        share, scale = done / max(total, 1), 1e6 if self.unit == "MB" else 1
        figures = f"{share:4.0%}  {done / scale:,.0f} of {total / scale:,.0f} {self.unit}"
        if self._live:
            filled = round(share * 20)
            sys.stderr.write(f"\r{self.label} {'█' * filled}{'░' * (20 - filled)} {figures}\x1b[K")
            sys.stderr.flush()
            self._drawn = True
        else:
            print(f"{self.label} {figures}", file=sys.stderr)

    def clear(self) -> None:
        if self._drawn:
            sys.stderr.write("\r\x1b[K")
            self._drawn = False


@contextmanager
def counting(label: str) -> Iterator[Callable[[int, int], None]]:
    """Shows how many sessions of how many are done."""
    line = ProgressLine(label, "sessions")
    try:
        yield line.show
    finally:
        line.clear()
