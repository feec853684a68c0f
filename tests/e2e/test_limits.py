"""The real Claude Code and Codex, refused by the fake provider as a subscription's usage limit refuses them."""

import time

import pytest

from moorage.core import times
from moorage.services.usage_limits import AFTER_HANDOFF, AFTER_RESET
from tests.support.fleet import is_alive
from tests.support.home import wait_until
from tests.support.real_agents import KEY, in_order

pytestmark = pytest.mark.agents

DIALECTS = {"claude": "anthropic", "codex": "responses"}


@pytest.fixture
def subscription(crew, home, monkeypatch):
    """With an API key, Claude Code takes the same refusal for a passing rate limit."""
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", KEY)
    home.configure('[runs]\nlimit_margin = "1s"')


def meet_limit(crew, agent, seconds):
    reset = crew.agents.provider.limited_until[DIALECTS[agent]] = int(time.time()) + seconds
    crew.run("send", 1, "And the medlar?")
    return reset


@pytest.mark.parametrize("agent", DIALECTS)
def test_the_interrupted_turn_is_continued_after_the_reset(crew, subscription, agent):
    crew.start(agent, "Remember the quince", "--on-limit", "wait")
    reset = meet_limit(crew, agent, 10)
    crew.until("limited")
    if agent == "claude":
        crew.fleet.shows(1, "Stop and wait")
        crew.run("send", 1, "--key", "Escape")
    crew.run("send", 1, "--no-enter", "--force", "delete the half-typed")
    wait_until(lambda: crew.fleet.ls()[1]["resetsAt"] == times.iso(reset * 1000))
    assert "ontinuing automatically" not in crew.run("peek", 1).out  # or Claude Code would continue it a second time
    reply = crew.json("wait", 1, "--timeout", "60s")["reply"]
    [call] = crew.agents.asked(AFTER_RESET)
    assert not call.was_limited
    assert reply == call.text
    assert in_order(crew.sent_with(AFTER_RESET), "quince", "medlar", AFTER_RESET)
    assert "half-typed" not in crew.sent_with(AFTER_RESET)


@pytest.mark.parametrize(("agent", "other"), [("claude", "codex"), ("codex", "claude")])
def test_another_agent_takes_over_in_the_same_worktree(crew, subscription, agent, other):
    before = crew.start(agent, "Remember the quince", "--worktree", "--on-limit", other)
    meet_limit(crew, agent, 3600)
    after = crew.json("wait", 1, "--timeout", "60s")
    assert after["agent"] == other
    assert after["workspace"] == before["workspace"]
    assert after["reply"] == crew.agents.asked(AFTER_HANDOFF)[0].text
    assert in_order(crew.sent_with(AFTER_HANDOFF), "quince", "medlar", AFTER_HANDOFF)
    assert after["totalTokens"] > before["totalTokens"] > 0
    assert not is_alive(before["pid"])
    assert after["log"][-1]["text"] == f"Handed the conversation from {agent} to {other}, at a usage limit."


def test_a_rate_limit_of_an_api_key_is_only_a_failure(crew):
    crew.start("claude", "Remember the quince", "--on-limit", "wait")
    meet_limit(crew, "claude", 3600)
    assert "ended in an error (failed)" in crew.run("wait", 1, "--timeout", "40s", status=1).err
