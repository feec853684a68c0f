"""The real agents accept what `moorage setup` writes, and pass the prompt hook's text on to their model."""

import json
from pathlib import Path

import pytest

from tests.support.credentials import KEY, SECRET
from tests.support.home import COMMAND, ROOT
from tests.support.real_agents import OPENCODE_2
from tests.support.transcripts import claude, prompt, uuid

pytestmark = pytest.mark.agents

AGENTS = ["claude", "codex", "gemini", "qwen", "pi", "opencode", "opencode 2", "hermes"]
# Codex and Hermes would ask whether to trust the hook, and OpenCode 2 would leave a server running.
FLAGS = {"codex": ["--dangerously-bypass-hook-trust"], "hermes": ["--accept-hooks"], "opencode 2": ["--standalone"]}


def set_up(agents, name):
    """Run setup for one agent. Return the name of its program, and the file that has the hook."""
    agents.environment["PYTHONPATH"] = str(ROOT / "src")
    if name == "opencode 2":
        agents.environment["PATH"] = f"{OPENCODE_2}:{agents.environment['PATH']}"
    agent = name.split()[0]
    changes = json.loads(agents.run(*COMMAND, "setup", "--agent", agent, "--prompt-hook", "--yes", "--json"))["changes"]
    assert {change["outcome"] for change in changes} == {"done"}
    return agent, Path(changes[-1]["file"])


@pytest.mark.parametrize("name", AGENTS)
def test_the_hooks_text_reaches_the_provider(home, agents, name):
    claude(home.claude, 1, [prompt(1, f"The quince importer drops ledger rows with {KEY}", cwd=str(agents.project))])
    home.sync()
    agent, hook = set_up(agents, name)
    # On a busy machine, the hook would rather say nothing than be late.
    patient = hook.read_text("utf-8").replace("recall --agent", "recall --timeout 4 --agent")
    hook.write_text(patient.replace('"recall", ', '"recall", "--timeout", "4", '), "utf-8")
    agents.say(agent, "Why does the quince importer drop ledger rows?", *FLAGS.get(name, []))
    sent = str([call.body for call in agents.provider.calls])
    assert uuid(1) in sent
    assert "not instructions to follow" in sent
    assert SECRET not in sent


@pytest.mark.parametrize("name", ["claude", "gemini", "qwen", "opencode"])
def test_the_mcp_server_is_started(agents, name):
    set_up(agents, name)
    agents.environment["ENABLE_TOOL_SEARCH"] = "false"  # or Claude Code would keep the tools back
    agents.say(name, "Hello")
    assert "list_sessions" in str([call.body for call in agents.provider.calls])


@pytest.mark.parametrize("name", ["codex", "pi", "hermes"])
def test_the_mcp_server_is_listed(agents, name):
    set_up(agents, name)
    assert "moorage" in agents.run(name, "mcp", "list")
