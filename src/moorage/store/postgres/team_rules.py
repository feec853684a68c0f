"""The row-level security of a team's store: a member changes only their own rows, and reads only their projects.

A table without a policy here looks empty to a member. Where Moorage has to touch rows that a member may not, it calls
one of the functions here, which run with the rights of the store's owner.
"""

from moorage.store.postgres import feed_positions
from moorage.store.postgres.transaction import FIRST_DRAWN_KEY, NOW, PostgresTransaction, lock_key

_TABLES = """
CREATE TABLE IF NOT EXISTS members (
    role TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, projects TEXT[],
    indexed_to BIGINT NOT NULL DEFAULT 0  -- the change up to which this member has indexed their own entries
);
-- This outlives a session's row, which an erasure deletes first.
CREATE TABLE IF NOT EXISTS session_owners (session BIGINT PRIMARY KEY, owner TEXT COLLATE "C");
CREATE INDEX IF NOT EXISTS sessions_of_owner ON session_owners (owner);
LOCK TABLE sessions IN SHARE ROW EXCLUSIVE MODE;
UPDATE sessions SET owner = nullif(split_part(scope, chr(31), 2), '') WHERE id = '(adk)' AND kept_by = 'store';
INSERT INTO session_owners SELECT key, owner FROM sessions ON CONFLICT DO NOTHING;
"""
# Inside a function, `current_user` would be the store's owner.
_ROLE = "coalesce(nullif(current_setting('role'), 'none'), session_user)"
_ME = "(SELECT current_member())"

_VIEWS = f"""
CREATE OR REPLACE VIEW own_sessions WITH (security_barrier) AS SELECT session FROM session_owners WHERE owner = {_ME};
CREATE OR REPLACE VIEW readable_sessions WITH (security_barrier) AS
SELECT o.session FROM session_owners o JOIN members m ON m.role = {_ROLE}
WHERE o.owner = m.name OR m.projects IS NULL OR EXISTS (
    SELECT FROM session_places p, unnest(m.projects) given, unnest(ARRAY[p.project, p.remote]) known
    WHERE p.session = o.session
    AND (known = given OR left(given, 1) != '/' AND lower(right('/' || known, length(given) + 1)) = lower('/' || given))
);
"""

