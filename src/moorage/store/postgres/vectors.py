"""Vectors in PostgreSQL, where pgvector stores and compares them.

They have no approximate index. Ranking needs every similarity, and such an index loses matches under a filter.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from psycopg import errors

from moorage.core.errors import Refused
from moorage.store.database import Transaction


def prepare(transaction: Transaction) -> None:
    """Give the table of vectors pgvector's type, or raise Refused."""
    if transaction.value(
        "SELECT atttypid != regtype 'bytea' FROM pg_attribute WHERE attrelid = regclass 'vectors'"
        " AND attname = 'vector'"
    ):
        return
    if not transaction.value("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        hint = "Nothing was changed. Install pgvector on the server, and try again. Search by words works without it."
        raise Refused("search by meaning needs the extension pgvector, which this PostgreSQL server lacks", hint=hint)
    try:
        # Not in the store's own schema, because a database has one copy of an extension for all its stores.
        transaction.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
    except errors.InsufficientPrivilege:
        hint = "Nothing was changed. Ask an administrator to run `CREATE EXTENSION vector` in this database."
        raise Refused("this role may not turn on the extension pgvector", hint=hint) from None
    transaction.execute(f"ALTER TABLE vectors ALTER COLUMN vector TYPE {_schema(transaction)}.vector USING NULL")


def pack(vector: NDArray[np.float32]) -> object:
    return vector.tolist()


def of_session(transaction: Transaction, session: int) -> NDArray[np.float32]:
    rows = transaction.rows("SELECT CAST(vector AS REAL[]) FROM vectors WHERE session = ?", session)
    return np.array([vector for (vector,) in rows], np.float32)


def compare(
    transaction: Transaction, vector: NDArray[np.float32], source: str, parameters: Sequence[object]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
    schema = _schema(transaction)
    similarity = f"{schema}.inner_product(v.vector, (SELECT CAST(? AS {schema}.vector)))"
    rows = transaction.rows(f"SELECT v.entry, v.session, {similarity} FROM {source}", pack(vector), *parameters)
    entries, sessions, values = zip(*rows, strict=True) if rows else ((), (), ())
    return np.array(entries, np.int64), np.array(sessions, np.int64), np.array(values, np.float32)


def _schema(transaction: Transaction) -> str:
    """Return the quoted name of the schema that pgvector is in, which is not on the store's search path."""
    sql = "SELECT CAST(CAST(extnamespace AS regnamespace) AS TEXT) FROM pg_extension WHERE extname = 'vector'"
    return str(transaction.value(sql))
