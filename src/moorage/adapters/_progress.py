"""How much of something has been copied in or billed. That outlives an erasure, so that nothing is done twice."""

from hashlib import sha256

from moorage.adapters._directory import SessionDirectory
from moorage.store import library_sessions, tags
from moorage.store.database import Transaction


class Progress:
    def __init__(self, shelf: SessionDirectory, *what: object) -> None:
        self._tag = tags.name("progress", sha256(ascii((shelf.tag("progress"), what)).encode()).hexdigest()[:32])

    def read(self, transaction: Transaction) -> int:
        found = tags.get(transaction, self._tag)
        return int(found.body) if found else 0

    def write(self, transaction: Transaction, done: int) -> None:
        tags.put(transaction, library_sessions.internal(transaction, "(progress)", ""), {self._tag: b"%d" % done})
