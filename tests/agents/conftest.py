import sqlite3
from contextlib import closing

import pytest

from tests.support.home import DATA


def database(path, dump):
    """Open a database as its agent would, so that what is written stays in the write-ahead log."""
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0;" + dump.read_text("utf-8"))
    return closing(connection)


@pytest.fixture
def opencode(home):
    with database(home.opencode / "opencode.db", DATA / "agents/opencode/opencode.sql") as connection:
        yield connection


@pytest.fixture
def hermes(home):
    with database(home.hermes / "state.db", DATA / "agents/hermes/state.sql") as connection:
        yield connection
