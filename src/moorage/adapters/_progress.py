"""Records of how much has been copied in or billed. They outlive an erasure, so that nothing is done twice."""

from hashlib import sha256

from moorage.adapters._directory import SessionDirectory
from moorage.store import library_sessions, tags
from moorage.store.database import Transaction


class Progress:
    def __init__(self, directory: SessionDirectory, *what: object) -> None:
        self._tag = tags.name("progress", sha256(ascii((directory.tag("progress"), what)).encode()).hexdigest()[:32])

    def read(self, transaction: Transaction) -> int:
        tag = tags.get(transaction, self._tag)
        return int(tag.body) if tag else 0

    def write(self, transaction: Transaction, done: int) -> None:
        row = library_sessions.internal(transaction, "(progress)", transaction.member or "", transaction.member)
        tags.put(transaction, row, {self._tag: b"%d" % done})
