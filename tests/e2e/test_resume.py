"""Hold a conversation, sync, delete the agent's files, resume, and see the earlier turns reach the provider."""

import shutil
import time

import pytest

from moorage import codec
from tests.support.home import wait_until
from tests.support.provider import TOOL_OUTPUT

pytestmark = pytest.mark.agents

NAMES = ["claude", "codex", "pi"]
FLAGS = {"codex": ["--no-daemon"]}  # or Codex leaves a server running after the test
FORK = {
    "claude": lambda of: ["--resume", of, "--fork-session"],
    "codex": lambda of: ["fork", of],
    "pi": lambda of: ["--fork", of],
}


def converse(agents, home, agent):
    agents.say(agent, "Remember the quince, and RUN_ECHO")
    assert home.sync()["problems"] == []
    [session] = home.sessions()
    return session


def lose_everything(agents, home):
    home.remove_agents()
    agents.configure()


def resume_and_ask(agents, agent, session, *flags):
    """Go on in the agent's own screen. Returns what the provider was sent, as one text."""
    last_reply = agents.provider.calls[-1].text
    with agents.in_pane("resume", session, *flags, "--", *FLAGS.get(agent, ())) as screen:
        if agent == "pi" and "--in" in flags:  # pi has no flag for this, and asks
            screen.wait_for("Continue in")
            screen.press("Enter")
        screen.wait_for(last_reply)
        time.sleep(2)  # the screen is drawn a moment before it takes keys
        screen.type("And the medlar?")
        screen.wait_for("And the medlar?")
        time.sleep(0.5)  # an Enter that comes with the text is taken for part of a paste
        screen.press("Enter")
        asked = wait_until(lambda: [c for c in agents.provider.calls if "medlar" in str(c.turns) and "Reply" in c.text])
        screen.wait_for(asked[0].text)
        wait_until(lambda: asked[0].text in agents.home.said(session))
    return " | ".join(text for _, text in asked[0].turns)


def in_order(sent, *texts):
    positions = [sent.index(text) for text in texts]
    return positions == sorted(positions)


@pytest.mark.parametrize("agent", NAMES)
def test_a_session_resumes_after_its_files_are_deleted(agents, home, agent):
    session = converse(agents, home, agent)
    total, calls = home.total(), agents.provider.calls
    for kind in ("input", "output", "cacheRead"):
        assert total[kind] == sum(call.bill[kind] for call in calls)
    lose_everything(agents, home)
    sent = resume_and_ask(agents, agent, session)
    assert in_order(sent, "Remember the quince", "Reply 1.", TOOL_OUTPUT, "Reply 2.", "And the medlar?")
    assert list(home.sessions()) == [session]
    assert [len(home.hits(word)) for word in ("quince", "medlar")] == [1, 1]


@pytest.mark.parametrize("agent", NAMES)
def test_a_fork_resumes_in_another_folder_when_its_own_is_gone(agents, home, agent):
    parent = converse(agents, home, agent)
    agents.say(agent, "Try damsons instead", *FORK[agent](parent))
    [fork] = [session["id"] for session in home.sessions().values() if session["parentId"] == parent]
    assert home.total()["output"] == sum(call.bill["output"] for call in agents.provider.calls)
    lose_everything(agents, home)
    shutil.rmtree(agents.project)
    sent = resume_and_ask(agents, agent, fork, "--in", agents.elsewhere)
    assert in_order(sent, "Remember the quince", "Try damsons", "And the medlar?")


@pytest.mark.parametrize(
    "state", ["deleted", "archived", "archived and deleted", "archived and all lost", "compressed"]
)
def test_codex_resumes_whatever_became_of_the_file(agents, home, state):
    session = converse(agents, home, "codex")
    if "archived" in state:
        agents.run("codex", "archive", session)
        home.sync()
    [path] = home.codex.rglob("rollout-*.jsonl")
    if state == "compressed":
        path.with_suffix(".jsonl.zst").write_bytes(codec.zstd().compress(path.read_bytes()))
    if state != "archived":
        path.unlink()
    if "all lost" in state:
        lose_everything(agents, home)
    assert in_order(resume_and_ask(agents, "codex", session), "Remember the quince", "And the medlar?")
    assert len(home.hits("quince")) == 1
