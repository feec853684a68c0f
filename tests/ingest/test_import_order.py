"""A large sync stores the newest sessions first, and a search still takes them for the newest."""

import os
import random
from pathlib import Path

import apsw
import pytest

from moorage.ingest import import_order
from moorage.store import sync_commits
from tests.support.agent_samples import WITH_SAMPLES, install_samples
from tests.support.home import write
from tests.support.transcripts import claude, claude_lines, prompt, turns, uuid

# The files' names are in another order than their times.
OLDEST_FIRST = [5, 2, 7, 1, 8, 3, 6, 4]


@pytest.fixture
def committed(home, monkeypatch):
    """Writes a history that takes several stages, and collects the ids of the sessions in each commit."""
    monkeypatch.setattr(import_order, "_FIRST_STAGE_BYTES", 1)
    monkeypatch.setattr(import_order, "_GROWTH", 100)
    for age, number in enumerate(OLDEST_FIRST):
        os.utime(claude(home.claude, number, turns(number * 100, 2)), (1e9 + age, 1e9 + age))
    commits, commit = [], sync_commits.write

    def noting(transaction, batch):
        commits.append([chunk.session.id for chunk in batch.chunks])
        return commit(transaction, batch)

    monkeypatch.setattr(sync_commits, "write", noting)
    return commits


def ids_by_key(home):
    connection = apsw.Connection(str(home.store))
    sql = "SELECT s.id FROM entries e JOIN sessions s ON s.key = e.session GROUP BY s.id ORDER BY max(e.key)"
    ids = connection.execute(sql).get
    connection.close()
    return ids


def test_the_newest_session_is_committed_first_and_has_the_highest_keys(home, committed):
    assert home.sync()["entries"] == 32
    assert committed[:2] == [[uuid(4)], [uuid(6)]]
    assert ids_by_key(home) == [uuid(number) for number in OLDEST_FIRST]


def test_a_stage_that_runs_out_of_keys_loses_nothing(home, committed, monkeypatch):
    monkeypatch.setattr(import_order, "_BYTES_PER_KEY", 2_500)
    assert home.sync()["entries"] == 32
    assert ids_by_key(home) != [uuid(number) for number in OLDEST_FIRST]
    home.run("doctor")


@pytest.mark.parametrize("seed", range(2))
def test_the_order_changes_no_session_and_no_seq(home, monkeypatch, seed):
    for name in WITH_SAMPLES:
        install_samples(name)
    write(home.claude / f"projects/-other/{uuid(1)}.jsonl", claude_lines(1, [prompt(1, "first", cwd="/other")]))
    claude(home.claude, 1, [prompt(2, "second")])
    chance = random.Random(seed)
    for path in sorted(filter(Path.is_file, home.path.rglob("*"))):
        os.utime(path, (1.7e9, 1.7e9 + chance.randrange(10**6)))

    def stored():
        home.start_afresh()
        listed = home.json("sessions", "--all")["sessions"]
        connection = apsw.Connection(str(home.store))
        sql = "SELECT s.agent, s.id, s.scope, e.seq, e.fingerprint FROM entries e JOIN sessions s ON s.key = e.session"
        entries = sorted(connection.execute(sql))
        connection.close()
        return listed, entries

    in_order_of_name = stored()
    monkeypatch.setattr(import_order, "_FIRST_STAGE_BYTES", 1)
    assert stored() == in_order_of_name
