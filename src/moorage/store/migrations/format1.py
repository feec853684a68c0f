"""Format 1: the first tables. It has been released, so this script must never change.

Names in braces are filled in by each database. Times are milliseconds since the Unix epoch.
"""

SCRIPT = """
CREATE TABLE sessions (
    key {LASTING_KEY},
    kept_by TEXT NOT NULL,          -- 'sync' (or the proxy), 'library', 'push', or 'store' for what is no conversation
    id TEXT NOT NULL,
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,            -- tells apart ids that are unique only somewhere, such as a subagent's
    former_id TEXT,                 -- the provisional one, which still finds it
    owner TEXT,
    machine TEXT,
    pusher TEXT NOT NULL DEFAULT '',  -- of a copy, its user and machine, with which its scope starts too
    is_redacted INTEGER NOT NULL DEFAULT 0,
    cwd TEXT,
    project TEXT,
    created_at BIGINT,
    updated_at BIGINT,
    modified_at BIGINT NOT NULL,    -- of its files; stands in when its lines have no times
    last_seq BIGINT NOT NULL DEFAULT 0,
    event_count BIGINT NOT NULL DEFAULT 0,  -- entries that are not bookkeeping
    pinned INTEGER NOT NULL DEFAULT 0,
    user_title TEXT,
    title TEXT,
    title_rank INTEGER NOT NULL DEFAULT 0,
    title_at BIGINT NOT NULL DEFAULT 0,  -- when the file that it came from was modified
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
    tip BIGINT NOT NULL DEFAULT 0,  -- the seq at which `main` ends
    last_entry BIGINT NOT NULL DEFAULT 0,  -- these four describe the newest entry, to spare an append a look-up
    last_id TEXT,
    run_start BIGINT NOT NULL DEFAULT 0,
    run_parent BIGINT NOT NULL DEFAULT 0,
    ids_to BIGINT NOT NULL DEFAULT 0,  -- the seq up to which its entries are in `entry_ids`
    end_reason TEXT,
    end_automatic INTEGER NOT NULL DEFAULT 0,
    successor BIGINT,               -- the session that a rotation went on in
    lineage BIGINT,                 -- after a rotation, the first session of the chain, whose keys still count
    writer TEXT,                    -- two leases: an owner, an expiry and a fencing number each
    writer_until BIGINT NOT NULL DEFAULT 0,
    writer_fence BIGINT NOT NULL DEFAULT 0,
    compactor TEXT,
    compactor_until BIGINT NOT NULL DEFAULT 0,
    compactor_fence BIGINT NOT NULL DEFAULT 0,
    line BIGINT,                    -- on PostgreSQL, who has the write line, and how to tell that they live
    line_holder BIGINT,
    line_until BIGINT,
    metadata {BYTES},
    UNIQUE (id, agent, scope)
);
CREATE UNIQUE INDEX library_sessions ON sessions (id, scope) WHERE kept_by = 'library';
CREATE INDEX sessions_by_age ON sessions ((coalesce(created_at, modified_at)), key);
CREATE INDEX sessions_by_owner ON sessions (owner, (coalesce(created_at, modified_at)), key) WHERE owner IS NOT NULL;
CREATE INDEX sessions_by_former_id ON sessions (former_id) WHERE former_id IS NOT NULL;
CREATE INDEX sessions_by_base ON sessions (base_id) WHERE base_id IS NOT NULL;
CREATE INDEX sessions_by_successor ON sessions (successor) WHERE successor IS NOT NULL;
CREATE INDEX sessions_by_parent ON sessions (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX sessions_by_family ON sessions (family) WHERE family IS NOT NULL;

-- One version of one of a session's files. It only grows; a rewrite starts the next.
CREATE TABLE generations (
    key {KEY},
    session BIGINT NOT NULL,
    slot {BYTES} NOT NULL,          -- 'transcript', 'mirror', 'journal', 'original/…', 'side/…' or 'ancestor/…'
    number INTEGER NOT NULL,
    place {BYTES},                  -- its path within the agent's folder
    form TEXT NOT NULL,
    size BIGINT NOT NULL,
    modified_at BIGINT NOT NULL,
    sound INTEGER NOT NULL,         -- it has more records than bad lines
    cursor {BYTES} NOT NULL,        -- how far it has been parsed, and the parser's state there
    is_partial INTEGER NOT NULL,    -- its file holds erased lines, which are blank here
    UNIQUE (session, slot, number)
);

CREATE TABLE blocks (
    generation BIGINT NOT NULL,
    number INTEGER NOT NULL,
    checksum BIGINT NOT NULL,       -- XXH3 of the file's bytes
    blanked BIGINT,                 -- and of `data`, if erased lines are blank in that
    data {BYTES} NOT NULL,          -- zstd; empty once it is given up as lost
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
    fingerprint BIGINT,             -- a synced entry is a stretch of a generation
    generation BIGINT,
    start BIGINT,
    length BIGINT,
    run_start BIGINT,               -- every entry of the session from that seq to this one is its ancestor
    run_parent BIGINT,              -- the seq of the parent of the first of those, or 0
    covers BIGINT,                  -- a compaction stands for its ancestors up to that seq
    shares BIGINT,                  -- a fork's entry has no body, but the key of the entry that has
    call BIGINT,                    -- that the proxy saw it in
    blobs {BYTES},                  -- the hashes that `body` refers to
    body {BYTES},
    UNIQUE (session, seq)
);
CREATE UNIQUE INDEX entries_by_fingerprint ON entries (session, fingerprint) WHERE fingerprint IS NOT NULL;
CREATE INDEX prompts_by_fingerprint ON entries (fingerprint, session) WHERE role = 'user' AND fingerprint IS NOT NULL;
CREATE INDEX entries_by_call ON entries (session, call) WHERE call IS NOT NULL;
CREATE INDEX entries_by_shares ON entries (shares) WHERE shares IS NOT NULL;
-- Library entries by id. Ids that the store minted are added in batches, which spares each append a page.
CREATE TABLE entry_ids (
    session BIGINT NOT NULL, id TEXT NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (session, id)
) {CLUSTERED};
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
    stated_micros BIGINT NOT NULL,
    seq BIGINT,                     -- of the library's write
    entry BIGINT,                   -- or of the first synced or recorded entry that tells of it
    universal INTEGER NOT NULL,     -- the id is the provider's, so it means this reply in any session
    echo INTEGER NOT NULL,          -- a subagent's reply, mentioned in its parent
    compacts INTEGER NOT NULL,      -- it is the summary of a compaction
    copied INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (session, period, tariff, reply)
) {CLUSTERED};
CREATE UNIQUE INDEX ledger_by_reply ON ledger (reply, session);

-- A request that went through the proxy. Its body and its links are laid out by requests.py.
CREATE TABLE calls (
    key {LASTING_KEY},
    session BIGINT NOT NULL,        -- 0 until its launch has one
    launch BIGINT NOT NULL,
    at BIGINT NOT NULL,
    method TEXT NOT NULL,
    path TEXT NOT NULL,
    dialect TEXT,                   -- NULL if it only passed through
    model TEXT,
    status INTEGER,
    error TEXT,
    stop TEXT,
    first_byte_ms BIGINT,
    duration_ms BIGINT NOT NULL,
    input BIGINT,
    output BIGINT,
    cache_read BIGINT,
    cache_write BIGINT,
    is_aside INTEGER NOT NULL,      -- 1: no turn, such as one that makes a title; 2: nor is any in its session
    reply BIGINT,                   -- hashes by which later calls and transcripts are matched to it: of its reply's id,
    root BIGINT,                    -- of its first message,
    pair BIGINT,                    -- of its reply with the message before,
    tip BIGINT,                     -- and of its reply with all before
    link BIGINT,                    -- the last of its messages
    blobs {BYTES},
    body {BYTES}
);
CREATE INDEX calls_by_session ON calls (session);
CREATE INDEX calls_by_launch ON calls (launch, at);
CREATE INDEX calls_by_pair ON calls (pair) WHERE pair IS NOT NULL;
CREATE INDEX calls_by_root ON calls (root) WHERE root IS NOT NULL;
CREATE INDEX calls_by_reply ON calls (reply) WHERE reply IS NOT NULL;
CREATE TABLE links (
    session BIGINT NOT NULL,
    node BIGINT NOT NULL,
    parent BIGINT NOT NULL,
    trimmed {BYTES},
    blobs {BYTES} NOT NULL,
    body {BYTES} NOT NULL,
    PRIMARY KEY (session, node)
) {CLUSTERED};
-- Claude Code logs some replies by their request's id alone.
CREATE TABLE aliases (alias BIGINT NOT NULL PRIMARY KEY, reply BIGINT NOT NULL) {CLUSTERED};

-- Titles that an agent keeps apart from the session: by its id, or by the id of one of its entries.
CREATE TABLE session_titles (
    id TEXT NOT NULL, agent TEXT NOT NULL, title TEXT NOT NULL, PRIMARY KEY (id, agent)
) {CLUSTERED};
CREATE TABLE leaf_titles (id TEXT NOT NULL PRIMARY KEY, title TEXT NOT NULL) {CLUSTERED};

-- Large payloads and large strings within them, each kept once.
-- The count is apart because SQLite writes a whole row again when its size changes.
CREATE TABLE blobs (hash {BYTES} NOT NULL UNIQUE, data {BYTES} NOT NULL);
CREATE TABLE holders (hash {BYTES} NOT NULL PRIMARY KEY, number BIGINT NOT NULL) {CLUSTERED};

CREATE TABLE state (
    session BIGINT NOT NULL,
    space TEXT NOT NULL,            -- 'value', 'list', 'label' or 'branch'
    name {BYTES} NOT NULL,
    item BIGINT NOT NULL,           -- in a list, the seq; otherwise 0
    seq BIGINT NOT NULL,
    blobs {BYTES},
    body {BYTES} NOT NULL,
    UNIQUE (session, space, name, item)
);

-- An SDK's own names for its sessions and their entries; see tags.py.
CREATE TABLE tags (name TEXT NOT NULL, session BIGINT NOT NULL, body {BYTES}, PRIMARY KEY (name, session));
CREATE INDEX tags_by_session ON tags (session);

-- What a commit with a key reported, to say again if it is repeated.
CREATE TABLE receipts (
    lineage BIGINT NOT NULL,
    name {BYTES} NOT NULL,
    session BIGINT NOT NULL,
    seqs TEXT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (lineage, name)
) {CLUSTERED};

CREATE TABLE changes (
    key {KEY},
    position BIGINT,                -- on PostgreSQL, its place in the feed; see postgres/__init__.py
    kind TEXT NOT NULL,             -- 'commit', 'erasure' or 'retraction'
    session BIGINT NOT NULL,
    id TEXT,
    owner TEXT,
    first_seq BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    at BIGINT NOT NULL
);
{FEED}
CREATE TABLE indexed (position BIGINT NOT NULL);  -- the change up to which library entries are searchable
INSERT INTO indexed VALUES (0);

-- The version of the parsers that has read every session; a newer one, and the last session that it has read.
CREATE TABLE parsing (version INTEGER NOT NULL, target INTEGER NOT NULL, reached BIGINT NOT NULL);
INSERT INTO parsing VALUES (1, 1, 0);

-- The copies that have been made of this store, which an erasure does not reach.
CREATE TABLE backups (machine TEXT NOT NULL, path {BYTES} NOT NULL, PRIMARY KEY (machine, path));

CREATE TABLE problems (key {KEY}, path {BYTES} NOT NULL, line BIGINT, reason TEXT NOT NULL);

-- What is remembered of erased sessions, all of it hashes, so that seqs go on and no sync brings their lines back.
CREATE TABLE erased_sessions (name BIGINT NOT NULL PRIMARY KEY, last_seq BIGINT NOT NULL) {CLUSTERED};
CREATE TABLE marks (
    whose BIGINT NOT NULL,
    fingerprint BIGINT NOT NULL,    -- of a line, a side file's name or a title
    everywhere INTEGER NOT NULL,    -- no kept session has that line, so no copy of it may come in either
    PRIMARY KEY (fingerprint, whose)
) {CLUSTERED};

CREATE TABLE erasing (
    serial BIGINT NOT NULL,         -- counts erasures
    marked BIGINT NOT NULL,         -- and those of them that left marks
    owed INTEGER NOT NULL,          -- what is left to do before their bytes are in no file; see scrubbing.py
    at BIGINT NOT NULL,             -- of the last that left marks
    last_key BIGINT NOT NULL        -- the highest that an erased synced session had
);
INSERT INTO erasing VALUES (0, 0, 0, 0, 0);
CREATE TABLE unscrubbed (machine TEXT NOT NULL, folder {BYTES} NOT NULL, PRIMARY KEY (machine, folder));  -- of runs

-- On a team's store, where each copy came from. A row that outlives its session keeps that from being sent again.
CREATE TABLE pushed (
    session BIGINT NOT NULL PRIMARY KEY,
    source TEXT NOT NULL,
    origin BIGINT NOT NULL,
    name BIGINT NOT NULL,           -- a hash
    stamp BIGINT NOT NULL,
    reached {BYTES}                 -- see parcels.py
);
CREATE INDEX pushed_by_source ON pushed (source);
CREATE TABLE teams (url TEXT NOT NULL PRIMARY KEY, projects TEXT NOT NULL);  -- that this store has pushed to

-- The machines that are synced over ssh.
CREATE TABLE hosts (name TEXT NOT NULL PRIMARY KEY, reached_at BIGINT, failure TEXT);

CREATE TABLE identity (id TEXT NOT NULL);  -- drawn on first need; it marks what this store made on disk

CREATE TABLE runs (
    id TEXT NOT NULL PRIMARY KEY,
    num BIGINT NOT NULL UNIQUE,
    name TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    machine TEXT NOT NULL,
    agent TEXT NOT NULL,
    session_id TEXT,
    task TEXT,
    created_at BIGINT NOT NULL,
    active_at BIGINT,
    stopped_at BIGINT,
    terminal_at BIGINT,
    version BIGINT NOT NULL,        -- rises with each change
    details TEXT NOT NULL           -- JSON: its command, folders, pane and workspace
);

-- What a machine's last sweep would have removed, and since when each sweep has agreed.
CREATE TABLE suspects (
    machine TEXT NOT NULL, subject TEXT NOT NULL, since BIGINT NOT NULL, PRIMARY KEY (machine, subject)
);
"""
