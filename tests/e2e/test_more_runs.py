"""Gemini CLI, Qwen Code, OpenCode and Hermes as runs."""

import json
import shlex

import pytest

from tests.support.home import COMMAND, wait_until, write

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("agent", ["gemini", "qwen", "opencode", "hermes"])
def test_a_run_works_and_resumes_after_a_reboot_that_lost_its_history(crew, home, agent):
    fleet, provider = crew.fleet, crew.agents.provider
    crew.json("new", agent)
    crew.until("idle")
    crew.run("send", 1, "Remember the quince.\nHOLD_REPLY")
    wait_until(lambda: any(call.asks("HOLD_REPLY") for call in provider.calls))
    crew.until("working")
    provider.released.set()
    crew.until("idle")
    assert "Remember the quince.\nHOLD_REPLY" in crew.sent_with("quince")
    wait_until(lambda: home.hits("Reply", "--no-sync"))  # the run keeps its own history
    listed = fleet.ls()[1]
    assert list(home.sessions()) == [listed["sessionId"]]

    fleet.kill_server()
    wait_until(lambda: fleet.ls()[1]["state"] == "stopped")
    crew.agents.lose_everything()
    [back] = crew.json("resume", "--all")["runs"]
    assert back["state"] == "active"
    assert back["sessionId"] == listed["sessionId"]
    crew.until("idle")
    crew.run("send", 1, "And the medlar?")
    wait_until(lambda: crew.agents.asked("medlar?"))
    assert "quince" in crew.sent_with("medlar")
    crew.until("idle")
    crew.run("send", 1, "FAIL_REQUEST")
    fleet.shows(1, "scripted failure")
    assert "ended in an error" in crew.run("wait", 1, "--timeout", "40s", status=1).err
    assert crew.json("stop", 1)["outcome"] == "terminated"


@pytest.mark.parametrize("agent", ["claude", "codex", "pi", "gemini", "qwen", "opencode", "hermes"])
def test_a_turn_that_a_reboot_cut_short_is_not_a_finished_one(crew, agent):
    fleet, provider = crew.fleet, crew.agents.provider
    crew.json("new", agent)
    crew.until("idle")
    crew.run("send", 1, "HOLD_REPLY")
    wait_until(lambda: any(call.asks("HOLD_REPLY") for call in provider.calls))
    crew.until("working")
    assert "middle of a turn" in crew.run("decommission", 1, status=3).err
    fleet.kill_server()
    wait_until(lambda: fleet.ls()[1]["state"] == "stopped")
    provider.released.set()
    crew.json("resume", "--all")
    assert "cut short" in crew.run("wait", 1, "--timeout", "40s", status=1).err
    assert fleet.ls()[1]["activity"] == "interrupted"
    crew.run("send", 1, "And the medlar?")
    wait_until(lambda: crew.agents.asked("medlar?"))
    crew.until("idle")
    crew.run("decommission", 1)


@pytest.mark.parametrize("agent", ["gemini", "qwen", "opencode"])
def test_a_permission_prompt_makes_a_run_waiting(crew, monkeypatch, agent):
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"permission": {"bash": "ask"}}')
    crew.json("new", agent, "--prompt", "Please ASK_FIRST")
    crew.until("waiting")
    assert not (crew.fleet.project / "note.txt").exists()
    crew.run("send", 1, "--key", "Enter")
    crew.until("idle")
    assert (crew.fleet.project / "note.txt").exists()


def test_qwen_code_is_idle_again_after_escape(crew, home):
    crew.json("new", "qwen", "--prompt", "HOLD_REPLY")
    wait_until(lambda: any(call.asks("HOLD_REPLY") for call in crew.agents.provider.calls))
    crew.run("wait", 1, "--timeout", "4s", status=1)
    assert crew.fleet.ls()[1]["activity"] == "working"
    crew.run("send", 1, "--key", "Escape")
    crew.until("idle")
    assert [each for each in home.json("doctor")["warnings"] if each["check"] in ("unread", "record-types")] == []


def test_claude_code_shows_the_status_line(crew, home):
    line = {"statusLine": {"type": "command", "command": shlex.join([*COMMAND, "statusline"])}}
    write(home.claude / "settings.json", json.dumps(line).encode())
    crew.start("claude", "Remember the quince")
    spent = f"${wait_until(lambda: home.total()['costMicros']) / 1e6:.2f} session"
    assert spent != "$0.00 session"  # which it shows before the reply
    crew.fleet.shows(1, spent)
