"""The spec of Hermes."""

from collections.abc import Mapping
from pathlib import Path

from moorage.agents.base.capabilities import Resume
from moorage.agents.base.sources import SqliteRows
from moorage.agents.base.spec import AgentSpec, Home
from moorage.platform import app_folders

_DATABASE = "state.db"


def _usual_home(environment: Mapping[str, str]) -> Path:
    if app_folders.system(environment) == "windows":
        return app_folders.local_data(environment) / "hermes"
    return app_folders.user_home(environment) / ".hermes"


def _databases(home: Path, environment: Mapping[str, str]) -> list[Path]:
    return [home / _DATABASE, *sorted(home.glob(f"profiles/*/{_DATABASE}"))]


def _resume_arguments(session_id: str, database: Path) -> list[str]:
    """Name the profile whose database has the session, since Hermes otherwise takes the one that is active."""
    folder = database.parent
    if folder.parent.name == "profiles":
        return ["--profile", folder.name, "--resume", session_id]
    if (folder / "active_profile").exists():
        return ["--profile", "default", "--resume", session_id]
    return ["--resume", session_id]


SPEC = AgentSpec(
    name="hermes",
    label="Hermes",
    home=Home(_usual_home, moved_by=["HERMES_HOME"]),
    sources=[
        SqliteRows(_databases, matches=lambda path: path.name == _DATABASE, read="moorage.agents.hermes.database:read")
    ],
    parser="moorage.agents.hermes.parser:HermesParser",
    restore="moorage.agents.hermes.restorer:HermesRestorer",
    resume=Resume(_resume_arguments),
    first_prompt=["chat", "--query", "{prompt}"],
    launcher="moorage.agents.hermes.launcher:HermesLauncher",
    integration="moorage.agents.hermes.integration:HermesIntegration",
)