# Each is a signature, and a body in PL/pgSQL.
_FUNCTIONS = {
    "current_member() RETURNS TEXT STABLE": f"RETURN (SELECT name FROM members WHERE role = {_ROLE});",
    "feed_end() RETURNS BIGINT STABLE": "RETURN (SELECT coalesce(max(position), 0) FROM changes);",
    "has_unpublished_changes() RETURNS BOOLEAN STABLE": "RETURN EXISTS (SELECT FROM changes WHERE position IS NULL);",
    "publish_changes() RETURNS VOID": "PERFORM pg_advisory_xact_lock({feed_lock}); {publish};",
    "own_indexed_to() RETURNS BIGINT STABLE": f"""
        RETURN greatest((SELECT position FROM indexed), (SELECT indexed_to FROM members WHERE role = {_ROLE}));""",
    "mark_own_indexed(reached BIGINT) RETURNS VOID": f"UPDATE members SET indexed_to = reached WHERE role = {_ROLE};",
    "next_free_key(kind TEXT) RETURNS BIGINT": f"""
        RETURN 1 + coalesce(CASE kind
            WHEN 'sessions' THEN (SELECT max(session) FROM session_owners WHERE session < {FIRST_DRAWN_KEY})
            WHEN 'entries' THEN (SELECT max(key) FROM entries WHERE key < {FIRST_DRAWN_KEY})
            WHEN 'generations' THEN (SELECT max(key) FROM generations WHERE key < {FIRST_DRAWN_KEY})
        END, 0);""",
    # These three tell a push what it must not send, or not bill, because of rows that the member may not read.
    "erased_copy_names() RETURNS SETOF BIGINT STABLE": """
        RETURN QUERY SELECT name FROM pushed p WHERE NOT EXISTS (SELECT FROM sessions WHERE key = p.session);""",
    "users_who_pushed() RETURNS SETOF TEXT STABLE": """
        RETURN QUERY SELECT DISTINCT owner COLLATE "default" FROM sessions
        WHERE owner IS NOT NULL AND kept_by != 'library';""",
    "billed_replies(wanted BIGINT[]) RETURNS TABLE (reply BIGINT, at BIGINT) STABLE": """
        RETURN QUERY SELECT l.reply, l.at FROM ledger l WHERE l.reply = ANY(wanted);""",
    # Under a policy, PostgreSQL would not use the full-text index.
    "readable_matches(query tsquery) RETURNS SETOF search STABLE ROWS 100": """
        RETURN QUERY SELECT s.* FROM search s JOIN entries e ON e.key = s.entry
        WHERE s.words @@ query AND EXISTS (SELECT FROM readable_sessions r WHERE r.session = e.session);""",
    # Only a row that refers to a blob, or the blob's content itself, gives away its hash.
    "blob_data(wanted BYTEA) RETURNS BYTEA STABLE": "RETURN (SELECT data FROM blobs WHERE hash = wanted);",
    "settle_blob(wanted BYTEA, content BYTEA) RETURNS VOID": """
        DELETE FROM holders WHERE hash = wanted AND number <= 0;
        IF FOUND THEN
            DELETE FROM blobs WHERE hash = wanted;
        ELSIF content IS NOT NULL AND EXISTS (SELECT FROM holders WHERE hash = wanted) THEN
            INSERT INTO blobs VALUES (wanted, content) ON CONFLICT DO NOTHING;
        END IF;""",
    # So that a member can release only the references that their own rows held.
    "count_blob_references() RETURNS trigger": """
        INSERT INTO holders SELECT substring(hashes FROM start FOR 32), sum(change)
        FROM (VALUES (NEW.blobs, 1), (OLD.blobs, -1)) changed (hashes, change),
            generate_series(1, length(hashes), 32) start
        WHERE current_member() IS NOT NULL GROUP BY 1 ORDER BY 1
        ON CONFLICT (hash) DO UPDATE SET number = holders.number + excluded.number;
        RETURN NULL;""",
    "note_owner() RETURNS trigger": f"""
        IF current_member() IS NOT NULL AND (
            EXISTS (SELECT FROM session_owners WHERE session = NEW.key AND owner IS DISTINCT FROM NEW.owner)
            OR NEW.key >= {FIRST_DRAWN_KEY} AND NEW.key > coalesce(
                pg_sequence_last_value(CAST(pg_get_serial_sequence('sessions', 'key') AS regclass)), 0)
        ) THEN
            RAISE insufficient_privilege USING MESSAGE = 'that key is for another user''s session';
        END IF;
        INSERT INTO session_owners VALUES (NEW.key, NEW.owner) ON CONFLICT (session) DO UPDATE SET owner = NEW.owner;
        RETURN NULL;""",
    # Once an entry is gone, nothing says whose its words are.
    "unindex_deleted() RETURNS trigger": "DELETE FROM search WHERE entry IN (SELECT key FROM deleted); RETURN NULL;",
    "keep_erasure_counters() RETURNS trigger": """
        IF current_member() IS NOT NULL THEN
            NEW.serial = OLD.serial + 1; NEW.at = OLD.at; NEW.last_key = OLD.last_key;
            NEW.marked = OLD.marked + CAST(NEW.marked != OLD.marked AS INTEGER);
        END IF;
        RETURN NEW;""",
    # The time of an erasure decides which lines a sync skips, so it must not be in the future.
    "keep_erasure_time() RETURNS trigger": """
        IF current_member() IS NOT NULL THEN
            NEW.name = coalesce(OLD.name, NEW.name); NEW.erased_at = least(NEW.erased_at, {now});
            NEW.last_seq = greatest(NEW.last_seq, OLD.last_seq);
        END IF;
        RETURN NEW;""",
}

