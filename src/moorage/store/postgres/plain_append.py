"""The commonest commit, one entry at the end of an open session, as a single statement.

It must write exactly what `library_commits.commit` would. If anything is unusual it writes nothing, and that is used.
"""

from functools import cache

from msgspec.structs import replace
from psycopg import errors

from moorage.core.library_types import Commit, to_datetime
from moorage.store import tree
from moorage.store.library_commits import ENTRY_KEY, Request
from moorage.store.library_sessions import UNWRITTEN, Head
from moorage.store.library_writes import UNINDEXED_IDS, Append
from moorage.store.postgres.connections import Connections
from moorage.store.postgres.exchange import Exchange
from moorage.store.postgres.transaction import announcement

# If another commit comes between, `earlier` is out of date, and nothing is written.
# The parameters: $1 session, $2 time, $3 entry's id, $4 lock token, $5 role, $6 kind, $7 flags, $8 body, $9 key.
_SQL = """
WITH head AS (
    UPDATE sessions s SET last_seq = s.last_seq + 1, tip = s.last_seq + 1, last_entry = s.last_seq + 1, last_id = $3,
        event_count = s.event_count + CAST(CAST($5 AS TEXT) IS NOT NULL AS INTEGER), updated_at = $2
    FROM (SELECT last_seq, last_id FROM sessions WHERE key = $1) earlier
    WHERE key = $1 AND s.last_seq = earlier.last_seq AND kept_by = 'library' AND end_reason IS NULL AND has_writer = 0
        AND tip = last_entry AND tip > 0 AND lock_token IS NOT DISTINCT FROM CAST($4 AS BIGINT)
        AND s.last_seq - ids_to < {unindexed_ids} AND (SELECT version FROM moorage_format) = {format} {key_is_unused}
    RETURNING s.id, owner, lineage, s.last_seq AS seq, earlier.last_id AS parent, run_start, run_parent
), entry AS (
    INSERT INTO entries (session, seq, id, parent_id, kind, role, at, flags, run_start, run_parent, body)
    SELECT $1, seq, $3, parent, $6, $5, $2, $7, run_start, run_parent, $8 FROM head
), change AS (
    INSERT INTO changes (kind, session, id, owner, first_seq, last_seq, at)
    SELECT 'commit', $1, id, owner, seq, seq, $2 FROM head
){receipt}
SELECT id, seq, parent, {prompt}, ({announcement}) IS NULL FROM head
"""
_KEY_IS_UNUSED = "AND NOT EXISTS (SELECT FROM receipts r WHERE r.lineage = coalesce(s.lineage, $1) AND name = $9)"
_RECEIPT = """, receipt AS (
    INSERT INTO receipts (lineage, name, session, seqs, at)
    SELECT coalesce(lineage, $1), $9, $1, '[' || seq || ']', $2 FROM head
)"""


def commit(connections: Connections, request: Request) -> tuple[Commit, Head] | None:
    """Commit a plain append in one round trip. Return None, having written nothing, for any other request.

    The head that it returns has only the session's id and prompt, and shows that it has not ended.
    """
    if (write := _plain_append(request)) is None:
        return None
    entry = write.entry
    sql = _statement(connections.schema, connections.required_format, request.key_is_new, request.needs_title)
    parameters = (
        *(request.session, request.at, entry.id, request.lock_token),
        *(write.role, entry.kind, write.flags, write.packed.body),
        *(() if request.key_is_new else (request.key,)),
    )
    exchange, failure = Exchange(connections, writes=True, is_one_statement=True), None
    try:
        rows = exchange.commit_with(sql, parameters)
    except errors.ProgrammingError:  # the tables have changed, or this role lacks a right, which the other way explains
        return None
    except BaseException as error:
        failure = error
        raise
    finally:
        exchange.close(failure)
    if not rows:
        return None
    [(session_id, entry.seq, entry.parent_id, prompt, _)] = rows
    entry.at = to_datetime(request.at)
    return Commit([entry.seq], entry.at), replace(UNWRITTEN, id=session_id, prompt=prompt)


def _plain_append(request: Request) -> Append | None:
    write = request.writes[0]
    if len(request.writes) > 1 or type(write) is not Append or request.fence is not None or write.key:
        return None
    # A key that Moorage generated names the entry, which saves a receipt. So a repeat has to look for that entry.
    if not request.key_is_new and (request.key or b"").startswith(ENTRY_KEY.encode()):
        return None
    has_more_to_write = write.usage or write.prompt or write.packed.blobs or not write.id_is_generated
    return None if has_more_to_write or write.parent_id or write.branch != tree.MAIN else write


@cache
def _statement(schema: str, format_version: int | None, key_is_new: bool, needs_title: bool) -> bytes:
    return _SQL.format(
        unindexed_ids=UNINDEXED_IDS,
        format=format_version,
        key_is_unused="" if key_is_new else _KEY_IS_UNUSED,
        receipt="" if key_is_new else _RECEIPT,
        prompt="(SELECT prompt FROM titles WHERE session = $1)" if needs_title else "NULL",
        announcement=announcement(schema),
    ).encode()
