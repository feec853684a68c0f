"""The hook that deletes vectors together with their entries. It works without the `semantic` extra.

Nothing is added here, because embedding takes far longer than a commit. See meaning/builder.py for that.
"""

from collections.abc import Sequence

from moorage.store import vectors
from moorage.store.database import Database, Transaction
from moorage.store.index_hooks import DerivedIndex, RemovedEntry
from moorage.store.sessions import SessionRow


class VectorIndex(DerivedIndex):
    def remove(self, transaction: Transaction, entries: Sequence[RemovedEntry]) -> None:
        vectors.delete_of_entries(transaction, [entry.key for entry in entries])
        # A push may put other entries in the place of these, at the same seqs.
        vectors.reset_progress(transaction, list({entry.session for entry in entries}))

    def rebuild(self, database: Database, transaction: Transaction, sessions: list[SessionRow]) -> None:
        keys = [session.key for session in sessions]
        vectors.delete_of_sessions(transaction, keys)
        vectors.reset_progress(transaction, keys)


VECTORS = VectorIndex()
