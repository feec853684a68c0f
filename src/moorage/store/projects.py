"""The checkouts that sessions were in, and the project that each is counted under."""

from msgspec import Struct

from moorage.core.model import Checkout
from moorage.store.database import Transaction, typed_rows

_PLACE_COLUMNS = "checkout, remote, likely_remote, machine"
_UNEXAMINED = "remote IS NULL AND cwd IS NOT NULL AND checkout IS NOT NULL AND machine IS NOT NULL"


class Place(Struct, frozen=True):
    """Everything that is known about where some sessions ran."""

    checkout: str
    remote: str | None
    likely_remote: str | None
    machine: str | None


class PlaceCount(Struct, gc=False):
    """How many sessions from one place count under one project."""

    place: Place
    project: str | None
    sessions: int


def places(transaction: Transaction, *, of_others: bool = False) -> list[PlaceCount]:
    sql = f"SELECT {_PLACE_COLUMNS}, project, count(*) FROM session_places WHERE checkout IS NOT NULL"
    if of_others:
        sql += " AND session NOT IN (SELECT session FROM own_sessions)"
    sql += f" GROUP BY {_PLACE_COLUMNS}, project"
    return [PlaceCount(Place(*place), project, number) for *place, project, number in transaction.rows(sql)]


def is_settled(transaction: Transaction, keys: list[int]) -> bool:
    """Return whether each of these sessions has the same place and project as an older one, so nothing has changed."""
    same = " AND ".join(f"coalesce(o.{name}, '-') = coalesce(s.{name}, '-')" for name in _PLACE_COLUMNS.split(", ")[1:])
    older = f"SELECT 1 FROM session_places o WHERE o.checkout = s.checkout AND {same} AND o.project = s.project"
    sql = "SELECT 1 FROM session_places s WHERE s.session = ANY(?) AND s.checkout IS NOT NULL"
    return not transaction.value(f"{sql} AND NOT EXISTS ({older} AND NOT (o.session = ANY(?))) LIMIT 1", keys, keys)


def assign(transaction: Transaction, place: Place, project: str) -> None:
    transaction.execute(
        "UPDATE session_places SET project = ? WHERE checkout = ? AND coalesce(remote, '-') = ?"
        " AND coalesce(likely_remote, '-') = ? AND coalesce(machine, '-') = ? AND coalesce(project, '') != ?",
        project,
        place.checkout,
        *("-" if value is None else value for value in (place.remote, place.likely_remote, place.machine)),
        project,
    )


class CheckoutProject(Struct, gc=False):
    checkout: str
    project: str


def by_checkout(transaction: Transaction) -> list[CheckoutProject]:
    """Return each checkout with each project that it counts under."""
    return typed_rows(
        CheckoutProject, transaction, "SELECT DISTINCT checkout, project FROM session_places WHERE checkout IS NOT NULL"
    )


def of_checkout(transaction: Transaction, folder: str, remote: str | None) -> str | None:
    sql = "SELECT project FROM session_places WHERE checkout = ? AND coalesce(remote, '') = ? LIMIT 1"
    project: str | None = transaction.value(sql, folder, remote or "")
    return project


class UnexaminedFolder(Struct, gc=False):
    machine: str
    cwd: str
    checkout: str  # guessed from the folder's name


def unexamined(transaction: Transaction) -> list[UnexaminedFolder]:
    """Return the sessions' folders that are not known to be in a repository."""
    return typed_rows(
        UnexaminedFolder, transaction, f"SELECT DISTINCT machine, cwd, checkout FROM session_places WHERE {_UNEXAMINED}"
    )


def note_checkout(transaction: Transaction, machine: str, cwd: str, checkout: Checkout) -> None:
    sql = f"UPDATE session_places SET checkout = ?, remote = ? WHERE machine = ? AND cwd = ? AND {_UNEXAMINED}"
    transaction.execute(sql, checkout.folder, checkout.remote, machine, cwd)


def of_sessions(transaction: Transaction, keys: list[int]) -> dict[int, Place]:
    rows = transaction.rows(
        f"SELECT session, {_PLACE_COLUMNS} FROM session_places WHERE session = ANY(?) AND checkout IS NOT NULL", keys
    )
    return {row[0]: Place(*row[1:]) for row in rows}
