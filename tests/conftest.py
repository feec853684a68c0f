import os
import shutil
import time

import pytest
from hypothesis import HealthCheck, settings

from tests.support.home import Home

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_AGENT_VARIABLES = ("CLAUDE", "CODEX", "PI_", "ANTHROPIC", "OPENAI", "MOORAGE", "XDG_", "TMUX", "GIT_DIR", "GIT_WORK")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a HOME of its own, and none can see the developer's agents or store."""
    for name in list(os.environ):
        if name.startswith(_AGENT_VARIABLES) or name in ("NO_COLOR", "PAGER", "LESS", "COLUMNS"):
            monkeypatch.delenv(name)
    scratch = Home(tmp_path.resolve() / "home")
    monkeypatch.setenv("HOME", str(scratch.path))
    monkeypatch.setenv("MOORAGE_HOME", str(scratch.data))
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    return scratch


@pytest.fixture
def needs():
    """The path of a system program. Without it the test is skipped, which under CI is a failure."""

    def find(*names):
        if found := next(filter(None, map(shutil.which, names)), None):
            return found
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
        return None

    return find
