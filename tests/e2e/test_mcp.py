import re
import shlex

import pytest

from tests.support.credentials import KEY, SECRET
from tests.support.home import COMMAND, ROOT
from tests.support.transcripts import claude, prompt

pytestmark = pytest.mark.agents


def add_as_documented(agents, agent):
    [line] = re.findall(f"`({agent} mcp add .*)`", (ROOT / "docs/sharing.md").read_text(encoding="utf-8"))
    *start, program, command = shlex.split(line)
    assert program == "moorage"
    agents.run(*start, *COMMAND, command)


def test_claude_code_searches_earlier_work(home, agents):
    claude(home.claude, 1, [prompt(1, f"The quince recipe needs {KEY}")])
    home.sync()
    add_as_documented(agents, "claude")
    agents.environment["ENABLE_TOOL_SEARCH"] = "false"  # or the model would first have to look the tool up
    agents.say("claude", "Please RECALL", "--allowedTools", "mcp__moorage__search")
    [result] = {text for call in agents.provider.calls for who, text in call.turns if who == "result"}
    assert "The quince recipe needs sk-ant-***" in result
    assert "Quoted history" in result
    assert SECRET not in result


@pytest.mark.parametrize("agent", ["codex", "pi"])
def test_the_documented_command_adds_the_mcp_server(agents, agent):
    add_as_documented(agents, agent)
    assert "moorage" in agents.run(agent, "mcp", "list")
