"""The step from format 1 to format 2."""

_MOVED_COLUMNS = (
    *("machine", "cwd", "project", "user_title", "title", "title_rank", "title_at", "summary", "summary_seq", "prompt"),
    *("family", "is_prefix", "origin", "origin_kind", "base_id", "base_bytes"),
    *("writer", "writer_until", "writer_fence", "compactor", "compactor_until", "compactor_fence"),
)


SCRIPT = """
ALTER TABLE entries ADD COLUMN quotes BIGINT;   -- the fingerprint of the earlier entry whose line holds its text
ALTER TABLE entries ADD COLUMN echoes BIGINT;   -- the `echo_key` of the subagent whose line it repeats
CREATE INDEX entries_by_echo ON entries (echoes) WHERE echoes IS NOT NULL AND role IS NOT NULL;
CREATE INDEX copies ON entries (key) WHERE copied = 1;

-- The comments on `Reply` in model.py say what these hold.
ALTER TABLE ledger ADD COLUMN likely_output BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN is_final INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN uncounted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN unnamed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN gist BIGINT;
ALTER TABLE ledger ADD COLUMN echoes BIGINT;
CREATE INDEX ledger_by_echo ON ledger (echoes) WHERE echoes IS NOT NULL;
CREATE INDEX compaction_replies ON ledger (session, period, tariff) WHERE compacts = 1;
UPDATE ledger SET unnamed = 1 WHERE seq IS NOT NULL;
UPDATE ledger SET is_final = 1 WHERE reply IN (SELECT reply FROM calls);

ALTER TABLE calls ADD COLUMN billed_as BIGINT;  -- the key of its reply in the ledger
ALTER TABLE calls ADD COLUMN is_matched INTEGER NOT NULL DEFAULT 0;  -- that row is a transcript's or the library's
ALTER TABLE calls ADD COLUMN gist BIGINT;       -- a hash of its reply's text
UPDATE calls SET billed_as = coalesce(reply, (
    SELECT min(l.reply) FROM ledger l WHERE l.session = calls.session AND l.at = calls.at AND l.output = calls.output
));
CREATE INDEX calls_by_bill ON calls (billed_as) WHERE billed_as IS NOT NULL;
CREATE INDEX calls_by_time ON calls (at);

-- Where a session ran. `project` is the same for all checkouts of one repository; see indexes/projects.py.
CREATE TABLE session_places (
    session BIGINT NOT NULL PRIMARY KEY,
    machine TEXT,
    cwd TEXT,
    project TEXT,
    checkout TEXT,
    remote TEXT,                    -- '' for a repository without one, and NULL if it is not known
    likely_remote TEXT,
    branches TEXT,                  -- see git_branches.py
    pull_requests TEXT              -- the addresses of those that the agent links, one on each line
) {CLUSTERED};
INSERT INTO session_places (session, machine, cwd, project, checkout)
SELECT key, machine, cwd, project, project FROM sessions
WHERE machine IS NOT NULL OR cwd IS NOT NULL OR project IS NOT NULL;
CREATE INDEX places_by_checkout ON session_places (checkout, remote, likely_remote, machine, project);
CREATE INDEX places_by_project ON session_places (project) WHERE project IS NOT NULL;

-- What a session can be called. The first that it has of `user_title`, `title`, `summary` and `prompt` is shown.
CREATE TABLE titles (
    session BIGINT NOT NULL PRIMARY KEY,
    user_title TEXT,
    title TEXT,
    title_rank INTEGER NOT NULL DEFAULT 0,
    title_at BIGINT NOT NULL DEFAULT 0,  -- when the file that it came from was modified
    summary TEXT,
    summary_seq BIGINT,
    prompt TEXT
) {CLUSTERED};
INSERT INTO titles SELECT key, user_title, title, title_rank, title_at, summary, summary_seq, prompt FROM sessions;

-- What a session has in common with others; see copies.py.
CREATE TABLE session_sharing (
    session BIGINT NOT NULL PRIMARY KEY,
    family BIGINT,                  -- the same for sessions that share records or replies
    is_prefix INTEGER NOT NULL DEFAULT 0,
    origin BIGINT,                  -- the session that its copied records came from
    origin_kind TEXT,
    base_id TEXT,                   -- the file that its own file continues, and how much of that it needs
    base_bytes BIGINT,
    echo_key BIGINT                 -- of a subagent: the key by which its parent's records refer to it
) {CLUSTERED};
INSERT INTO session_sharing (session, family, is_prefix, origin, origin_kind, base_id, base_bytes)
SELECT key, family, is_prefix, origin, origin_kind, base_id, base_bytes FROM sessions;
CREATE INDEX sharing_by_family ON session_sharing (family) WHERE family IS NOT NULL;
CREATE INDEX sharing_by_base ON session_sharing (base_id) WHERE base_id IS NOT NULL;
CREATE INDEX sharing_by_echo_key ON session_sharing (echo_key) WHERE echo_key IS NOT NULL;

-- A row stays when its lease is released, so that the next fencing number is higher.
CREATE TABLE leases (
    session BIGINT NOT NULL,
    role TEXT NOT NULL,             -- 'writer' or 'compactor'
    owner TEXT,
    expires_at BIGINT NOT NULL,
    fence BIGINT NOT NULL,
    PRIMARY KEY (session, role)
) {CLUSTERED};
INSERT INTO leases SELECT key, 'writer', writer, writer_until, writer_fence FROM sessions WHERE writer_fence > 0;
INSERT INTO leases SELECT key, 'compactor', compactor, compactor_until, compactor_fence FROM sessions
WHERE compactor_fence > 0;
-- This spares most commits a look at `leases`.
ALTER TABLE sessions ADD COLUMN has_writer INTEGER NOT NULL DEFAULT 0;
UPDATE sessions SET has_writer = 1 WHERE writer IS NOT NULL;

ALTER TABLE sessions ADD COLUMN ended_at BIGINT;  -- NULL too if it ended in format 1, which kept no such time
ALTER TABLE sessions ADD COLUMN is_prompts_only INTEGER NOT NULL DEFAULT 0;  -- see prompt_sessions.py

DROP INDEX sessions_by_base;
DROP INDEX sessions_by_family;
{MOVED_COLUMNS}
ALTER TABLE sessions RENAME COLUMN line TO lock_token;
ALTER TABLE sessions RENAME COLUMN line_holder TO lock_holder;
ALTER TABLE sessions RENAME COLUMN line_until TO lock_until;
{LISTING}
CREATE INDEX sessions_by_lineage ON sessions (lineage) WHERE lineage IS NOT NULL;

ALTER TABLE sources ADD COLUMN fault TEXT;      -- why the file could not be kept when it was last read
-- In a file that the erasure did not read to its end, the lines up to this time count as erased too.
ALTER TABLE erased_sessions ADD COLUMN erased_at BIGINT;

-- Format 1 did not zero what it deleted, so the first erasure after it has to rewrite the file.
ALTER TABLE erasing ADD COLUMN has_old_pages INTEGER NOT NULL DEFAULT 1;
-- On SQLite, the erased words that have yet to be cut out of the search index, and the sessions that tombstones there
-- hide words of. Session 0 stands for anything that was erased. See sqlite/index_purge.py.
CREATE TABLE search_checksums (id {KEY}, checksum INTEGER NOT NULL);  -- of the words that each row was indexed with
CREATE TABLE search_purges (id {KEY}, words {BYTES} NOT NULL);
CREATE TABLE search_leftovers (session {KEY});

-- The feed keeps its newest `most_changes`. It has none up to the cursor `pruned_to`, except erasures that a team's
-- store may have yet to hear of.
ALTER TABLE indexed ADD COLUMN pruned_to BIGINT NOT NULL DEFAULT 0;
ALTER TABLE indexed ADD COLUMN most_changes BIGINT NOT NULL DEFAULT 100000;
-- What still matters of a session's pruned changes.
CREATE TABLE pruned_changes (
    session BIGINT NOT NULL PRIMARY KEY,
    first_unindexed BIGINT,         -- the seqs that have yet to be indexed, if any
    last_unindexed BIGINT,
    has_retraction INTEGER NOT NULL DEFAULT 0
) {CLUSTERED};
CREATE INDEX unindexed_changes ON pruned_changes (session) WHERE first_unindexed IS NOT NULL;

DROP TABLE parsing;
-- For each agent: the parser version that has read all its sessions; a newer one; and the last session it has read.
CREATE TABLE parser_versions (
    agent TEXT NOT NULL PRIMARY KEY, version INTEGER NOT NULL, target INTEGER NOT NULL, reached BIGINT NOT NULL
);

-- Each host name that a machine has had, and the one name by which the other tables know that machine.
CREATE TABLE machines (host_name TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (id, host_name));

-- Search by meaning is on if this has a row. The comments on `ModelRow` in vectors.py say what the columns hold.
CREATE TABLE embedding_model (
    name TEXT NOT NULL, checksum TEXT NOT NULL, floor BIGINT NOT NULL, floor_vectors BIGINT NOT NULL,
    baseline {BYTES}, revision BIGINT NOT NULL DEFAULT 0
);
-- On PostgreSQL, turning the search on changes the type of `vector` to pgvector's.
-- `role` and `at` repeat the entry's, because looking up each vector's entry would double a search's time.
CREATE TABLE vectors (entry {KEY}, session BIGINT NOT NULL, role TEXT NOT NULL, at BIGINT, vector {BYTES} NOT NULL);
CREATE INDEX vectors_by_session ON vectors (session);
-- The seq up to which a session's entries have their vectors.
CREATE TABLE embedded (session BIGINT NOT NULL PRIMARY KEY, seq BIGINT NOT NULL) {CLUSTERED};

-- The index of tool calls. The comments in formats/tool_facts.py say what the columns hold.
CREATE TABLE tool_calls (
    session BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    position INTEGER NOT NULL,
    entry BIGINT NOT NULL,
    at BIGINT,
    id BIGINT NOT NULL,
    tool TEXT NOT NULL,
    effects INTEGER NOT NULL,
    result_seq BIGINT,              -- this and the rest are NULL until the call has a result
    outcome TEXT,
    size BIGINT,
    printed TEXT,
    PRIMARY KEY (session, seq, position)
) {CLUSTERED};
CREATE INDEX calls_by_tool ON tool_calls (session, tool, outcome, entry);  -- `stats` counts from this, with no sorting
CREATE INDEX git_calls ON tool_calls (session, seq, position, effects) WHERE effects > 1;
-- Each file that a call read, and each edit that it made.
CREATE TABLE file_calls (
    session BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    position INTEGER NOT NULL,
    number INTEGER NOT NULL,        -- among the call's files and edits
    name BIGINT NOT NULL,           -- a hash of the last part of the path
    access TEXT NOT NULL,
    path TEXT NOT NULL,
    lines {BYTES} NOT NULL,
    removed {BYTES} NOT NULL,
    PRIMARY KEY (session, seq, position, number)
) {CLUSTERED};
CREATE INDEX file_calls_by_name ON file_calls (name);
CREATE INDEX compactions ON entries (session, seq) WHERE kind = 'compaction';

-- The turns that are under way or waiting. Of those with one name, the one with the lowest key goes first.
CREATE TABLE turns (
    key {LASTING_KEY},
    name TEXT NOT NULL,             -- a hash of the SDK's name for the session
    owner TEXT,
    session BIGINT,                 -- NULL until the turn has started and its session exists
    expires_at BIGINT NOT NULL,
    is_doubted INTEGER NOT NULL DEFAULT 0  -- it has expired once, and is in its last second
);
CREATE INDEX turns_by_name ON turns (name, key);
""".replace("{MOVED_COLUMNS}", "\n".join(f"ALTER TABLE sessions DROP COLUMN {name};" for name in _MOVED_COLUMNS))
