import sqlite3
from contextlib import closing

import pytest

from tests.support.home import DATA

# The agents' own indexes on their messages, which the dumps leave out.
INDEXES = {
    "opencode.sql": """
        CREATE INDEX message_session_time_created_id_idx ON message (session_id, time_created, id);
        CREATE INDEX part_message_id_id_idx ON part (message_id, id);
        CREATE INDEX part_session_idx ON part (session_id);
    """,
    "state.sql": """
        CREATE INDEX idx_messages_session ON messages (session_id, timestamp);
        CREATE INDEX idx_messages_session_active ON messages (session_id, active, timestamp);
    """,
}


def database(path, dump):
    """Open a database as its agent would, so that what is written stays in the write-ahead log."""
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0;" + dump.read_text("utf-8"))
    connection.executescript(INDEXES[dump.name])
    return closing(connection)


@pytest.fixture
def opencode(home):
    with database(home.opencode / "opencode.db", DATA / "agents/opencode/opencode.sql") as connection:
        yield connection


@pytest.fixture
def hermes(home):
    with database(home.hermes / "state.db", DATA / "agents/hermes/state.sql") as connection:
        yield connection
