CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session_id TEXT NOT NULL REFERENCES sessions(id),
    role TEXT NOT NULL,
    content TEXT,
    tool_call_id TEXT,
    tool_calls TEXT,
    tool_name TEXT,
    effect_disposition TEXT,
    timestamp REAL NOT NULL,
    token_count INTEGER,
    finish_reason TEXT,
    reasoning TEXT,
    reasoning_content TEXT,
    reasoning_details TEXT,
    codex_reasoning_items TEXT,
    codex_message_items TEXT,
    platform_message_id TEXT,
    observed INTEGER DEFAULT 0,
    active INTEGER NOT NULL DEFAULT 1,
    compacted INTEGER NOT NULL DEFAULT 0,
    api_content TEXT
);
INSERT INTO "messages" VALUES(1,'first','user','Remember the quince',NULL,NULL,NULL,NULL,1.79823356912377071382e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
INSERT INTO "messages" VALUES(2,'first','assistant','Noted.',NULL,NULL,NULL,NULL,1.79823356912471151347e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
INSERT INTO "messages" VALUES(3,'first','assistant','',NULL,'[{"id": "call_1", "type": "function", "function": {"name": "read_file", "arguments": "{\"path\": \"stock.txt\"}"}}]',NULL,NULL,1.79823356912672543527e+09,NULL,NULL,'Look it up.',NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
INSERT INTO "messages" VALUES(4,'first','tool','{"error": "no such file"}','call_1',NULL,'read_file',NULL,1.79823356912750148776e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
INSERT INTO "messages" VALUES(5,'helper','user','Count the crates',NULL,NULL,NULL,NULL,1.79823356912997555732e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
INSERT INTO "messages" VALUES(6,'helper','assistant','Seven.',NULL,NULL,NULL,NULL,1.79823356913065123558e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
INSERT INTO "messages" VALUES(7,'second','user','[CONTEXT COMPACTION] They spoke of fruit.',NULL,NULL,NULL,NULL,1.79823356913394260406e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,1,NULL);
INSERT INTO "messages" VALUES(8,'second','user','And the medlar?',NULL,NULL,NULL,NULL,1.79823356913461136815e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,1,NULL);
INSERT INTO "messages" VALUES(9,'second','assistant','Ripe.',NULL,NULL,NULL,NULL,1.79823356913523817058e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,1,NULL);
INSERT INTO "messages" VALUES(10,'second','user','And the sloe?',NULL,NULL,NULL,NULL,1.7982335691368403434e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,1,NULL);
INSERT INTO "messages" VALUES(11,'second','assistant','Sour.',NULL,NULL,NULL,NULL,1798233569.13748,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,1,NULL);
INSERT INTO "messages" VALUES(12,'second','user','[CONTEXT COMPACTION] More fruit.',NULL,NULL,NULL,NULL,1.79823356913981270786e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
INSERT INTO "messages" VALUES(13,'second','user','And the sloe?',NULL,NULL,NULL,NULL,1.7982335691368403434e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
INSERT INTO "messages" VALUES(14,'second','assistant','Sour.',NULL,NULL,NULL,NULL,1798233569.13748,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
INSERT INTO "messages" VALUES(15,'branch','user','Try damsons',NULL,NULL,NULL,NULL,1.79823356914131164555e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
INSERT INTO "messages" VALUES(16,'branch','assistant','Tried.',NULL,NULL,NULL,NULL,1.79823356914233589169e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL);
CREATE TABLE schema_version (
    version INTEGER NOT NULL
);
INSERT INTO "schema_version" VALUES(22);
CREATE TABLE session_model_usage (
    session_id TEXT NOT NULL REFERENCES sessions(id) ON DELETE CASCADE,
    model TEXT NOT NULL,
    billing_provider TEXT NOT NULL DEFAULT '',
    billing_base_url TEXT NOT NULL DEFAULT '',
    billing_mode TEXT NOT NULL DEFAULT '',
    task TEXT NOT NULL DEFAULT '',
    api_call_count INTEGER NOT NULL DEFAULT 0,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    cache_read_tokens INTEGER NOT NULL DEFAULT 0,
    cache_write_tokens INTEGER NOT NULL DEFAULT 0,
    reasoning_tokens INTEGER NOT NULL DEFAULT 0,
    estimated_cost_usd REAL NOT NULL DEFAULT 0,
    actual_cost_usd REAL NOT NULL DEFAULT 0,
    cost_status TEXT,
    cost_source TEXT,
    first_seen REAL,
    last_seen REAL,
    PRIMARY KEY (session_id, model, billing_provider, billing_base_url, billing_mode, task)
);
INSERT INTO "session_model_usage" VALUES('first','claude-sonnet-4-5','','','','',1,1000,200,5000,0,0,0.0,0.0,NULL,NULL,1.79823356912612104417e+09,1.79823356912612104417e+09);
INSERT INTO "session_model_usage" VALUES('helper','claude-sonnet-4-5','','','','',1,1000,200,5000,0,0,0.0,0.0,NULL,NULL,1.79823356913182711598e+09,1.79823356913182711598e+09);
INSERT INTO "session_model_usage" VALUES('first','claude-sonnet-4-5','','','','compression',1,70,30,0,0,0,0.0,0.0,NULL,NULL,1.79823356913274621962e+09,1.79823356913274621962e+09);
INSERT INTO "session_model_usage" VALUES('second','claude-sonnet-4-5','','','','',2,2000,400,10000,0,0,0.0,0.0,NULL,NULL,1.7982335691364629269e+09,1.79823356913871169092e+09);
INSERT INTO "session_model_usage" VALUES('branch','claude-sonnet-4-5','','','','',1,1000,200,5000,0,0,0.0,0.0,NULL,NULL,1.79823356914366841311e+09,1.79823356914366841311e+09);
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    user_id TEXT,
    session_key TEXT,
    chat_id TEXT,
    chat_type TEXT,
    thread_id TEXT,
    display_name TEXT,
    origin_json TEXT,
    expiry_finalized INTEGER DEFAULT 0,
    model TEXT,
    model_config TEXT,
    system_prompt TEXT,
    parent_session_id TEXT,
    started_at REAL NOT NULL,
    ended_at REAL,
    end_reason TEXT,
    message_count INTEGER DEFAULT 0,
    tool_call_count INTEGER DEFAULT 0,
    input_tokens INTEGER DEFAULT 0,
    output_tokens INTEGER DEFAULT 0,
    cache_read_tokens INTEGER DEFAULT 0,
    cache_write_tokens INTEGER DEFAULT 0,
    reasoning_tokens INTEGER DEFAULT 0,
    cwd TEXT,
    git_branch TEXT,
    git_repo_root TEXT,
    billing_provider TEXT,
    billing_base_url TEXT,
    billing_mode TEXT,
    estimated_cost_usd REAL,
    actual_cost_usd REAL,
    cost_status TEXT,
    cost_source TEXT,
    pricing_version TEXT,
    title TEXT,
    api_call_count INTEGER DEFAULT 0,
    handoff_state TEXT,
    handoff_platform TEXT,
    handoff_error TEXT,
    compression_failure_cooldown_until REAL,
    compression_failure_error TEXT,
    compression_fallback_streak INTEGER NOT NULL DEFAULT 0,
    profile_name TEXT,
    rewind_count INTEGER NOT NULL DEFAULT 0,
    archived INTEGER NOT NULL DEFAULT 0,
    FOREIGN KEY (parent_session_id) REFERENCES sessions(id)
);
INSERT INTO "sessions" VALUES('first','cli',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,'claude-sonnet-4-5',NULL,'[placeholder]',NULL,1.798233569123085022e+09,1.79823356913312125209e+09,'compression',4,1,1000,200,5000,0,0,'/tmp/demo/shop',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL,NULL,NULL,'Stock',1,NULL,NULL,NULL,NULL,NULL,0,NULL,0,0);
INSERT INTO "sessions" VALUES('helper','cli',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,'claude-sonnet-4-5','{"_delegate_from": "first"}','[placeholder]','first',1.79823356912950539591e+09,NULL,NULL,2,0,1000,200,5000,0,0,'/tmp/demo/shop',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,0,NULL,0,0);
INSERT INTO "sessions" VALUES('second','cli',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,'claude-sonnet-4-5',NULL,'[placeholder]','first',1.79823356913347339632e+09,NULL,NULL,3,0,2000,400,10000,0,0,'/tmp/demo/shop',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL,NULL,NULL,NULL,2,NULL,NULL,NULL,NULL,NULL,0,NULL,0,0);
INSERT INTO "sessions" VALUES('branch','cli',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,'claude-sonnet-4-5','{"_branched_from": "second"}','[placeholder]','second',1.79823356914073896411e+09,NULL,NULL,2,0,1000,200,5000,0,0,'/tmp/demo/shop',NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,0,NULL,0,0);
