"""The real agents, moved to another machine through a real sshd."""

import pytest

from tests.support.real_agents import Agents, in_order

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_moved_agent_knows_the_conversation(crew, there, agent):
    remote = Agents(there.home, crew.agents.provider)
    there.export(**remote.environment)
    crew.start(agent, "Remember the quince", "--worktree")
    crew.run("move", 1, "--to", "box")
    assert there.runs()[0]["totalTokens"] > 0  # so its transcript was found
    there.run("send", 1, "And the medlar?")
    there.run("wait", 1, "--timeout", "40s")
    assert in_order(crew.sent_with("medlar"), "quince", "Reply", "medlar")
