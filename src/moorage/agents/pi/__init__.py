"""The spec of pi."""

import os
from collections.abc import Mapping
from pathlib import Path

from moorage.agents.base.capabilities import Resume
from moorage.agents.base.sources import JsonLines
from moorage.agents.base.spec import AgentSpec, Home
from moorage.formats import values
from moorage.formats.documents import read_settings

_FOLDER_VARIABLE = "PI_CODING_AGENT_SESSION_DIR"


def custom_session_folder(home: Path, environment: Mapping[str, str]) -> list[Path]:
    """Return the folder that the user has told pi to keep its sessions in, if any."""
    if environment.get(_FOLDER_VARIABLE):
        return [Home("", [_FOLDER_VARIABLE]).path(environment)]
    setting = read_settings(home / "settings.json").get("sessionDir")
    # A relative setting starts from wherever pi was run, which cannot be known from here.
    path = os.path.expanduser(values.folder(setting) or "")
    return [Path(path)] if os.path.isabs(path) else []


SPEC = AgentSpec(
    name="pi",
    label="pi",
    home=Home("~/.pi/agent", moved_by=["PI_CODING_AGENT_DIR"]),
    other_variables=[_FOLDER_VARIABLE],
    sources=[JsonLines("sessions"), JsonLines(custom_session_folder)],
    parser="moorage.agents.pi.parser:PiParser",
    restore="moorage.agents.pi.restorer:PiRestorer",
    resume=Resume(["--session", "{transcript}"]),
    launcher="moorage.agents.pi.launcher:PiLauncher",
    integration="moorage.agents.pi.integration:PiIntegration",
    writer="moorage.agents.pi.writer:PiWriter",
)
