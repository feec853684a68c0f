"""Statements on one PostgreSQL connection, and its full-text search."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, Self

from xxhash import xxh3_64_intdigest

from moorage.store import words
from moorage.store.database import Clause, EntryText, Matching, Row, Term, insert_statements
from moorage.store.postgres.connections import Connections
from moorage.store.postgres.exchange import Exchange
from moorage.store.sync_batch import PROSE

NOW = "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)"
FIRST_DRAWN_KEY = 2**52  # sequences count from here, which leaves the keys below to syncs

_WORTH_A_COPY = 64  # rows
_PIECES_PER_STATEMENT = 4_000
_STREAMED = 200  # rows at once

# A tsvector keeps 255 positions of a word, so text is indexed in pieces too short to lose any.
# They overlap, so that a phrase is whole in one of them.
_PIECE_WORDS, _OVERLAP = 255, 15
_LONGEST_WORD = 500
_NON_ASCII = re.compile("[^\0-\x7f]")


class PostgresTransaction:
    backend = "postgres"
    for_update = " FOR UPDATE"

    def __init__(self, connections: Connections, *, writes: bool, durable: bool = True) -> None:
        self._connections, self._writes, self._durable = connections, writes, durable
        self.schema = connections.schema
        self.member, self.has_members = connections.member, connections.has_members
        self._has_announced = False

    def __enter__(self) -> Self:
        self._exchange = Exchange(self._connections, writes=self._writes, durable=self._durable)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self._exchange.commit()
        except BaseException as failure:
            error = failure
            raise
        finally:
            self._exchange.close(error)

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        result = self._exchange.result(numbered(sql), parameters)
        return self._exchange.connection.rows_of(result)

    def integers(self, sql: str, *parameters: Any) -> list[int]:
        return [number for (number,) in self.rows(sql, *parameters)]

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def stream(self, sql: str) -> Iterator[Row]:
        name = f"stream{os.urandom(4).hex()}"
        self.script(f"DECLARE {name} NO SCROLL CURSOR FOR {sql}")
        while rows := self.rows(f"FETCH {_STREAMED} FROM {name}"):
            yield from rows
        self.script(f"CLOSE {name}")

    def execute(self, sql: str, *parameters: Any) -> int:
        return self._exchange.result(numbered(sql), parameters).command_tuples or 0

    def ask(self, sql: str, *parameters: Any) -> Callable[[], list[Row]]:
        return self._exchange.ask(numbered(sql), parameters)

    def send(self, sql: str, *parameters: Any) -> None:
        self._exchange.send(numbered(sql), parameters)

    def script(self, sql: str) -> None:
        self._exchange.flush()
        self._exchange.connection.execute(sql.encode())

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "") -> None:
        if len(rows) > _WORTH_A_COPY and not conflict and not self.member:  # row-level security rules out COPY
            self._exchange.flush()
            sql = f"COPY {table} ({', '.join(columns)}) FROM STDIN"
            with self._exchange.connection.cursor().copy(sql.encode()) as copy:
                for row in rows:
                    copy.write_row(row)
            return
        for sql, parameters in insert_statements(table, columns, rows, conflict):
            self.send(sql, *parameters)

    def lock(self, name: str, *, shared: bool = False) -> None:
        if shared:  # this only guards later statements, so it can go with them
            self.send("SELECT pg_advisory_xact_lock_shared(?)", lock_key(self.schema, name))
        else:
            self.execute("SELECT pg_advisory_xact_lock(?)", lock_key(self.schema, name))

    def lock_table(self, table: str) -> None:
        self.script(f"LOCK TABLE {table} IN EXCLUSIVE MODE")

    def now(self) -> int:
        return int(self.value(f"SELECT {NOW}"))

    def announce(self) -> None:
        if not self._has_announced:
            self._has_announced = True
            self.send(announcement(self.schema))

    def hashed_password(self, role: str, password: str) -> str:
        """Return a password in the form that the server stores, which is safe to appear in its log."""
        return self._exchange.connection.pgconn.encrypt_password(
            password.encode(), role.encode(), b"scram-sha-256"
        ).decode()

    def next_free_key(self, table: str) -> int:
        if self.has_members and table in ("sessions", "entries", "generations"):
            return int(self.value("SELECT next_free_key(?)", table))
        return int(self.value(f"SELECT coalesce(max(key), 0) + 1 FROM {table} WHERE key < {FIRST_DRAWN_KEY}"))

    def advance_keys_past(self, table: str, key: int) -> None:
        if key >= FIRST_DRAWN_KEY:
            self.value("SELECT setval(pg_get_serial_sequence(?, 'key'), ?)", table, key)
        if table == "sessions":  # a sync continues from `last_key`, which has to stay below the sequence
            is_synced = f"session > 0 AND session < {FIRST_DRAWN_KEY}"
            below = f"(SELECT coalesce(max(session), 0) FROM changes WHERE {is_synced})"
            self.execute(f"UPDATE erasing SET last_key = {below} WHERE last_key >= {FIRST_DRAWN_KEY}")

    def indexed(self, keys: list[int]) -> set[int]:
        return {row[0] for row in self.rows("SELECT DISTINCT entry FROM search WHERE entry = ANY(?)", keys)}

    def orphaned_index_keys(self) -> list[int]:
        return [row[0] for row in self.rows("SELECT entry FROM search EXCEPT SELECT key FROM entries")]

    def index(self, entries: Sequence[EntryText]) -> None:
        keys: list[int] = []
        pieces: list[str] = []
        for entry in entries:
            for piece in _pieces(entry.words.decode()):
                keys.append(entry.key)
                pieces.append(piece)
        step = _PIECES_PER_STATEMENT
        for start in range(0, len(pieces), step):
            self.execute(
                "INSERT INTO search SELECT entry, to_tsvector('simple', piece) FROM"
                " unnest(CAST(? AS BIGINT[]), string_to_array(?, ',')) AS pieces (entry, piece)",
                keys[start : start + step],
                ",".join(pieces[start : start + step]),
            )

    def unindex(self, keys: list[int], sessions: Collection[int]) -> None:
        self.execute("DELETE FROM search WHERE entry = ANY(?)", keys)

    def prepare_to_erase_words(self, entries: Sequence[EntryText]) -> None:
        """Do nothing: `unindex` deletes them."""

    def compact_index(self, *, begins_full_merge: bool) -> bool:
        return False  # autovacuum does this

    def matching(self, clauses: Sequence[Clause]) -> Matching:
        queries = sorted({query for clause in clauses for query in _clause_queries(clause)})
        source = (
            "(SELECT entry, sum(ts_rank(words, CAST(query AS tsquery), 1)) / count(*) AS score"
            f" FROM unnest(string_to_array(?, ',')) AS query {self._join_matches()}"
            f" GROUP BY entry HAVING count(DISTINCT query) = {len(queries)}) found"
            " JOIN entries e ON e.key = found.entry"
        )
        is_prose = f"(e.flags & {PROSE})"
        score = f"found.score * (1 + {is_prose})"
        return Matching(source, is_prose, "e.key", "1 = 1", [",".join(queries)], score, source, "e.key", "e.copied = 0")

    def indexed_words(self, words: list[str]) -> set[str]:
        by_lexeme = dict(zip(_lexemes(words), words, strict=True))
        sql = "SELECT DISTINCT query FROM unnest(string_to_array(?, ',')) AS query"
        rows = self.rows(f"{sql} {self._join_matches()}", ",".join(by_lexeme))
        return {by_lexeme[lexeme] for (lexeme,) in rows}

    def _join_matches(self) -> str:
        query = "CAST(query AS tsquery)"
        return f"CROSS JOIN readable_matches({query})" if self.member else f"JOIN search ON words @@ {query}"

    def word_counts(self, keys: list[int]) -> dict[int, int]:
        sql = "SELECT entry, CAST(sum(length(words)) AS BIGINT) FROM search WHERE entry = ANY(?) GROUP BY entry"
        return dict(self.rows(sql, keys))


@cache
def announcement(schema: str) -> str:
    """Return a query that wakes listeners. NOTIFY serialises commits, so it is sent only if one holds their lock.

    That lock is let go at once, or writers would take each other for listeners. A writer that has seen none shares the
    lock "unannounced" until it commits, which a new listener waits for.
    """
    channel, unannounced = lock_key(schema, "listeners"), lock_key(schema, "unannounced")
    return (
        f"SELECT pg_notify('moorage{channel}', '') WHERE CASE"
        f" WHEN NOT pg_try_advisory_xact_lock_shared({unannounced}) THEN true"
        f" WHEN pg_try_advisory_lock({channel}) THEN NOT pg_advisory_unlock({channel}) ELSE true END"
    )


def lock_key(schema: str, name: str) -> int:
    return xxh3_64_intdigest(f"moorage {schema} {name}".encode()) >> 1


def _lexemes(folded_words: Sequence[str]) -> list[str]:
    """Spell words so that PostgreSQL's parser never splits them, in any locale: a letter, then letters and digits."""
    return [
        "w" + (word if word.isascii() else _NON_ASCII.sub(lambda c: f"0z{ord(c[0]):05x}", word))[:_LONGEST_WORD]
        for word in folded_words
    ]


