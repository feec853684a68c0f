"""The name by which a store knows this machine: the host name that it had when it first wrote there."""

from collections.abc import Callable

from moorage.platform import machine
from moorage.store.database import Database, Transaction

_TABLES_WITH_MACHINE = {
    "runs": "1 = 1",
    "session_places": "session IN (SELECT key FROM sessions WHERE pusher = '')",
}
_TABLES_KEYED_BY_MACHINE = {"sources": "path", "backups": "path", "unscrubbed": "folder"}


def own_name(transaction: Transaction) -> str:
    """Return this machine's name. If another machine has the same host name, part of the id tells them apart."""
    return ask_for_own_name(transaction)()


def ask_for_own_name(transaction: Transaction) -> Callable[[], str]:
    own_id, host_name = machine.current_id(), machine.host_name()
    answer = transaction.ask("SELECT id, name FROM machines WHERE id = ? OR name = ?", own_id, host_name)

    def name() -> str:
        names: dict[str, str] = dict(answer())
        return names.get(own_id) or (f"{host_name}-{own_id[:4]}" if names else host_name)

    return name


def read_own_name(database: Database) -> str:
    with database.read() as transaction:
        return own_name(transaction)


def register(database: Database) -> str:
    """Record this machine's name so that it stays the same, and return it. Most calls only read."""
    machine.save_id()
    known = ("SELECT name FROM machines WHERE id = ? AND host_name = ?", machine.current_id(), machine.host_name())
    with database.read() as transaction:
        if name := transaction.value(*known):
            return str(name)
    with database.write() as transaction:
        transaction.lock("import")
        name, host_name = own_name(transaction), machine.host_name()
        row = (host_name, machine.current_id(), name)
        transaction.insert("machines", ("host_name", "id", "name"), [row], "ON CONFLICT DO NOTHING")
        if name != host_name and not _is_other_machine(transaction, host_name):
            _take_over(transaction, host_name, name)
    return name


def _is_other_machine(transaction: Transaction, name: str) -> bool:
    from moorage.store import hosts

    return name in hosts.machines(transaction) or bool(transaction.value("SELECT 1 FROM machines WHERE name = ?", name))


def _take_over(transaction: Transaction, host_name: str, name: str) -> None:
    """Claim the rows that this machine wrote under that host name before it had an id."""
    for table, condition in _TABLES_WITH_MACHINE.items():
        transaction.execute(f"UPDATE {table} SET machine = ? WHERE machine = ? AND {condition}", name, host_name)
    for table, column in _TABLES_KEYED_BY_MACHINE.items():
        is_new = f"{column} NOT IN (SELECT {column} FROM {table} WHERE machine = ?)"
        transaction.execute(f"UPDATE {table} SET machine = ? WHERE machine = ? AND {is_new}", name, host_name, name)
        transaction.execute(f"DELETE FROM {table} WHERE machine = ?", host_name)
