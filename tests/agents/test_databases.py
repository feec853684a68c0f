"""OpenCode and Hermes, whose sessions are rows."""

import json

import pytest

from tests.support.api import serving
from tests.support.home import DATA, tree, wait_until, write

EXPORTS = DATA / "agents/opencode/export"
FIRST = "ses_d53ce5fccffe1QI5NyuNpgQ22o"


def as_tree(home, export):
    """Write a session as the tree of files that OpenCode used before it had a database."""

    def put(kind, owner, record):
        write(home.opencode / f"storage/{kind}/{owner}/{record['id']}.json", json.dumps(record, indent=2).encode())

    for message in export["messages"]:
        put("message", export["info"]["id"], message["info"])
        for part in message["parts"]:
            put("part", message["info"]["id"], part)
    put("session", export["info"]["projectID"], export["info"])


def add_message(opencode, name, text, *, finished=True):
    timing = {"created": 1_800_000_000_000 + ord(name[-1]), **({"completed": 1_800_000_001_000} if finished else {})}
    message = {"role": "assistant", "time": timing, "modelID": "gpt-5.5", "tokens": {"output": 7 * finished}}
    part = {"type": "text", "text": text, "time": {"start": 1, **({"end": 2} if finished else {})}}
    at = timing.get("completed", timing["created"])
    opencode.execute("REPLACE INTO message VALUES (?, ?, ?, ?, ?)", (name, FIRST, at, at, json.dumps(message)))
    opencode.execute("REPLACE INTO part VALUES (?, ?, ?, ?, ?, ?)", (f"p{name}", name, FIRST, at, at, json.dumps(part)))


def test_a_session_in_the_database_the_tree_and_an_export_counts_once(home, opencode):
    before = {session: home.said(session) for session in home.sessions()}, home.total()
    assert len(before[0]) == 4
    for path in EXPORTS.iterdir():
        as_tree(home, json.loads(path.read_bytes()))
    assert home.sync()["problems"] == home.sync(EXPORTS)["problems"] == []
    assert ({session: home.said(session) for session in home.sessions()}, home.total()) == before
    home.start_afresh()
    home.sync(home.opencode / "storage/session")
    assert home.total("--no-sync") == before[1]


def test_what_is_restored_is_what_opencode_exports(home, opencode):
    for session in home.sessions():
        home.run("restore", session, "--to", home.path / "back")
    restored = {name: json.loads(data) for name, data in tree(home.path / "back/export").items()}
    assert restored == {name: json.loads(data) for name, data in tree(EXPORTS).items()}


def test_rows_in_the_log_are_followed_and_a_reply_waits_until_it_is_whole(home, opencode):
    with serving(home):
        wait_until(lambda: len(home.sessions("--no-sync")) == 4)
        output = home.total("--no-sync")["output"]
        add_message(opencode, "msg_z", "The med", finished=False)
        home.sync()
        add_message(opencode, "msg_z", "The medlar is ripe")
        wait_until(lambda: home.hits("medlar", "--no-sync"))
    assert [text for text in home.said(FIRST) if text.startswith("The med")] == ["The medlar is ripe"]
    assert home.total()["output"] == output + 7
    assert (home.opencode / "opencode.db").stat().st_size <= 4096  # all of it was in the log


def test_a_database_at_rest_is_read_without_a_trace(home, opencode):
    opencode.close()
    before = tree(home.opencode)
    assert len(home.sessions()) == 4
    assert tree(home.opencode) == before
    assert home.sync() == {"files": 0, "sessions": 0, "entries": 0, "problems": []}


def test_what_the_agent_deletes_stays_and_what_is_erased_does_not_come_back(home, opencode):
    add_message(opencode, "msg_z", "The medlar is ripe")
    home.sync()
    opencode.execute("DELETE FROM message WHERE id = 'msg_z'")
    assert len(home.hits("medlar")) == 1
    assert "medlar" not in home.run("export", FIRST, "--format", "raw").out
    total = home.total()
    home.run("erase", "--all", "--yes")
    add_message(opencode, "msg_y", "The sloe is sour")
    assert home.said(FIRST) == ["The sloe is sour"]
    assert list(home.sessions()) == [FIRST]
    assert home.total()["output"] == total["output"] + 7


