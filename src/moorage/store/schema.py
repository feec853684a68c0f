"""The tables, and the steps that bring a store up to the current format."""

from moorage.errors import StorageError
from moorage.store.database import Database, Transaction

# Names in braces are filled in by each database. Times are milliseconds since the Unix epoch.
_FIRST = """
CREATE TABLE sessions (
    key {KEY},
    id TEXT NOT NULL,
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,            -- tells apart ids that are unique only somewhere, such as a subagent's
    owner TEXT,
    machine TEXT,
    cwd TEXT,
    project TEXT,
    created_at BIGINT,
    updated_at BIGINT,
    modified_at BIGINT NOT NULL,    -- of its files; stands in when its lines have no times
    last_seq BIGINT NOT NULL,
    event_count BIGINT NOT NULL,    -- entries that are not bookkeeping
    user_title TEXT,
    title TEXT,
    title_rank INTEGER NOT NULL,
    summary TEXT,
    summary_seq BIGINT,
    prompt TEXT,
    parent_id TEXT,                 -- as the agent states it; may dangle
    parent_kind TEXT,
    base_id TEXT,
    base_bytes BIGINT,
    family BIGINT,                  -- the same for sessions that share lines or replies
    is_prefix INTEGER NOT NULL DEFAULT 0,
    origin BIGINT,                  -- the session that its copied lines came from
    origin_kind TEXT,
    UNIQUE (id, agent, scope)
);
CREATE INDEX sessions_by_parent ON sessions (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX sessions_by_family ON sessions (family) WHERE family IS NOT NULL;

-- One version of one of a session's files. It only grows; a rewrite starts the next.
CREATE TABLE generations (
    key {KEY},
    session BIGINT NOT NULL,
    slot {BYTES} NOT NULL,          -- 'transcript', 'original/…' or 'side/…'
    number INTEGER NOT NULL,
    place {BYTES},                  -- its path within the agent's folder
    form TEXT NOT NULL,
    size BIGINT NOT NULL,
    modified_at BIGINT NOT NULL,
    cursor {BYTES} NOT NULL,        -- how far it has been parsed, and the parser's state there
    UNIQUE (session, slot, number)
);

CREATE TABLE blocks (
    generation BIGINT NOT NULL,
    number INTEGER NOT NULL,
    checksum BIGINT NOT NULL,       -- XXH3 of the plain bytes
    data {BYTES} NOT NULL,          -- zstd
    UNIQUE (generation, number)
);

CREATE TABLE sources (
    machine TEXT NOT NULL,
    path {BYTES} NOT NULL,
    signature TEXT NOT NULL,        -- size, times and inode when it was last read
    generation BIGINT,
    PRIMARY KEY (machine, path)
) {CLUSTERED};
CREATE INDEX sources_by_generation ON sources (generation);

CREATE TABLE entries (
    key {KEY},
    session BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    id TEXT,
    parent_id TEXT,
    kind TEXT NOT NULL,
    role TEXT,                      -- NULL for bookkeeping
    at BIGINT,
    flags INTEGER NOT NULL,
    copied INTEGER NOT NULL DEFAULT 0,
    fingerprint BIGINT NOT NULL,
    generation BIGINT NOT NULL,
    start BIGINT NOT NULL,
    length BIGINT NOT NULL,
    UNIQUE (session, seq)
);
CREATE UNIQUE INDEX entries_by_fingerprint ON entries (session, fingerprint);
CREATE INDEX prompts_by_fingerprint ON entries (fingerprint, session) WHERE role = 'user';
{SEARCH}

-- All that sets a reply's price, besides its time and size.
CREATE TABLE tariffs (
    key {KEY}, model TEXT NOT NULL, provider TEXT NOT NULL, variant TEXT NOT NULL, UNIQUE (model, provider, variant)
);

-- A reply that several sessions hold has a row in each, and all but one of them are marked as copied.
CREATE TABLE ledger (
    session BIGINT NOT NULL,
    period BIGINT NOT NULL,         -- the quarter of an hour; in this order, totals need no sorting
    tariff BIGINT NOT NULL,
    reply BIGINT NOT NULL,          -- a hash of its id
    at BIGINT NOT NULL,
    input BIGINT NOT NULL,
    output BIGINT NOT NULL,
    cache_read BIGINT NOT NULL,
    cache_write BIGINT NOT NULL,
    cache_write_1h BIGINT NOT NULL,
    web_searches BIGINT NOT NULL,
    universal INTEGER NOT NULL,     -- the id is the provider's, so it means this reply in any session
    echo INTEGER NOT NULL,          -- a subagent's reply, mentioned in its parent
    copied INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (session, period, tariff, reply)
) {CLUSTERED};
CREATE UNIQUE INDEX ledger_by_reply ON ledger (reply, session);

-- Titles that an agent keeps apart from the session: by its id, or by the id of one of its entries.
CREATE TABLE session_titles (
    id TEXT NOT NULL, agent TEXT NOT NULL, title TEXT NOT NULL, PRIMARY KEY (id, agent)
) {CLUSTERED};
CREATE TABLE leaf_titles (id TEXT NOT NULL PRIMARY KEY, title TEXT NOT NULL) {CLUSTERED};

CREATE TABLE problems (key {KEY}, path {BYTES} NOT NULL, line BIGINT, reason TEXT NOT NULL);
"""

MIGRATIONS = (_FIRST,)
FORMAT_VERSION = len(MIGRATIONS)


def ensure_current(database: Database) -> None:
    with database.read() as transaction:
        if _version(database, transaction) == FORMAT_VERSION:
            return
    with database.write() as transaction:
        # Asked again under the lock: another process may have got here first.
        for version in range(_version(database, transaction), FORMAT_VERSION):
            database.migrate(transaction, MIGRATIONS[version], version + 1)


def _version(database: Database, transaction: Transaction) -> int:
    version = database.format_version(transaction)
    if version > FORMAT_VERSION:
        raise StorageError(
            f"the store {database.name} has format {version}, and this Moorage knows formats up to {FORMAT_VERSION}",
            hint="Upgrade Moorage. The store was left as it was.",
        )
    return version
