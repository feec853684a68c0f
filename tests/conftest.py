import os
import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from moorage.agents import AGENTS
from tests.support import scripted_agent, servers
from tests.support.fleet import fleet_in
from tests.support.home import Home
from tests.support.other_machine import other_machine
from tests.support.systems import IS_WINDOWS, use_time_zone

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts a background job with these ignored, which every process of the tests would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
if IS_WINDOWS:
    from tests.support.on_windows import (  # noqa: F401
        pytest_collection_modifyitems,
        pytest_configure,
        pytest_ignore_collect,
    )
else:
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)

_AGENT_VARIABLES = (
    "CLAUDE",
    "CODEX",
    "PI_",
    "GEMINI",
    "GOOGLE",
    "OPENCODE",
    "HERMES",
    "QWEN",
    "ANTHROPIC",
    "OPENAI",
    "MOORAGE",
    "XDG_",
    "TMUX",
    "PG",
    "GIT_",
    "OSTYPE",
    *(variable for agent in AGENTS.values() for variable in agent.variables()),
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    """Every test has a HOME of its own, and none can see the developer's agents or store."""
    for name in list(os.environ):
        if name.startswith(_AGENT_VARIABLES) or name in ("NO_COLOR", "PAGER", "LESS", "COLUMNS"):
            monkeypatch.delenv(name)
    scratch = Home(tmp_path.resolve() / "home")
    monkeypatch.setenv("HOME", str(scratch.path))
    monkeypatch.setenv("MOORAGE_HOME", str(scratch.data))
    monkeypatch.setenv("TMUX_TMPDIR", str(scratch.path))
    if IS_WINDOWS:
        monkeypatch.setenv("USERPROFILE", str(scratch.path))
        monkeypatch.setenv("APPDATA", str(scratch.path / "AppData/Roaming"))
        monkeypatch.setenv("LOCALAPPDATA", str(scratch.path / "AppData/Local"))
        # The other tests of agents put their files where Linux has them.
        if request.path.parent.name == "agents" and request.path.name != "test_conformance.py":
            monkeypatch.setenv("OSTYPE", "linux")
    use_time_zone(monkeypatch, "UTC")
    return scratch


@pytest.fixture(scope="session")
def needs():
    """The path of a system program. Without it the test is skipped, which under CI is a failure."""

    def find(*names):
        found = next(filter(None, (shutil.which(name, path=servers.PATH) for name in names)), None)
        if IS_WINDOWS and names[0] != "git":
            pytest.skip(f"the tests cannot start {names[0]} on Windows")
        if found is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
        return found

    return find


@pytest.fixture
def scripted_claude(home, monkeypatch):
    scripted_agent.install(home, monkeypatch)


@pytest.fixture
def there(fleet, tmp_path, needs):
    """Another machine, which ssh calls `box`."""
    with other_machine(fleet, tmp_path / "box", needs) as machine:
        yield machine


@pytest.fixture
def fleet(home, needs, monkeypatch):
    """A git project to start runs in, and a private tmux socket. All that a test starts is ended after it."""
    needs("tmux")
    with fleet_in(home, monkeypatch) as started:
        yield started


@pytest.fixture(scope="session")
def postgres(needs):
    """A server that tests share, each in a schema of its own. Tests that stop one start their own."""
    if url := os.environ.get("TEST_POSTGRES"):
        yield servers.Running(url)
        return
    needs("initdb")
    with servers.Postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres, needs):
    needs("pgbouncer")
    with servers.PgBouncer(postgres) as pooler:
        yield pooler


@pytest.fixture
def target_on(request, home):
    """Makes the target of a new store on a back end: memory, sqlite, postgres or pgbouncer."""

    def make(backend):
        if backend in ("memory", "sqlite"):
            return ":memory:" if backend == "memory" else str(home.path / f"{os.urandom(4).hex()}.db")
        return f"{request.getfixturevalue(backend).url}?schema=test_{os.urandom(6).hex()}"

    return make


@pytest.fixture(params=["sqlite", "postgres"])
def on_each_backend(request, home, target_on):
    """Run a test of the commands twice: on the usual store, and with PostgreSQL set in the config file."""
    if request.param == "postgres":
        home.new_server_store = lambda: target_on("postgres")
        home.start_afresh()
