"""Keeping a process of the first release from writing to a store that was migrated while it had it open.

Later releases check the format in every write. That one does not, but most of its writes fail because they name columns
that are gone. Triggers refuse the rest.
"""

from moorage.store.database import Transaction

_TABLES = ("backups", "calls", "erasing", "hosts", "identity", "indexed", "runs", "suspects", "teams", "unscrubbed")
_EVENTS = {**dict.fromkeys(_TABLES, ("INSERT", "UPDATE", "DELETE")), "sessions": ("INSERT", "UPDATE OF pinned")}
_MESSAGE = "this store has been migrated to a newer format: upgrade Moorage, and start it again"

# Moorage's own connections pass: on SQLite they turn triggers off, and on PostgreSQL they have this setting.
SETTING = "moorage.knows_formats"
_FUNCTION = f"""
CREATE FUNCTION refuse_format1() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '{_MESSAGE}'; END $$;
"""


def add(transaction: Transaction) -> None:
    if transaction.backend == "sqlite":
        for table, events in _EVENTS.items():
            for event in events:
                name = f"no_format1_{event[:6].lower()}_{table}"
                transaction.rows(
                    f"CREATE TRIGGER {name} BEFORE {event} ON {table} BEGIN SELECT RAISE(ABORT, '{_MESSAGE}'); END"
                )
        return
    transaction.execute(_FUNCTION)
    for table, events in _EVENTS.items():
        transaction.execute(
            f"CREATE TRIGGER no_format1 BEFORE {' OR '.join(events)} ON {table} FOR EACH STATEMENT"
            f" WHEN (current_setting('{SETTING}', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION refuse_format1()"
        )
