"""Running OpenCode in a pane. A plugin, named in its environment for one launch, reports what it is doing."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from moorage.agents.base.launcher import Activity, DatabaseLauncher, LaunchPlan, LaunchRequest, take_options
from moorage.formats.values import as_list

_CHOOSING = ("--session", "-s"), ("--continue", "-c", "--fork")
_SETTINGS = "OPENCODE_CONFIG_CONTENT"


class OpenCodeLauncher(DatabaseLauncher):
    hooks: ClassVar[dict[str, Activity]] = {
        "UserPromptSubmit": "working",
        "Working": "working",
        "PermissionRequest": "waiting",
        "Stop": "idle",
        "StopFailure": "failed",
    }
    phrases: ClassVar[dict[str, Activity]] = {"ctrl.p commands": "idle"}

    def plan(self, start: LaunchRequest) -> LaunchPlan:
        arguments, session_id = list(start.flags), self.split(start.flags)[1]
        if start.transcript and start.session_id:
            arguments += (
                self.resume_arguments(start.session_id, start.transcript, start.cwd) + ["--fork"] * start.forking
            )
            session_id = None if start.forking else start.session_id
        plugin = (
            Path(__file__).with_name("plugin.js").read_text(encoding="utf-8").replace('"HOOK"', json.dumps(start.hook))
        )
        variables = {}
        with suppress(ValueError, AttributeError):  # with settings of the user's that we cannot read, it goes without
            settings = json.loads(os.environ.get(_SETTINGS) or "{}")
            plugins = [*as_list(settings.get("plugin")), (start.folder / "moorage.js").as_uri()]
            variables[_SETTINGS] = json.dumps(settings | {"plugin": plugins})
        arguments += [f"--prompt={start.prompt}"] * bool(start.prompt)
        return LaunchPlan(arguments, session_id, {"moorage.js": plugin.encode()}, variables)

    def split(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, chosen = take_options(flags, *_CHOOSING)
        return rest, None if "--fork" in chosen else chosen.get("--session") or chosen.get("-s") or None
