import json
import sqlite3
from contextlib import closing

import pytest

from moorage.agents import AGENTS
from tests.support import agent_checks as checks
from tests.support.agent_samples import install_samples

FIRST, SUBAGENT, FORK = "20261231_1", "20261231_2", "20261231_3"
LATER = 1798687600


@pytest.fixture
def goose(home):
    install_samples("goose")
    with closing(sqlite3.connect(AGENTS["goose"].databases()[0], isolation_level=None)) as connection:
        yield connection


def say(goose, session, role, *blocks, at=LATER):
    sql = "INSERT INTO messages (session_id, role, content_json, created_timestamp) VALUES (?, ?, ?, ?)"
    goose.execute(sql, (session, role, json.dumps(blocks), at))


def text(words):
    return {"type": "text", "text": words}


def start(goose, session, created="2026-12-31 03:26:30"):
    goose.execute("INSERT INTO sessions (id, working_dir, created_at) VALUES (?, '/w', ?)", (session, created))


def count(goose, session, given, output):
    sql = "UPDATE sessions SET accumulated_input_tokens = ?, accumulated_output_tokens = ? WHERE id = ?"
    goose.execute(sql, (given, output, session))


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"OSTYPE": "darwin"}, "/u/.local/share/goose"),
        ({"OSTYPE": "win32", "APPDATA": "/roaming"}, "/roaming/Block/goose/data"),
        ({"XDG_DATA_HOME": "/data"}, "/data/goose"),
        ({"GOOSE_PATH_ROOT": "/moved"}, "/moved/data"),
    ],
)
def test_the_database_is_found_on_each_system(variables, folder):
    agent = AGENTS["goose"].with_environment({"HOME": "/u", "OSTYPE": "linux", **variables})
    assert [path.as_posix() for path in agent.databases()] == [f"{folder}/sessions/sessions.db"]


def test_calls_subagents_and_compactions_are_shown(home, goose):
    checks.assert_shows_the_work(home, FIRST)
    subagent = home.sessions()[SUBAGENT]
    assert subagent["parentId"] == FIRST
    assert subagent["title"] == "Count the stock"
    assert not home.hits("working-directory")
    handed = checks.handed_over(home, FORK)
    assert "Reply 11." in handed  # the summary
    assert "Reply 9." not in handed


def test_erasing_a_session_spares_the_subagent_of_another_with_its_id(home, goose):
    home.sync()
    for table, column in (("messages", "session_id"), ("usage_ledger", "session_id"), ("sessions", "id")):
        goose.execute(f"DELETE FROM {table} WHERE {column} = ?", (FIRST,))
    start(goose, FIRST, "2026-12-31 03:29:00")
    say(goose, FIRST, "user", text("A new chat with an old id"))
    home.run("erase", "A new chat with an old id", "--yes")
    assert SUBAGENT in home.sessions()
    home.run("erase", FIRST, "--yes", "--keep-shared")
    assert SUBAGENT not in home.sessions()


def test_a_new_message_is_followed(home, goose):
    checks.assert_follows(home, lambda: say(goose, FIRST, "user", text("Add medlars")), "medlars")


def test_keys_in_settings_and_recipes_are_not_stored(home, goose):
    secret = json.dumps({"model_name": "gpt-4.1", "envs": {"KEY": checks.TOKEN}})
    for column in ("extension_data", "recipe_json", "user_recipe_values_json", "model_config_json"):
        goose.execute(f"UPDATE sessions SET {column} = ?", (secret,))
    checks.assert_token_is_not_stored(home)


def test_rows_that_are_written_again_add_nothing(home, goose):
    said, total = home.said(FIRST), home.total()
    goose.execute("UPDATE messages SET id = id + 1000, metadata_json = json_set(metadata_json, '$.pinned', 1)")
    assert home.said(FIRST) == said
    assert home.total() == total


def test_an_id_that_is_used_again_is_another_session(home, goose):
    home.sync()
    for table, column in (("messages", "session_id"), ("usage_ledger", "session_id"), ("sessions", "id")):
        goose.execute(f"DELETE FROM {table} WHERE {column} = ?", (FORK,))
    start(goose, FORK)
    say(goose, FORK, "user", text("Add medlars"))
    sessions = home.json("sessions", "--all")["sessions"]
    assert {session["title"] for session in sessions if session["id"] == FORK} == {
        "Add medlars",
        "Write the price list",
    }


@pytest.mark.parametrize("syncs_midway", [False, True])
def test_replies_from_before_the_ledger_are_billed_once(home, goose, syncs_midway):
    old = "20261231_4"
    start(goose, old)
    say(goose, old, "assistant", text("One"))
    if syncs_midway:
        assert home.costs("session")[old]["uncountedCalls"] == 1
    count(goose, old, 100, 10)
    if syncs_midway:
        home.sync()
    ledger = "INSERT INTO usage_ledger (session_id, created_timestamp, input_tokens, output_tokens, cost_source)"
    goose.execute(f"{ledger} VALUES (?, ?, 100, 10, 'carried_forward')", (old, LATER + 5))
    goose.execute(f"{ledger} VALUES (?, ?, 50, 7, NULL)", (old, LATER + 5))
    count(goose, old, 150, 17)
    row = home.costs("session")[old]
    assert [row["input"], row["output"], row["uncountedCalls"]] == [150, 17, 0]
    assert home.json("doctor")["problems"] == []


def test_an_imported_copy_is_not_billed_for_the_totals_that_came_with_it(home, goose):
    total = home.total()
    start(goose, "20261231_4")
    say(goose, "20261231_4", "assistant", text("Reply 4."), at=LATER - 40)
    count(goose, "20261231_4", 100, 10)
    assert home.total() == total


def test_the_editor_and_results_of_older_versions_are_shown(home, goose):
    edit = {"command": "str_replace", "path": "a.txt", "old_str": "quince", "new_str": "medlar"}
    request = {"status": "success", "value": {"name": "developer__text_editor", "arguments": edit}}
    output = [text("Done") | {"annotations": {"audience": [who]}} for who in ("assistant", "user")]
    say(goose, FIRST, "assistant", {"type": "toolRequest", "id": "c", "toolCall": request})
    say(goose, FIRST, "user", {"type": "toolResponse", "id": "c", "toolResult": {"status": "success", "value": output}})
    assert "+medlar" in home.run("show", FIRST).out
    assert home.said(FIRST)[-1] == "Done"


def test_a_copy_of_the_database_is_read(home, goose):
    goose.execute("VACUUM INTO ?", (str(home.path / "copy.db"),))
    assert home.sync(home.path / "copy.db")["problems"] == []
    assert len(home.sessions("--no-sync")) == 3


def test_messages_need_no_id_column(home, goose):
    goose.execute("ALTER TABLE messages RENAME COLUMN id TO number")
    assert home.sync()["problems"] == []
    checks.assert_shows_the_work(home, FIRST)
