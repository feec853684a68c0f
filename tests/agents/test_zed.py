import json
import sqlite3
from contextlib import closing

import pytest

from moorage.agents import AGENTS
from moorage.core import codec, times
from tests.support import agent_checks as checks
from tests.support.agent_samples import install_samples

FIRST, SUBAGENT = "7c1f0e52-0000-4000-8000-000000000001", "9d2a1f63-0000-4000-8000-000000000002"


@pytest.fixture
def zed(home):
    install_samples("zed")
    with closing(sqlite3.connect(AGENTS["zed"].databases()[0], isolation_level=None)) as connection:
        yield connection


def load(zed, thread_id):
    return json.loads(zed.execute("SELECT data FROM threads WHERE id = ?", (thread_id,)).fetchone()[0])


def save(zed, thread_id, thread):
    data = codec.zstd().compress(json.dumps(thread).encode())
    sql = "UPDATE threads SET data_type = 'zstd', data = ?, updated_at = ? WHERE id = ?"
    zed.execute(sql, (data, times.iso(times.now()), thread_id))


def prompt(text):
    return {"User": {"id": text, "content": [{"Text": text}]}}


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"OSTYPE": "linux", "XDG_DATA_HOME": "/data"}, "/data/zed"),
        ({"OSTYPE": "darwin"}, "/u/Library/Application Support/Zed"),
        ({"OSTYPE": "win32", "LOCALAPPDATA": "/local"}, "/local/Zed"),
    ],
)
def test_the_database_is_found_on_each_system(variables, folder):
    agent = AGENTS["zed"].with_environment({"HOME": "/u", **variables})
    assert agent.databases()[0].as_posix() == f"{folder}/threads/threads.db"


def test_calls_and_subagents_are_shown(home, zed):
    checks.assert_shows_the_work(home, FIRST)
    assert home.said(FIRST)[0] == "Write the price list from @/tmp/demo-zed/shop/notes.txt"
    assert home.sessions()[SUBAGENT]["parentId"] == FIRST
    assert "hello-from-42" in checks.handed_over(home, FIRST)


def test_a_new_prompt_is_followed(home, zed):
    thread = load(zed, FIRST)
    thread["messages"].append(prompt("Add medlars"))
    checks.assert_follows(home, lambda: save(zed, FIRST, thread), "medlars")


def test_the_snapshot_of_the_project_is_not_stored(home, zed):
    thread = load(zed, FIRST)
    git = thread["initial_project_snapshot"]["worktree_snapshots"][0]["git_state"]
    git |= {"remote_url": f"https://{checks.TOKEN}@example.com/shop", "diff": f"+KEY={checks.TOKEN}"}
    save(zed, FIRST, thread)
    checks.assert_token_is_not_stored(home)


@pytest.mark.parametrize("thread_id", [FIRST, SUBAGENT])
def test_a_thread_that_is_synced_midway_ends_the_same(home, zed, thread_id):
    said, total, whole = home.said(thread_id), home.total(), load(zed, thread_id)
    home.start_afresh()
    early = {"input_tokens": 500, "output_tokens": 90}
    usage = {"request_token_usage": dict.fromkeys(whole["request_token_usage"], early)}
    usage["cumulative_token_usage"] = whole["cumulative_token_usage"] and early
    save(zed, thread_id, whole | usage | {"messages": whole["messages"][:2]})
    home.sync()
    save(zed, thread_id, whole)
    assert home.said(thread_id) == said
    assert home.total() == total


def test_an_edited_prompt_replaces_what_followed_it_only_in_a_handoff(home, zed):
    home.sync()
    save(zed, FIRST, load(zed, FIRST) | {"messages": [prompt("Add medlars")]})
    assert home.hits("hello-from-42")
    handed = checks.handed_over(home, FIRST)
    assert "medlars" in handed
    assert "hello-from-42" not in handed


def test_a_thread_of_version_2_is_not_repeated_when_zed_converts_it(home, zed):
    current = load(zed, SUBAGENT)
    use = {"id": "t4", "name": "read_file", "input": {"path": "shop/prices.txt"}}
    result = {"tool_use_id": "t4", "is_error": False, "content": "figs 4"}
    older = [
        {"id": 0, "role": "user", "segments": [{"type": "text", "text": "Count the stock"}]},
        {"id": 1, "role": "assistant", "segments": [], "tool_uses": [use], "tool_results": [result]},
        {"id": 2, "role": "assistant", "segments": [{"type": "text", "text": "There are figs."}]},
    ]
    save(zed, SUBAGENT, current | {"version": "0.2.0", "messages": older})
    said = home.said(SUBAGENT)
    assert said == ["Count the stock", "read_file shop/prices.txt", "figs 4", "There are figs."]
    save(zed, SUBAGENT, current)
    assert home.said(SUBAGENT) == said


def test_a_damaged_thread_is_reported_and_the_others_are_kept(home, zed):
    zed.execute("UPDATE threads SET data_type = 'zstd' WHERE id = ?", (FIRST,))
    [problem] = home.sync()["problems"]
    assert FIRST in str(problem)
    assert home.said(SUBAGENT)[0] == "Count the stock"
