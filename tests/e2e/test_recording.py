"""The real agents through the proxy."""

import json
import re
from contextlib import closing

import psutil
import pytest

from tests.support import wire
from tests.support.home import COMMAND, wait_until, write
from tests.support.provider import TOOL_OUTPUT
from tests.support.traces import traces

pytestmark = pytest.mark.agents


def billed(home):
    return {name: home.total()[name] for name in ("input", "output", "cacheRead")}


def calls(home):
    listed = {session: home.json("show", session, "--calls")["calls"] for session in home.sessions()}
    return {session: [call for call in found if call["dialect"]] for session, found in listed.items()}


@pytest.mark.parametrize("agent", ["claude", "codex", "pi"])
def test_a_recorded_session_is_merged_with_its_transcript_and_resumes_without_the_proxy(agents, home, agent):
    agents.say(agent, "Please RUN_ECHO", before=[*COMMAND, "record", "--"])
    [(session, recorded)] = calls(home).items()
    assert len(recorded) == len(agents.provider.calls)
    assert billed(home) == agents.provider.bill()
    assert [call["error"] for call in recorded] == [None] * len(recorded)
    said = "\n".join(home.said(session))
    assert [said.count(text) for text in ("Please RUN_ECHO", "Reply 1.", TOOL_OUTPUT, "Reply 2.")] == [1] * 4
    assert home.json("show", session, "--request", recorded[-1]["number"])["request"] == agents.provider.calls[-1].body
    resuming = {"claude": ["--resume", session], "codex": ["resume", session], "pi": ["--continue"]}[agent]
    agents.say(agent, "And now?", *resuming)
    assert ("user", "Please RUN_ECHO") in agents.provider.calls[-1].turns
    assert list(home.sessions()) == [session]
    assert billed(home) == agents.provider.bill()


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_subagent_is_a_session_of_its_own(agents, home, agent):
    agents.say(agent, "Please SPAWN_AGENT", before=[*COMMAND, "record", "--"])
    [child] = [session for session in home.sessions().values() if session["parentKind"] == "subagent"]
    assert len(home.sessions()) == 2
    assert child["agent"] == agent
    assert calls(home)[child["id"]]
    assert billed(home) == agents.provider.bill()


def test_the_base_url_in_an_agents_own_settings_is_the_upstream(agents, home):
    url = agents.environment.pop("ANTHROPIC_BASE_URL")
    write(home.claude / "settings.json", settings := json.dumps({"env": {"ANTHROPIC_BASE_URL": url}}).encode())
    agents.say("claude", "Hello", "--no-session-persistence", before=[*COMMAND, "record", "--"])
    assert home.said("Hello")[-1] == "Reply 1."
    assert (home.claude / "settings.json").read_bytes() == settings
    own = ["-c", 'model_provider="openai"', "-c", f'openai_base_url="{url}/v1"']
    agents.environment["CODEX_API_KEY"] = agents.environment["FAKE_API_KEY"]
    agents.say("codex", "Hi", *own, before=[*COMMAND, "record", "--"])
    assert [len(found) for found in calls(home).values()] == [1, 1]


@pytest.mark.parametrize("agent", ["claude", "codex", "pi"])
def test_a_recorded_run_is_billed_in_full_title_calls_included(crew, home, agent):
    run = crew.start(agent, "Remember the quince", "--record")
    crew.fleet.kill_server()
    wait_until(lambda: crew.fleet.ls()[1]["state"] == "stopped")
    crew.json("resume", "--all")
    assert "quince" in crew.ask("And the medlar?")
    provider = crew.agents.provider
    wait_until(lambda: sum(map(len, calls(home).values())) == len(provider.calls))
    assert crew.json("stop", 1)["outcome"] == "terminated"
    assert billed(home) == provider.bill()
    assert len(home.said(run["sessionId"])) == 4
    assert [session["id"] for session in home.json("sessions")["sessions"]] == [run["sessionId"]]
    assert agent == "pi" or any("title" in call.text for call in provider.calls)
    home.run("erase", run["sessionId"], "--yes")
    assert traces(home, "Remember the quince") == []
    assert billed(home) == provider.bill()


def test_claude_code_keeps_its_tool_search(agents):
    agents.say("claude", "Hello", before=[*COMMAND, "record", "--"])
    tools = agents.provider.calls[-1].body["tools"]
    assert "ToolSearch" in {tool["name"] for tool in tools}


@pytest.mark.parametrize("agent", ["gemini", "qwen", "opencode", "hermes"])
def test_a_session_that_is_recorded_and_synced_is_billed_once(agents, home, agent):
    upstream = ["--upstream", f"openai={agents.provider.url}/v1"]
    settings = home.path / ".config/opencode/opencode.json"
    write(settings, settings.read_bytes().replace(f"{agents.provider.url}/v1".encode(), b"{env:OPENAI_BASE_URL}"))
    settings = home.hermes / "config.yaml"
    write(settings, settings.read_bytes().replace(f"{agents.provider.url}/v1".encode(), b"${OPENAI_BASE_URL}"))
    agents.say(agent, "Please RUN_ECHO", before=[*COMMAND, "record", *upstream, "--"])
    [recorded] = calls(home).values()
    assert len(recorded) == len(agents.provider.calls)
    assert billed(home) == agents.provider.bill()
    assert [hit["agent"] for hit in home.hits("Please RUN_ECHO") if hit["role"] == "user"] == [agent]


def test_gemini_is_recorded_with_only_a_key_in_its_environment(agents, home):
    settings = json.loads((home.gemini / "settings.json").read_bytes())
    del settings["security"]["auth"]
    write(home.gemini / "settings.json", json.dumps(settings).encode())
    upstream = f"gemini={agents.environment.pop('GOOGLE_GEMINI_BASE_URL')}"
    agents.say("gemini", "Hello", before=[*COMMAND, "record", "--upstream", upstream, "--"])
    assert billed(home) == agents.provider.bill() != {"input": 0, "output": 0, "cacheRead": 0}


def test_the_url_on_codexs_command_line_is_of_no_use_to_another_process(crew):
    run = crew.start("codex", "Hello", "--record")
    words = [word for each in psutil.Process(run["pid"]).children(recursive=True) for word in each.cmdline()]
    [url] = set(re.findall(r"http://127[^\"]+", " ".join(words)))
    with closing(wire.send(f"{url}/responses", wire.request("responses"))) as connection:
        assert connection.getresponse().status == 403
