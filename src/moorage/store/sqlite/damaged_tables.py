"""A scan that reads the rows of a damaged table on every side of the damage."""

from collections.abc import Generator, Iterator
from typing import cast

import apsw

from moorage.store.database import Row

DAMAGE = (apsw.CorruptError, apsw.NotADBError, apsw.SQLError, apsw.TooBigError, apsw.IOError, UnicodeDecodeError)

_STEPS = sorted({round(1.1**power) for power in range(467)})  # up to 2**64
_EVEN_PROBES = 256
_FIRST_KEYS = (0, 2**52)  # where keys start, on SQLite and from PostgreSQL


class Scan:
    def __init__(self, connection: apsw.Connection, table: str, columns: dict[str, type]) -> None:
        self._connection, self._types = connection, list(columns.values())
        info = "SELECT i.name FROM pragma_table_list(?1) t, pragma_table_info(?1) i WHERE t.wr AND i.pk = 1"
        self._key = str(connection.execute(info, (table,)).get or "rowid")
        self._is_numbered = columns.get(self._key, int) is int
        self._select = f"SELECT {self._key}, {', '.join(columns)} FROM {table} NOT INDEXED"
        self.is_damaged = False

    def rows(self) -> Iterator[Row]:
        """Yield every readable row, possibly more than once.

        Each range of keys is read from both ends, and split at any readable row between the two failures.
        """
        spans = [(-(2**63), 2**63 - 1)]
        while spans:
            low, high = spans.pop()
            if (above := (yield from self._until_damage(low, high, "ASC"))) is None:
                continue
            below = yield from self._until_damage(low, high, "DESC")
            if self._is_numbered and below is not None:
                key = self._readable_between(above, below)
                if key is not None:
                    spans += [(above + 1, key - 1), (key, below - 1)]

    def _until_damage(self, low: int, high: int, order: str) -> Generator[Row, None, int | None]:
        """Yield rows until one is unreadable. Return the last key that was reached, or None if there was no damage."""
        reached = low if order == "ASC" else high
        try:
            for key, *cells in self._query(low, high, order):
                if all(cell is None or type(cell) is kind for cell, kind in zip(cells, self._types, strict=True)):
                    reached = key if isinstance(key, int) and low <= key <= high else reached
                    yield tuple(cells)
                else:
                    self.is_damaged = True
        except DAMAGE:
            self.is_damaged = True
            return reached
        return None

    def _readable_between(self, low: int, high: int) -> int | None:
        """Find a readable row's key. Keys are either dense or hashes, so probe both at growing distances and evenly."""
        near = (key for step in _STEPS for key in (low + step, high - step, *(first + step for first in _FIRST_KEYS)))
        even = (low + (high - low) * part // _EVEN_PROBES for part in range(_EVEN_PROBES))
        for key in dict.fromkeys(key for key in (*near, *even) if low < key < high):
            try:
                row = next(self._query(key, high - 1, "ASC LIMIT 1"), None)
                if row and key <= row[0] < high:
                    return cast(int, row[0])
            except (*DAMAGE, TypeError):
                pass
        return None

    def _query(self, low: int, high: int, order: str) -> Iterator[Row]:
        within, parameters = (f"WHERE {self._key} BETWEEN ? AND ?", (low, high)) if self._is_numbered else ("", ())
        return iter(self._connection.execute(f"{self._select} {within} ORDER BY 1 {order}", parameters))
