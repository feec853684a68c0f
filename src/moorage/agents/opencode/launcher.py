"""Running OpenCode in a pane. A plugin, named in its environment for one launch, reports what it is doing."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from moorage.agents.base.launcher import Activity, DatabaseLauncher, LaunchPlan, LaunchRequest, take_options
from moorage.formats.values import as_list

_SESSION_OPTIONS = ("--session", "-s"), ("--continue", "-c", "--fork")
_SETTINGS = "OPENCODE_CONFIG_CONTENT"


class OpenCodeLauncher(DatabaseLauncher):
    hooks: ClassVar[dict[str, Activity]] = {
        "UserPromptSubmit": "working",
        "Working": "working",
        "PermissionRequest": "waiting",
        "Stop": "idle",
        "StopFailure": "failed",
    }
    screen_patterns: ClassVar[dict[str, Activity]] = {"ctrl.p commands": "idle"}

    def plan(self, request: LaunchRequest) -> LaunchPlan:
        arguments, session_id = list(request.flags), self.split_session_flags(request.flags)[1]
        if request.transcript and request.session_id:
            arguments += self.resume_arguments(request.session_id, request.transcript, request.cwd)
            if request.forking:
                arguments.append("--fork")
            session_id = None if request.forking else request.session_id
        template = Path(__file__).with_name("plugin.js").read_text(encoding="utf-8")
        plugin = template.replace('"HOOK"', json.dumps(request.hook))
        variables = {}
        with suppress(ValueError, AttributeError):  # if the user's settings cannot be read, launch without the plugin
            settings = json.loads(os.environ.get(_SETTINGS) or "{}")
            plugins = [*as_list(settings.get("plugin")), (request.folder / "moorage.js").as_uri()]
            variables[_SETTINGS] = json.dumps(settings | {"plugin": plugins})
        if request.prompt:
            arguments.append(f"--prompt={request.prompt}")
        return LaunchPlan(arguments, session_id, {"moorage.js": plugin.encode()}, variables)

    def split_session_flags(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, options = take_options(flags, *_SESSION_OPTIONS)
        if "--fork" in options:
            return rest, None
        return rest, options.get("--session") or options.get("-s") or None