@pytest.mark.parametrize("place", [".local/share/opencode/opencode.db", ".hermes/state.db"])
def test_a_damaged_database_is_reported_once(home, place):
    write(home.path / place, b"SQLite format 3\0" + b"\xff" * 5000)
    assert "cannot be read" in home.sync()["problems"][0]["reason"]
    assert home.sync()["problems"] == []


def test_a_session_is_not_imported_over_the_agents_own_or_when_that_cannot_be_told(home, opencode, monkeypatch):
    home.sync()
    write(home.path / "bin/opencode", b"#!/bin/sh\n: >~/imported").chmod(0o755)
    monkeypatch.setenv("PATH", str(home.path / "bin"))
    assert home.json("restore", FIRST)["written"] == []
    opencode.close()
    (home.opencode / "opencode.db").write_bytes(b"not a database" * 500)
    assert "cannot tell" in home.run("restore", FIRST, status=4).err
    assert not (home.path / "imported").exists()
    (home.opencode / "opencode.db").unlink()
    assert "did not import" in home.run("restore", FIRST, status=1).err


def test_hermes_has_its_chain_its_subagent_and_its_branch(home, hermes):
    assert home.sync()["problems"] == []
    sessions = home.sessions()
    assert {name: (row["parentId"], row["parentKind"], row["totalTokens"]) for name, row in sessions.items()} == {
        "first": (None, None, 6300),
        "helper": ("first", "subagent", 6200),
        "second": ("first", "continuation", 12400),
        "branch": ("second", "fork", 6200),
    }
    assert sessions["first"]["title"] == "Stock"
    assert sessions["first"]["project"] == "/tmp/demo/shop"
    assert [len(home.hits(word)) for word in ("quince", "medlar", "sloe")] == [1, 1, 1]
    total = home.json("stats")["total"]
    assert total["toolCalls"] == 1
    assert total["failedCalls"] == 1
    assert total["compactions"] == 2
    assert total["compactionUsage"]["totalTokens"] == 100
    new = home.json("handoff", "second", "--to", "pi", "--in", home.path)["sessionId"]
    assert [text.split("] ")[-1] for text in home.said(new)] == [
        "And the medlar?",
        "More fruit.",
        "And the sloe?",
        "Sour.",
    ]


def test_hermes_is_billed_what_its_totals_have_grown_by(home, hermes):
    before = home.total()["output"]
    for table, id_column in (("sessions", "id"), ("session_model_usage", "session_id")):
        grown = "output_tokens = output_tokens + 50, api_call_count = api_call_count + 1"
        hermes.execute(f"UPDATE {table} SET {grown} WHERE {id_column} = 'branch'")
    assert home.total()["output"] == before + 50
    home.sync("--reimport")
    assert home.total()["output"] == before + 50


def test_a_hermes_session_that_is_synced_late_is_billed_on_the_days_of_its_replies(home, hermes):
    earlier = "- 3 * 86400"
    hermes.execute(f"UPDATE messages SET timestamp = timestamp {earlier} WHERE id IN (7, 8, 9)")
    hermes.execute(f"UPDATE session_model_usage SET first_seen = first_seen {earlier} WHERE session_id = 'second'")
    hermes.execute(f"UPDATE sessions SET started_at = started_at {earlier} WHERE id = 'second'")
    days = home.costs("day")
    assert days[min(days)]["output"] == 200
    assert len(days) == 2


def test_a_row_that_changes_back_is_restored_as_it_is_now(home, hermes):
    for active in (1, 0, 1):
        hermes.execute("UPDATE messages SET active = ? WHERE content = 'Tried.'", (active,))
        assert ("Tried." in home.run("export", "branch", "--format", "raw").out) == bool(active)


@pytest.mark.parametrize(("counts", "output"), [({"total": 60}, 50), ({"total": 80}, 70), ({}, 50)])
def test_opencodes_reasoning_is_billed_once_in_every_version(home, counts, output):
    message = {"id": "m", "role": "assistant", "tokens": {"input": 10, "output": 50, "reasoning": 20, **counts}}
    export = {"info": {"id": "ses_1"}, "messages": [{"info": message, "parts": []}]}
    home.sync(write(home.path / "ses_1.json", json.dumps(export).encode()))
    assert home.total()["output"] == output
