"""Statements on one SQLite connection."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

import apsw
import msgspec

from moorage.core import times
from moorage.store.database import Clause, EntryText, Matching, Row, Term, insert_statements
from moorage.store.sqlite import index_format, index_purge

_MERGE_PAGES = 400
_WIDEST_GAP = 2_000  # between keys that are indexed by one statement
# The index of copies is small enough to stay in memory, which the entries themselves are not.
_IS_ORIGINAL = "NOT EXISTS (SELECT 1 FROM entries INDEXED BY copies WHERE copied = 1 AND key = search.rowid / 2)"


class SqliteTransaction:
    backend = "sqlite"
    for_update = ""  # there is one writer at a time, which is also why `lock` has nothing to do
    member: str | None = None
    has_members = False

    def __init__(self, connection: apsw.Connection, unlocked_at: int | None = None) -> None:
        self.connection = connection
        self.unlocked_at = unlocked_at  # if it takes no locks, when the file was last written
        self.cursor_execute = connection.cursor().execute

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        if "ANY(?)" in sql:
            sql = _with_lists(sql)
            parameters = tuple(msgspec.json.encode(p).decode() if isinstance(p, list) else p for p in parameters)
        return self.cursor_execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def integers(self, sql: str, *parameters: Any) -> list[int]:
        # As one value, because the GIL is released and taken again for each row.
        listed = self.value(f"SELECT json_group_array(number) FROM ({sql})", *parameters)
        return msgspec.json.decode(listed, type=list[int])

    def stream(self, sql: str) -> Iterator[Row]:
        return iter(self.connection.execute(sql))

    def execute(self, sql: str, *parameters: Any) -> int:
        self.send(sql, *parameters)
        return self.connection.changes()

    def ask(self, sql: str, *parameters: Any) -> Callable[[], list[Row]]:
        return self.rows(sql, *parameters).copy

    def send(self, sql: str, *parameters: Any) -> None:
        if "ANY(?)" in sql:
            self.rows(sql, *parameters)
        else:
            self.cursor_execute(sql, parameters)

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "") -> None:
        # One statement for many rows runs without the GIL, which lets a sync parse while it writes.
        for sql, parameters in insert_statements(table, columns, rows, conflict):
            self.cursor_execute(sql, parameters)

    def pages_written(self) -> int:
        """Return how many pages this connection has written since this was last asked."""
        return self.connection.status(apsw.SQLITE_DBSTATUS_CACHE_WRITE, True)[0]

    def lock(self, name: str, *, shared: bool = False) -> None:
        pass

    def lock_table(self, table: str) -> None:
        pass

    def now(self) -> int:
        return times.now()

    def announce(self) -> None:
        """Do nothing: SQLite cannot notify other processes, so readers of the feed poll."""

    def next_free_key(self, table: str) -> int:
        ever_used = "coalesce((SELECT seq FROM sqlite_sequence WHERE name = ?), 0)"
        return int(self.value(f"SELECT max(coalesce(max(key), 0), {ever_used}) + 1 FROM {table}", table))

    def advance_keys_past(self, table: str, key: int) -> None:
        if self.value("SELECT sql LIKE '%AUTOINCREMENT%' FROM sqlite_schema WHERE name = ?", table):
            self.execute("DELETE FROM sqlite_sequence WHERE name = ?", table)
            self.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", table, key)

    def indexed(self, keys: list[int]) -> set[int]:
        return {row[0] for row in self.rows("SELECT id / 2 FROM search_docsize WHERE id = ANY(?)", _row_ids(keys))}

    def orphaned_index_keys(self) -> list[int]:
        known = "EXCEPT SELECT key FROM entries EXCEPT SELECT id / 2 FROM search_purges"
        return [row[0] for row in self.rows(f"SELECT id / 2 FROM search_docsize {known}")]

    def index(self, entries: Sequence[EntryText]) -> None:
        # As few statements as can be, because FTS5 writes out a new segment for each.
        spans: list[tuple[int, list[bytes]]] = []
        texts: list[bytes] = []  # those of the last span, with an empty one for each row id that is skipped
        next_id = -_WIDEST_GAP - 1
        for entry in entries:
            row_id = index_purge.row_id(entry)
            if 0 <= row_id - next_id <= _WIDEST_GAP:
                texts += [b""] * (row_id - next_id)
            else:
                texts = []
                spans.append((row_id, texts))
            texts.append(entry.words)
            next_id = row_id + 1
        if spans:
            index_purge.abandon_queued(self, spans[0][0] - 1, next_id)
        for first, texts in spans:
            self.cursor_execute(
                "INSERT INTO search(rowid, words) SELECT ? + rowid - 1, value FROM carray(?) WHERE value != x''",
                (first, apsw.carray(tuple(texts))),
            )
            index_purge.note_checksums(self, first, texts)

    def unindex(self, keys: list[int], sessions: Collection[int]) -> None:
        self.execute("DELETE FROM search_checksums WHERE id = ANY(?)", _row_ids(keys))
        unqueued = "SELECT id FROM search_docsize WHERE id = ANY(?) EXCEPT SELECT id FROM search_purges"
        if row_ids := [row_id for (row_id,) in self.rows(unqueued, _row_ids(keys))]:
            self.execute("DELETE FROM search WHERE rowid = ANY(?)", row_ids)
            self.insert("search_leftovers", ("session",), [(key,) for key in sessions], "ON CONFLICT DO NOTHING")

    def prepare_to_erase_words(self, entries: Sequence[EntryText]) -> None:
        index_purge.queue(self, entries)

    def compact_index(self, *, begins_full_merge: bool) -> bool:
        before = self.connection.total_changes()
        pages = -_MERGE_PAGES if begins_full_merge else _MERGE_PAGES
        self.execute("INSERT INTO search(search, rank) VALUES ('merge', ?)", pages)
        return self.connection.total_changes() - before > 1

    def matching(self, clauses: Sequence[Clause]) -> Matching:
        query = " AND ".join(f"({' OR '.join(map(_phrase, clause))})" for clause in clauses)
        source = "search CROSS JOIN entries e ON e.key = search.rowid / 2"
        score = "-bm25(search) * (1 + search.rowid % 2)"
        best = f"SELECT rowid / 2, {score}, {{}} FROM search WHERE search MATCH ? {{}} ORDER BY 2 DESC LIMIT ?"
        # Prose alone is mostly enough. Nothing else can outscore an entry that has each term countless times.
        shortlists = best.format("-bm25(search, 1e18)", "AND rowid % 2"), best.format("NULL", "")
        return Matching(
            source=source,
            is_prose="search.rowid % 2",
            age_order="search.rowid",
            condition="search MATCH ?",
            parameters=[query],
            score=score,
            bare_source="search",
            key="search.rowid / 2",
            is_original=_IS_ORIGINAL,
            shortlists=shortlists,
        )

    def indexed_words(self, words: list[str]) -> set[str]:
        sql = (
            """SELECT value FROM carray(?) WHERE EXISTS (SELECT 1 FROM search WHERE search MATCH '"' || value || '"')"""
        )
        return {word for (word,) in self.cursor_execute(sql, (apsw.carray(tuple(words)),))}

    def word_counts(self, keys: list[int]) -> dict[int, int]:
        rows = self.rows("SELECT id / 2, sz FROM search_docsize WHERE id = ANY(?)", _row_ids(keys))
        return {key: index_format.read_varint(size)[0] for key, size in rows}


def _phrase(term: Term) -> str:
    # Folded words hold no quote, so nothing that was typed is read as FTS5 syntax.
    return f'"{" ".join(term.words)}"{"*" if term.prefix else ""}'


def _row_ids(keys: list[int]) -> list[int]:
    return [2 * key + bit for key in keys for bit in (0, 1)]


@lru_cache(maxsize=256)
def _with_lists(sql: str) -> str:
    return sql.replace("= ANY(?)", "IN (SELECT value FROM json_each(?))")
