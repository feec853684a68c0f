"""The checkouts that sessions were in, and the project that each is counted under."""

from msgspec import Struct

from moorage.core.model import Checkout
from moorage.store.database import Transaction

_KIND = "checkout, remote, likely_remote, machine"
_UNEXAMINED = "remote IS NULL AND cwd IS NOT NULL AND checkout IS NOT NULL AND machine IS NOT NULL"


class Place(Struct, frozen=True):
    """All that is known of where some sessions ran."""

    checkout: str
    remote: str | None
    likely_remote: str | None
    machine: str | None


def places(transaction: Transaction) -> list[tuple[Place, str | None, int]]:
    """Return each place with a project that its sessions have, and how many of them have it."""
    sql = f"SELECT {_KIND}, project, count(*) FROM sessions WHERE checkout IS NOT NULL GROUP BY {_KIND}, project"
    return [(Place(*row[:4]), row[4], row[5]) for row in transaction.rows(sql)]


def is_settled(transaction: Transaction, keys: list[int]) -> bool:
    """Tell whether each of those sessions has the place and the project of an older one, and so is nothing new."""
    same = " AND ".join(f"coalesce(o.{name}, '-') = coalesce(s.{name}, '-')" for name in _KIND.split(", ")[1:])
    older = f"SELECT 1 FROM sessions o WHERE o.checkout = s.checkout AND {same} AND o.project = s.project"
    sql = "SELECT 1 FROM sessions s WHERE s.key = ANY(?) AND s.checkout IS NOT NULL"
    return not transaction.value(f"{sql} AND NOT EXISTS ({older} AND NOT (o.key = ANY(?))) LIMIT 1", keys, keys)


def assign(transaction: Transaction, place: Place, project: str) -> None:
    transaction.execute(
        "UPDATE sessions SET project = ? WHERE checkout = ? AND coalesce(remote, '-') = ?"
        " AND coalesce(likely_remote, '-') = ? AND coalesce(machine, '-') = ? AND coalesce(project, '') != ?",
        project,
        place.checkout,
        *("-" if value is None else value for value in (place.remote, place.likely_remote, place.machine)),
        project,
    )


def by_checkout(transaction: Transaction) -> list[tuple[str, str]]:
    """Return each checkout with each project that it counts under."""
    return transaction.rows("SELECT DISTINCT checkout, project FROM sessions WHERE checkout IS NOT NULL")


def of_checkout(transaction: Transaction, folder: str, remote: str | None) -> str | None:
    sql = "SELECT project FROM sessions WHERE checkout = ? AND coalesce(remote, '') = ? LIMIT 1"
    project: str | None = transaction.value(sql, folder, remote or "")
    return project


def unexamined(transaction: Transaction) -> list[tuple[str, str, str]]:
    """Return the machine, folder and checkout of the sessions that are not known to be in a repository."""
    return transaction.rows(f"SELECT DISTINCT machine, cwd, checkout FROM sessions WHERE {_UNEXAMINED}")


def note_checkout(transaction: Transaction, machine: str, cwd: str, checkout: Checkout) -> None:
    sql = f"UPDATE sessions SET checkout = ?, remote = ? WHERE machine = ? AND cwd = ? AND {_UNEXAMINED}"
    transaction.execute(sql, checkout.folder, checkout.remote, machine, cwd)


def of_sessions(transaction: Transaction, keys: list[int]) -> dict[int, Place]:
    rows = transaction.rows(f"SELECT key, {_KIND} FROM sessions WHERE key = ANY(?) AND checkout IS NOT NULL", keys)
    return {row[0]: Place(*row[1:]) for row in rows}