_TRIGGERS = [
    ("sessions", "note_owner", "AFTER INSERT OR UPDATE OF key, owner", "FOR EACH ROW"),
    ("entries", "unindex_deleted", "AFTER DELETE", "REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT"),
    ("erasing", "keep_erasure_counters", "BEFORE UPDATE", "FOR EACH ROW"),
    ("erased_sessions", "keep_erasure_time", "BEFORE INSERT OR UPDATE", "FOR EACH ROW"),
    *(
        (table, "count_blob_references", f"AFTER {event}", f"FOR EACH ROW WHEN ({condition})")
        for table in ("entries", "state", "calls", "links")
        for event, condition in (
            ("INSERT", "NEW.blobs IS NOT NULL"),
            ("DELETE", "OLD.blobs IS NOT NULL"),
            ("UPDATE OF blobs", "NEW.blobs IS DISTINCT FROM OLD.blobs"),
        )
    ),
]


def _among(view: str, session: str) -> str:
    return f"EXISTS (SELECT FROM {view} v WHERE v.session = {session})"


def _through(table: str, key: str) -> tuple[str, str]:
    """Return the conditions for reading and for writing a row that belongs to a row of another table."""
    parent = f"SELECT FROM {table} parent WHERE parent.key = {key}"
    return f"EXISTS ({parent})", f"EXISTS ({parent} AND {_own('parent.session')})"


def _own(session: str) -> str:
    return _among("own_sessions", session)


_IS_MEMBER = f"{_ME} IS NOT NULL"
# Beside owning a row, a member must leave it like this. A name has to say whose it is, or they could take another's.
_CHECKS = {
    "sessions": """CASE kept_by
        WHEN 'library' THEN scope = owner
        WHEN 'push' THEN starts_with(pusher, owner || '@') AND starts_with(scope, pusher)
        WHEN 'sync' THEN agent = 'claude'
            AND (NOT starts_with(scope, 'user:') OR starts_with(scope, 'user:' || owner || ':'))
        WHEN 'store' THEN id = '(erased)' OR scope = chr(1) || owner OR starts_with(scope, chr(1) || owner || '@')
            OR split_part(scope, chr(31), 2) = owner
    END""",
    "tags": f"split_part(name, chr(31), 2) = {_ME} OR split_part(name, chr(31), 1) IN ('progress', 'uuid')",
    "changes": f"owner = {_ME}",
    "receipts": _own("receipts.lineage"),
}
# The Claude Agent SDK's adapter writes these, and they name no session. Each gets a column that says who added a row.
_BY_WRITER = ("marks", "aliases", "leaf_titles", "session_titles", "problems")
# For each table that does not simply go by its column `session`: the rows that a member may read, and may write.
_POLICIES: dict[str, tuple[str, str | None]] = {
    **dict.fromkeys(_BY_WRITER, (f"added_by = {_ROLE}", f"added_by = {_ROLE} AND {_IS_MEMBER}")),
    "sessions": (f"owner = {_ME} OR {_among('readable_sessions', 'sessions.key')}", f"owner = {_ME}"),
    "blocks": _through("generations", "blocks.generation"),
    "search": _through("entries", "search.entry"),
    "changes": (
        f"{_among('readable_sessions', 'changes.session')} OR changes.session <= 0 AND {_IS_MEMBER}",
        _own("changes.session"),
    ),
    **{
        table: (_own(f"{table}.session"), _own(f"{table}.session"))
        for table in ("tags", "receipts", "pushed", "pruned_changes")
    },
    "turns": (f"owner = {_ME}", f"owner = {_ME}"),
    "members": (f"role = {_ROLE}", None),
    "session_owners": ("false", None),
    "search_leftovers": ("false", None),
    **dict.fromkeys(("tariffs", "erasing", "erased_sessions", "embedding_model"), (_IS_MEMBER, _IS_MEMBER)),
    **dict.fromkeys(("indexed", "parser_versions"), (_IS_MEMBER, None)),
    "moorage_format": ("true", None),
}
# A member has every usual right on the other tables, as far as their policies allow.
_NARROW_RIGHTS = {
    "changes": "SELECT, INSERT (kind, session, id, owner, first_seq, last_seq, at)",
    "tariffs": "SELECT, INSERT (model, provider, variant)",
    "erasing": "SELECT, UPDATE",
    "erased_sessions": "SELECT, INSERT, UPDATE",
    "embedding_model": "SELECT, UPDATE (revision)",
    **dict.fromkeys(("members", "session_owners", "moorage_format", "indexed", "parser_versions"), "SELECT"),
    **dict.fromkeys(("own_sessions", "readable_sessions"), "SELECT"),
}


