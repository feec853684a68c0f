"""The copies of a subagent's work in its parent's file, which count only while the subagent's own file is missing."""

from collections import Counter
from collections.abc import Iterable, Sequence

from moorage.core.model import Reply
from moorage.store import entry_writer, ledger
from moorage.store.database import Transaction

_CLEARED = (*ledger.COUNTS, "uncounted")


def covered(transaction: Transaction, echo_keys: Iterable[int | None]) -> list[int]:
    """Return those of the keys whose subagent is stored, or was until it was erased."""
    keys = list({key for key in echo_keys if key is not None})
    if not keys:
        return []
    sql = "SELECT echo_key FROM session_sharing WHERE echo_key = ANY(?)"
    sql += " UNION SELECT name FROM erased_sessions WHERE name = ANY(?)"
    return [key for (key,) in transaction.rows(sql, keys, keys)]


def clear_covered(transaction: Transaction, replies: Sequence[Reply]) -> None:
    """Zero the tokens that repeat a stored subagent, as `settle` does, in replies that are not in the ledger."""
    keys = set(covered(transaction, (reply.echoes for reply in replies)))
    for reply in replies:
        if reply.echoes in keys:
            for column in _CLEARED:
                setattr(reply, column, 0)


def settle(transaction: Transaction, echo_keys: Iterable[int | None]) -> None:
    """Turn the entries that repeat a stored subagent into bookkeeping, and stop billing their tokens."""
    if not (keys := covered(transaction, echo_keys)):
        return
    # The row stays, without its tokens, so that a copy of it in a fork is still recognised as a copy.
    cleared = ", ".join(f"{column} = 0" for column in _CLEARED)
    transaction.execute(f"UPDATE ledger SET {cleared} WHERE echoes = ANY(?)", keys)
    repeats = "echoes = ANY(?) AND echoes IS NOT NULL AND role IS NOT NULL"
    hidden = entry_writer.hide(transaction, "kind = 'custom', flags = 0", repeats, keys)
    for session, number in Counter(entry.session for entry in hidden).items():
        transaction.execute("UPDATE sessions SET event_count = event_count - ? WHERE key = ?", number, session)
    entry_writer.announce_removal(transaction, hidden)
