import os

import pytest

from tests.support.provider import provider
from tests.support.real_agents import INSTALLED, Agents, Crew


@pytest.fixture
def agents(home, needs):
    needs("tmux")
    assert INSTALLED.is_dir(), "run these tests with scripts/test-agents"
    with provider() as server:
        yield Agents(home, server)


@pytest.fixture
def crew(fleet, agents, monkeypatch):
    """The fleet, with nothing in its environment but what the agents need."""
    for name in list(os.environ):
        if name not in ("MOORAGE_TMUX_SOCKET", "STARTED_BY_TEST", "TMUX_TMPDIR", "PYTHONPATH", "PYTEST_CURRENT_TEST"):
            monkeypatch.delenv(name)
    for name, value in agents.environment.items():
        monkeypatch.setenv(name, value)
    return Crew(fleet, agents)
