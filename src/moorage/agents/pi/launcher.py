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

_SESSION_OPTIONS = ("--session", "--session-id", "--fork"), ("--continue", "-c", "--resume", "-r")
_FOLDER_FLAGS = {"--agent-dir": "PI_CODING_AGENT_DIR", "--session-dir": "PI_CODING_AGENT_SESSION_DIR"}
_SUBCOMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")
# Matches a string, which is kept, or what pi allows beyond JSON: a comment or a trailing comma.
_LENIENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/|,(?=\s*[]}])', re.DOTALL)
_ACTIVITY_BY_STOP_REASON: dict[str, Activity] = {"toolUse": "working", "error": "failed", "aborted": "interrupted"}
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
    screen_patterns: ClassVar[dict[str, Activity]] = {"Trust project folder": "waiting", "enter select": "waiting"}

    def plan(self, request: LaunchRequest) -> LaunchPlan:
        arguments = ["--extension", str(request.folder / "moorage.js")]
        session_id = self.split_session_flags(request.flags)[1]
        if request.transcript and request.forking:
            arguments += ["--fork", str(request.transcript)]
        elif request.transcript:
            session_id = request.session_id
            if session_id:
                arguments += self.resume_arguments(session_id, request.transcript, request.cwd)
        prompt = request.prompt
        if prompt and prompt.startswith("@"):
            prompt = f" {prompt}"  # pi would otherwise take it for a file to attach
        extension = Path(__file__).with_name("extension.js").read_text(encoding="utf-8")
        files = {"moorage.js": extension.replace('"HOOK"', json.dumps(request.hook)).encode()}
        return LaunchPlan([*arguments, *with_positionals(request.flags, prompt)], session_id, files)

    def proxy_arguments(self, launch: ProxyLaunch) -> list[str]:
        """Add an extension that redirects each provider with a known base URL. pi reads no variable for that."""
        if launch.arguments[:1] and launch.arguments[0] in _SUBCOMMANDS:
            return launch.arguments
        home = self.variables_from_flags(launch.arguments).get("PI_CODING_AGENT_DIR") or self.agent.home()
        configured = _providers(Path(home, "models.json").expanduser())
        urls = {}
        for name in {*_BUILT_IN, *configured}:
            provider = as_dict(configured.get(name))
            dialect, vendor_url = _BUILT_IN.get(name, ("openai", ""))
            api = as_string(provider.get("api"))
            dialect = next((api_dialect for prefix, api_dialect in _APIS.items() if api.startswith(prefix)), dialect)
            base_url = as_string(provider.get("baseUrl")) or vendor_url
            models = [provider.get("models"), provider.get("modelOverrides")]
            # A provider-wide URL would override the models' own URLs.
            if base_url and '"baseUrl"' not in json.dumps(models):
                urls[name] = launch.route(dialect, base_url)
        extension = Path(__file__).with_name("recording.js").read_text(encoding="utf-8")
        file = launch.folder / "moorage-recording.js"
        file.write_text(extension.replace('"URLS"', json.dumps(urls)), encoding="utf-8")
        return ["--extension", str(file), *launch.arguments]

    def split_session_flags(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, options = take_options(flags, *_SESSION_OPTIONS)
        id_or_path = options.get("--session") or options.get("--session-id") or ""
        match = SESSION_FILE.fullmatch(os.path.basename(id_or_path))
        return rest, match[5] if match else id_or_path or None

    def variables_from_flags(self, flags: Sequence[str]) -> dict[str, str]:
        return {_FOLDER_FLAGS[flag]: value for flag, value in take_options(flags, _FOLDER_FLAGS)[1].items() if value}

    def activity_from_record(self, record: Record) -> Activity | None:
        message = as_dict(record.get("message"))
        if message.get("role") == "assistant":
            return _ACTIVITY_BY_STOP_REASON.get(as_string(message.get("stopReason")), "idle")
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
