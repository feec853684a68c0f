"""Running pi in a pane."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar

from moorage.agents.base.launcher import (
    Activity,
    Launcher,
    LaunchPlan,
    LaunchRequest,
    ProxyLaunch,
    take_options,
    with_positionals,
)
from moorage.agents.pi.files import SESSION_FILE
from moorage.core.errors import InvalidInput
from moorage.formats.values import Record, as_dict, as_string, file_name

_CHOOSING = ("--session", "--session-id", "--fork"), ("--continue", "-c", "--resume", "-r")
_FOLDER_FLAGS = {"--agent-dir": "PI_CODING_AGENT_DIR", "--session-dir": "PI_CODING_AGENT_SESSION_DIR"}
_SUBCOMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")
# A string, or else what pi allows beyond JSON: a comment, or a comma at the end.
_LENIENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/|,(?=\s*[]}])', re.DOTALL)
_AFTER_A_REPLY: dict[str, Activity] = {"toolUse": "working", "error": "failed", "aborted": "interrupted"}
_APIS = {"anthropic": "anthropic", "openai": "openai", "google": "gemini"}
_BUILT_IN = {
    "anthropic": ("anthropic", "https://api.anthropic.com"),
    "openai": ("openai", "https://api.openai.com/v1"),
    "google": ("gemini", "https://generativelanguage.googleapis.com/v1beta"),
}


class PiLauncher(Launcher):
    hooks: ClassVar[dict[str, Activity]] = {
        "SessionStart": "idle",
        "UserPromptSubmit": "working",
        "Working": "working",
        "PermissionRequest": "waiting",
        "Stop": "idle",
    }
    phrases: ClassVar[dict[str, Activity]] = {"Trust project folder": "waiting", "enter select": "waiting"}

    def plan(self, start: LaunchRequest) -> LaunchPlan:
        arguments = ["--extension", str(start.folder / "moorage.js")]
        session_id = self.split(start.flags)[1]
        if start.transcript and start.forking:
            arguments += ["--fork", str(start.transcript)]
        elif start.transcript and (session_id := start.session_id):
            arguments += self.resume_arguments(session_id, start.transcript, start.cwd)
        prompt = (
            f" {start.prompt}" if start.prompt and start.prompt.startswith("@") else start.prompt
        )  # or it is a file
        extension = Path(__file__).with_name("extension.js").read_text(encoding="utf-8")
        files = {"moorage.js": extension.replace('"HOOK"', json.dumps(start.hook)).encode()}
        return LaunchPlan([*arguments, *with_positionals(start.flags, prompt)], session_id, files)

    def proxy_arguments(self, launch: ProxyLaunch) -> list[str]:
        """It reads no variable, so an extension points each provider whose base URL we know."""
        if launch.arguments[:1] and launch.arguments[0] in _SUBCOMMANDS:
            return launch.arguments
        home = self.variables_in(launch.arguments).get("PI_CODING_AGENT_DIR") or self.agent.home()
        configured = _providers(Path(home, "models.json").expanduser())
        urls = {}
        for name in {*_BUILT_IN, *configured}:
            own, (dialect, vendor) = as_dict(configured.get(name)), _BUILT_IN.get(name, ("openai", ""))
            dialect = next(
                (each for start, each in _APIS.items() if as_string(own.get("api")).startswith(start)), dialect
            )
            base, models = as_string(own.get("baseUrl")) or vendor, [own.get("models"), own.get("modelOverrides")]
            if base and '"baseUrl"' not in json.dumps(models):  # one URL would take the place of the models' own
                urls[name] = launch.route(dialect, base)
        extension = Path(__file__).with_name("recording.js").read_text(encoding="utf-8")
        (file := launch.folder / "moorage-recording.js").write_text(extension.replace('"URLS"', json.dumps(urls)))
        return ["--extension", str(file), *launch.arguments]

    def split(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, chosen = take_options(flags, *_CHOOSING)
        named = chosen.get("--session") or chosen.get("--session-id") or ""
        return rest, file[5] if (file := SESSION_FILE.fullmatch(os.path.basename(named))) else named or None

    def variables_in(self, flags: Sequence[str]) -> dict[str, str]:
        return {_FOLDER_FLAGS[flag]: value for flag, value in take_options(flags, _FOLDER_FLAGS)[1].items() if value}

    def after_record(self, record: Record) -> Activity | None:
        message = as_dict(record.get("message"))
        if message.get("role") == "assistant":
            return _AFTER_A_REPLY.get(as_string(message.get("stopReason")), "idle")
        return "working" if message.get("role") in ("user", "toolResult") else None

    def transcripts(self, session_id: str) -> Iterable[Path]:
        for folder in self.agent.folders():
            yield from folder.rglob(f"*_{file_name(session_id)}.jsonl")


def _providers(file: Path) -> Record:
    try:
        text = file.read_text(encoding="utf-8-sig")
        for _ in range(2):  # a comment can stand between a comma and the end
            text = _LENIENT.sub(r"\1", text)
        return as_dict(as_dict(json.loads(text)).get("providers"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:  # a guess could send a gateway's key to the vendor
        raise InvalidInput(f"cannot tell where pi's requests go: {file}: {error}", hint="Fix that file.") from None
