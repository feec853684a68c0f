"""Syncing another home folder, such as the one on the other side of WSL."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.api import serving
from tests.support.home import DATA, append, wait_until, write
from tests.support.transcripts import claude, claude_lines, prompt, turns, uuid


@pytest.fixture
def other(home):
    (home.path / "other/AppData").mkdir(parents=True)
    return home.path / "other"


def test_only_that_homes_agents_are_synced(home, other):
    claude(other / ".claude", 1, turns(1, 1))
    claude(home.claude, 2, turns(10, 1))
    assert home.sync("--home", other)["sessions"] == 1
    assert list(home.sessions("--no-sync")) == [uuid(1)]
    assert home.sync("--home", other)["files"] == 0


def test_a_missing_home_is_an_error_if_named_and_a_warning_if_configured(home):
    assert "no folder" in home.run("sync", "--home", home.path / "gone", status=1).err
    home.configure(f"[sync]\nhomes = ['{home.path / 'gone'}']\n")
    assert "may be out of date" in home.run("sync").err


def test_the_server_syncs_the_configured_homes(home, other):
    home.configure(f"[sync]\nhomes = ['{other}']\nevery = '1s'\n")
    claude(other / ".claude", 1, turns(1, 1))
    with serving(home) as server:
        wait_until(lambda: uuid(1) in server.listed("archived=true"))


def test_an_erasure_takes_the_lines_that_the_other_home_has_gained(home, other):
    path = claude(other / ".claude", 1, turns(1, 1))
    home.sync("--home", other)
    append(path, claude_lines(1, [prompt(5, "unsynced quince")]))
    home.run("erase", uuid(1), "--yes")
    home.sync("--home", other)
    assert home.hits("quince") == []


def test_a_database_in_use_across_wsl_is_read_from_a_copy(home, other, monkeypatch):
    folder = other / "AppData/Local/hermes"
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / "state.db", isolation_level=None)) as agent:
        agent.execute("PRAGMA journal_mode = WAL")
        agent.executescript((DATA / "agents/hermes/state.sql").read_text(encoding="utf-8"))
        opened, connect = [], sqlite3.connect
        monkeypatch.setattr("moorage.platform.paths.is_across_wsl", lambda path: True)
        monkeypatch.setattr(sqlite3, "connect", lambda name, **more: opened.append(name) or connect(name, **more))
        assert home.sync("--home", other)["problems"] == []
    assert [name for name in opened if "state.db" in name] == []
    assert home.sessions("--no-sync")
    assert list(home.data.glob(".moorage-*")) == []


def test_an_erasure_takes_a_subagent_that_a_configured_home_has_gained(home, other):
    home.configure(f"[sync]\nhomes = ['{other}']\n")
    path = claude(other / ".claude", 1, turns(1, 1))
    home.sync()
    write(path.with_name("agent-a1.jsonl"), claude_lines(1, [prompt(5, "quince", isSidechain=True, agentId="a1")]))
    assert home.json("erase", uuid(1), "--yes")["sessions"] == 2
