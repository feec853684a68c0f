"""Zeroing the unused middle of b-tree pages.

`secure_delete` zeroes what SQLite deletes. But when SQLite moves rows between pages, it can leave a copy of one in the
gap between a page's cell pointers and its cells, and that copy outlives the row. SQLite never reads the gap.
The layouts are those of https://sqlite.org/fileformat.html.
"""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import apsw

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by a page's first byte, which says what kind of b-tree page it is
# Any other page starts with a page number, whose first byte is 0 or 1 in a file of up to this many pages.
_MOST_PAGES = 2**25 - 1
_LOG_HEADER, _FRAME_HEADER = 32, 24
_PAGES_AT_ONCE = 2048
_cells_and_content_start = struct.Struct(">3xHH").unpack_from


class DatabaseFile:
    """The store's main file. It is opened through SQLite, because closing any other handle would drop its locks."""

    def __init__(self, path: Path) -> None:
        self._file = apsw.VFSFile("", str(path), [apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_READWRITE, 0])
        header = self._file.xRead(100, 0)
        self.page_size = int.from_bytes(header[16:18])
        self.pages = self._file.xFileSize() // max(self.page_size, 1)
        # The pages that auto-vacuum adds could be taken for b-tree pages, and a page size of 1 stands for 65,536.
        self.is_understood = self.page_size > 1 and self.pages <= _MOST_PAGES and not any(header[52:56])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.xClose()

    def with_dirty_gaps(self) -> Iterator[int]:
        """Yield the number of each page whose gap is not all zeros. This needs no lock."""
        size, zeros = self.page_size, bytes(self.page_size)
        for first in range(1, self.pages, _PAGES_AT_ONCE):  # the first page has only the schema
            data = self._file.xRead(size * min(self.pages - first, _PAGES_AT_ONCE), first * size)
            for number, kind in enumerate(data[::size]):
                if kind in _HEADER_BYTES:
                    start, end = _gap(data, number * size)
                    if not zeros.startswith(data[start:end]):
                        yield first + number + 1

    def zero_gaps(self, numbers: Iterable[int]) -> None:
        """Zero these pages' gaps, durably. Nothing else may be writing to the file."""
        size, zeros, has_written = self.page_size, bytes(self.page_size), False
        for number in numbers:
            page = self._file.xRead(size, (number - 1) * size) if 1 < number <= self.pages else b"\0"
            if page[0] in _HEADER_BYTES:
                start, end = _gap(page, 0)
                if end <= size and not zeros.startswith(page[start:end]):
                    self._file.xWrite(zeros[start:end], (number - 1) * size + start)
                    has_written = True
        if has_written:
            self._file.xSync(apsw.SQLITE_SYNC_FULL)


def logged_pages(log: Path, frames: int, page_size: int) -> set[int]:
    """Return the b-tree pages in the first frames of a write-ahead log. SQLite holds no lock on that file."""
    frame = struct.Struct(f">I{_FRAME_HEADER - 4}xB{page_size - 1}x")
    numbers: set[int] = set()
    with log.open("rb", buffering=0) as file:
        file.seek(_LOG_HEADER)
        for done in range(0, frames, _PAGES_AT_ONCE):
            data = file.read(frame.size * min(frames - done, _PAGES_AT_ONCE))
            numbers.update([number for number, kind in frame.iter_unpack(data) if kind in _HEADER_BYTES])
    return numbers


def _gap(data: bytes, page_start: int) -> tuple[int, int]:
    cells, content_start = _cells_and_content_start(data, page_start)
    return page_start + _HEADER_BYTES[data[page_start]] + 2 * cells, page_start + content_start
