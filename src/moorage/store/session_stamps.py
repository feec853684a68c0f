"""A hash for each session that changes whenever its stored content does."""

from collections import defaultdict

from moorage.formats.values import digest
from moorage.store.database import Row, Transaction
from moorage.store.filters import IS_CONVERSATION


def of_all(transaction: Transaction) -> dict[int, int]:
    """Return each session's stamp, by its key. This reads none of their content."""
    blocks: dict[int, list[Row]] = defaultdict(list)
    for session, *block in transaction.stream(
        "SELECT g.session, g.key, b.number, b.checksum, b.blanked FROM generations g"
        " JOIN blocks b ON b.generation = g.key ORDER BY g.key, b.number"
    ):
        blocks[session].append(tuple(block))
    columns = "key, id, agent, scope, created_at, updated_at, modified_at, last_seq, event_count"
    rows = transaction.stream(f"SELECT {columns} FROM sessions s WHERE {IS_CONVERSATION}")
    return {row[0]: digest(ascii((row, blocks.get(row[0])))) for row in rows}