def install(transaction: PostgresTransaction) -> None:
    """Create the rules, or bring them up to date, and give each member their rights."""
    schema = transaction.schema
    transaction.script(_TABLES)
    publish = ";".join(feed_positions.STATEMENTS)
    statements = [
        f"CREATE OR REPLACE FUNCTION {signature} LANGUAGE plpgsql SECURITY DEFINER"
        f' SET search_path = "{schema}", pg_temp'
        f" AS $$ BEGIN {body.format(feed_lock=lock_key(schema, 'feed'), publish=publish, now=NOW)} END $$"
        for signature, body in _FUNCTIONS.items()
    ]
    statements.append(_VIEWS)
    statements += [
        f"ALTER TABLE {table} ADD COLUMN IF NOT EXISTS added_by TEXT DEFAULT {_ROLE}" for table in _BY_WRITER
    ]
    for table, function, events, scope in _TRIGGERS:
        name = f"{function}_{events.split()[1].lower()}"
        statements.append(f"DROP TRIGGER IF EXISTS {name} ON {table}")
        statements.append(f"CREATE TRIGGER {name} {events} ON {table} {scope} EXECUTE FUNCTION {function}()")
    for table, has_session in tables_of(transaction).items():
        usual = (_among("readable_sessions", f"{table}.session"), _own(f"{table}.session")) if has_session else None
        reads, writes = _POLICIES.get(table) or usual or ("false", None)
        check = f"({writes or 'false'}) AND ({_CHECKS.get(table, 'true')})"
        statements += [
            f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY",
            *(f"DROP POLICY IF EXISTS {name} ON {table}" for name in ("reads", "inserts", "updates", "deletes")),
            f"CREATE POLICY reads ON {table} FOR SELECT USING ({reads})",
            f"CREATE POLICY inserts ON {table} FOR INSERT WITH CHECK ({check})",
            f"CREATE POLICY updates ON {table} FOR UPDATE USING ({writes or 'false'}) WITH CHECK ({check})",
            f"CREATE POLICY deletes ON {table} FOR DELETE USING ({writes or 'false'})",
        ]
    transaction.script(";".join([*statements, revoking(schema, "PUBLIC")]))
    for (role,) in transaction.rows("SELECT quote_ident(rolname) FROM pg_roles JOIN members ON rolname = role"):
        grant(transaction, role)


def grant(transaction: PostgresTransaction, quoted_role: str) -> None:
    schema, rights = transaction.schema, dict.fromkeys(tables_of(transaction), "SELECT, INSERT, UPDATE, DELETE")
    statements = [
        revoking(schema, quoted_role),
        f'GRANT USAGE ON SCHEMA "{schema}" TO {quoted_role}',
        *(f"GRANT {what} ON {table} TO {quoted_role}" for table, what in (rights | _NARROW_RIGHTS).items()),
        *(
            f"GRANT EXECUTE ON FUNCTION {signature.partition(' RETURNS')[0]} TO {quoted_role}"
            for signature in _FUNCTIONS
            if "RETURNS trigger" not in signature
        ),
    ]
    transaction.script(";".join(statements))


def revoking(schema: str, quoted_role: str) -> str:
    things = ("SCHEMA", "ALL TABLES IN SCHEMA", "ALL SEQUENCES IN SCHEMA", "ALL FUNCTIONS IN SCHEMA")
    return ";".join(f'REVOKE ALL ON {thing} "{schema}" FROM {quoted_role}' for thing in things)


def tables_of(transaction: PostgresTransaction) -> dict[str, bool]:
    """Return each of the store's tables, and whether it has a column `session`."""
    return dict(
        transaction.rows(
            "SELECT CAST(relname AS TEXT),"
            " EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'session')"
            " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ? AND relkind = 'r'",
            transaction.schema,
        )
    )
