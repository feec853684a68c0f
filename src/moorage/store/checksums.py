"""Adding checksums to the payloads that a store of format 1 holds without one."""

from moorage.store import payloads
from moorage.store.database import Transaction


def add_missing(transaction: Transaction, session: int) -> None:
    """Seal one session's payloads. One that cannot be decoded is left as it is, so that `doctor` still finds it."""
    for table in ("entries", "state"):
        for seq, body in transaction.rows(
            f"SELECT seq, body FROM {table} WHERE session = ? AND body IS NOT NULL", session
        ):
            if not payloads.is_sealed(body) and payloads.is_whole(body):
                sql = f"UPDATE {table} SET body = ? WHERE session = ? AND seq = ? AND body = ?"
                transaction.execute(sql, payloads.sealed(body), session, seq, body)
