"""One of a session's leases, from when it is taken until it is released."""

from contextlib import suppress

from moorage.core.errors import Closed, StorageError
from moorage.library import arguments
from moorage.library.committer import Target
from moorage.store import leases
from moorage.store.database import Transaction


class Lease:
    def __init__(self, target: Target, role: leases.Role, owner: str, ttl: float) -> None:
        self._core, self._role = target.core, role
        self.sessions = [target.key]  # a writer's lease continues in each session that it rotates into
        self.owner = arguments.identifier(owner, "an owner")
        self._ttl = arguments.seconds(ttl, "ttl")
        self.fence = self.until = 0

    def take(self, transaction: Transaction) -> None:
        now = self._core.lease_now(transaction)
        self.until = now + round(self._ttl * 1000)
        self.fence = leases.take(transaction, self.sessions[0], self._role, self.owner, now, self.until)
        self._core.leases.add(self._release_in)

    def renew(self, ttl: float | None) -> None:
        span = self._ttl if ttl is None else arguments.seconds(ttl, "ttl")

        def work(transaction: Transaction) -> int:
            until = self._core.lease_now(transaction) + round(span * 1000)
            leases.renew(transaction, self.sessions[-1], self._role, self.fence, until)
            return until

        self.until = self._core.write(work)

    def release(self) -> None:
        # Closing the store releases it too. If the store cannot be reached, it runs out by itself.
        with suppress(Closed, StorageError):
            self._core.write(self._release_in)
            self.forget()

    def forget(self) -> None:
        self._core.leases.discard(self._release_in)

    def _release_in(self, transaction: Transaction) -> None:
        for session in self.sessions:
            leases.release(transaction, session, self._role, self.fence)
