"""Sessions that an agent keeps in several files, in a profile, or in its next version's tables."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.support.home import COMMAND, tree, wait_until
from tests.support.real_agents import OPENCODE_2

pytestmark = pytest.mark.agents
PLANTS = ("apple", "weed", "pear", "thistle", "plum", "fig")


@contextmanager
def codex_server(agents):
    """Codex's own server, which is how its editors take a turn back."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(["codex", "app-server"], env=agents.environment, cwd=agents.project, **pipes) as server:

        def ask(method, **given):
            print(json.dumps({"id": method, "method": method, "params": given}), file=server.stdin, flush=True)
            answer = next(each for each in map(json.loads, server.stdout) if each.get("id") == method)
            if method == "turn/start":
                next(each for each in map(json.loads, server.stdout) if each.get("method") == "turn/completed")
            return answer["result"]

        ask("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
        yield ask


def planted(text):
    return [plant for plant in PLANTS if f"the {plant}" in text]


def sent(agents):
    return planted(str(agents.asked("And now")[-1].turns))


def test_a_codex_session_whose_turns_were_taken_back_resumes_restores_and_hands_over(agents, home):
    with codex_server(agents) as ask:

        def plant(thread, what):
            return ask("turn/start", threadId=thread, input=[{"type": "text", "text": f"Plant the {what}"}])["turn"]

        thread = ask("thread/start", cwd=str(agents.project))["thread"]["id"]
        for kept, undone in (("apple", "weed"), ("pear", "thistle")):
            plant(thread, kept)
            ask("thread/revert", threadId=thread, beforeTurnId=plant(thread, undone)["id"])
        plant(thread, "plum")
        plant(fork := ask("thread/fork", threadId=thread)["thread"]["id"], "fig")
    healthy = tree(home.codex / "sessions")
    for flag in ("--print", "--restore-only"):
        agents.run(*COMMAND, "resume", thread, flag)
    assert tree(home.codex / "sessions") == healthy
    assert home.total()["output"] == agents.provider.bill()["output"]

    for session, expected in ((thread, ["apple", "pear", "plum"]), (fork, ["apple", "pear", "plum", "fig"])):
        agents.lose_everything()
        agents.run(*COMMAND, "resume", session, "--print")
        assert not (home.codex / "sessions").exists()
        agents.run(*COMMAND, "restore", session)
        agents.say("codex", "And now?", "resume", session)
        assert sent(agents) == expected
        handed = json.loads(agents.run(*COMMAND, "handoff", session, "--to", "claude", "--json"))
        agents.say("claude", "And now?", "--resume", handed["sessionId"])
        assert sent(agents) == expected

    home.run("erase", thread, "--yes", "--keep-shared")
    agents.lose_everything()
    agents.run(*COMMAND, "restore", fork)
    agents.say("codex", "And now?", "resume", fork)
    assert sent(agents) == ["apple", "pear", "plum", "fig"]


def test_a_hermes_profiles_large_session_goes_back_into_that_profile(agents, home):
    def make_profile():
        (profile := home.hermes / "profiles/work").mkdir(parents=True)
        shutil.copy(home.hermes / "config.yaml", profile)
        return profile

    profile = make_profile()
    agents.run("hermes", "--profile", "work", "chat", "--quiet", "--query", "Plant the apple")
    with closing(sqlite3.connect(profile / "state.db")) as database, database:
        database.execute("UPDATE messages SET reasoning = ? WHERE role = 'assistant'", [os.urandom(3 * 2**20).hex()])
    [session] = home.sessions()
    for is_lost in (False, True):
        if is_lost:
            agents.lose_everything()
            make_profile()
        steps = json.loads(agents.run(*COMMAND, "resume", session, "--json"))
        agents.run(*steps["command"], "chat", "--quiet", "--query", "And now?")
        assert sent(agents) == ["apple"]
        assert not (home.hermes / "state.db").exists()
        assert list(home.sessions()) == [session]


def test_opencode_2_is_kept_across_its_migration_and_restored(agents, home):
    agents.say("opencode", "Plant the apple")
    [old] = home.sessions()
    agents.environment["PATH"] = f"{OPENCODE_2}:{agents.environment['PATH']}"
    agents.say("opencode", "Plant the pear", "--standalone", "--session", old)
    agents.say("opencode", "Plant the plum and RUN_ECHO", "--standalone", "--auto")
    [new] = home.sessions().keys() - {old}
    assert [[hit["sessionId"] for hit in home.hits(word)] for word in ("apple", "pear", "plum")] == [
        [old],
        [old],
        [new],
    ]
    turns = [call for call in agents.provider.calls if call.body.get("tools")]  # the others ask for a title
    assert home.total()["output"] == sum(call.bill["output"] for call in turns)
    assert [each for each in home.json("doctor")["warnings"] if each["check"] in ("unread", "record-types")] == []
    before = home.total(), home.said(new)
    agents.lose_everything()
    agents.run(*COMMAND, "restore", new)
    assert (home.total(), home.said(new)) == before
    agents.say("opencode", "And now?", "--standalone", "--session", new)
    assert sent(agents) == ["plum"]


def test_qwen_code_is_stored_under_its_own_agent_name_and_restored(agents, home):
    agents.say("qwen", "Plant the apple and RUN_ECHO")
    [(session, listed)] = home.sessions().items()
    assert listed["agent"] == "qwen"
    assert listed["title"] == "Plant the apple and RUN_ECHO"
    agents.lose_everything()
    agents.run(*COMMAND, "restore", session)
    agents.say("qwen", "And now? SPAWN_AGENT", "--resume", session)
    assert sent(agents) == ["apple"]
    agents.say("qwen", "/compress", "--resume", session)
    assert home.total()["output"] == agents.provider.bill()["output"]
    assert home.total()["unpricedTokens"] == 0
    assert [each["parentId"] for each in home.sessions().values() if each["id"] != session] == [session]


def test_a_message_typed_while_claude_code_works_is_shown_once(crew, home, monkeypatch):
    monkeypatch.setattr("tests.support.provider._COMMAND", "sleep 5")
    crew.json("new", "claude", "--prompt", "Please RUN_ECHO", "--", "--allowedTools", "Bash")
    crew.fleet.shows(1, "sleep 5")
    crew.run("send", 1, "Mind the quince")
    crew.until("idle")
    assert [hit["role"] for hit in wait_until(lambda: home.hits("quince"))] == ["user"]
