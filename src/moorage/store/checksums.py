"""The upgrade that adds checksums to payloads which format 1 stored without one."""

from moorage.store import payloads
from moorage.store.database import Transaction


def add_missing(transaction: Transaction, session: int) -> None:
    """Add checksums to one session's payloads. Skip any that cannot be decoded, so that `doctor` still finds it."""
    for table in ("entries", "state"):
        for seq, body in transaction.rows(
            f"SELECT seq, body FROM {table} WHERE session = ? AND body IS NOT NULL", session
        ):
            if not payloads.has_checksum(body) and payloads.is_decodable(body):
                sql = f"UPDATE {table} SET body = ? WHERE session = ? AND seq = ? AND body = ?"
                transaction.execute(sql, payloads.with_checksum(body), session, seq, body)