def _pieces(text: str) -> Iterator[str]:
    lexemes = _lexemes(words.in_folded(text))
    for start in range(0, max(len(lexemes) - _OVERLAP, bool(lexemes)), _PIECE_WORDS - _OVERLAP):
        yield " ".join(lexemes[start : start + _PIECE_WORDS])


def _clause_queries(clause: Clause) -> Iterator[str]:
    """Yield tsqueries that an entry's pieces must all match between them."""
    if len(clause) == 1:
        yield from _queries(clause[0])
    else:
        yield " | ".join(f"({' & '.join(f'({query})' for query in _queries(term))})" for term in clause)


def _queries(term: Term) -> Iterator[str]:
    """Yield the tsqueries for a term. A phrase that could straddle two pieces is split into parts that cannot."""
    lexemes = _lexemes(term.words)
    if term.prefix:
        lexemes[-1] += ":*"
    for start in range(0, max(len(lexemes) - 1, 1), _OVERLAP):
        yield " <-> ".join(lexemes[start : start + _OVERLAP + 1])


@lru_cache(maxsize=512)
def numbered(sql: str) -> bytes:
    """Replace each `?` with PostgreSQL's `$1`, `$2` and so on."""
    first, *rest = sql.split("?")
    return (first + "".join(f"${number}{text}" for number, text in enumerate(rest, 1))).encode()
