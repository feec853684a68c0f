"""Running Codex in a pane."""

import json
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
from moorage.agents.codex.files import rollout_id
from moorage.formats.values import UUID, Record, as_dict, as_string, file_name

_EVENTS: dict[str, Activity] = {"task_started": "working", "task_complete": "idle", "turn_aborted": "interrupted"}
_HOOK_SECONDS = 3


class CodexLauncher(Launcher):
    takes_url_as_argument = True
    hooks: ClassVar[dict[str, Activity]] = {
        "SessionStart": "working",  # it comes with the first prompt
        "UserPromptSubmit": "working",
        "PreToolUse": "working",
        "PermissionRequest": "waiting",
        "PostToolUse": "working",
        "Stop": "idle",
        "Interrupt": "idle",
    }
    menu = "^ *enter (select|continue|confirm) · esc "
    phrases: ClassVar[dict[str, Activity]] = {
        menu: "waiting",
        "[Tt]rust this folder|Do you trust": "waiting",
        "enter to (continue|confirm|select)": "waiting",
        "Sign in with ChatGPT": "waiting",
        "Ask Codex|for shortcuts": "idle",
    }

    def plan(self, start: LaunchRequest) -> LaunchPlan:
        # A daemon would run the session outside the pane, and outlive it.
        flags = take_options(start.flags, bare=["--no-daemon"])[0]
        ours = ["--no-daemon", *self._hook_flags(start.hook)]
        if not (start.transcript and start.session_id):
            return LaunchPlan([*ours, *with_positionals(flags, start.prompt)], self.split(flags)[1])
        ours += [] if take_options(flags, ["--cd", "-C"])[1] else ["--cd", str(start.cwd)]
        arguments = [
            "fork" if start.forking else "resume",
            *ours,
            *with_positionals(flags, start.session_id, start.prompt),
        ]
        return LaunchPlan(arguments, None if start.forking else start.session_id)

    def proxy_arguments(self, launch: ProxyLaunch) -> list[str]:
        """Its provider keeps its name, or the session would not resume without the proxy."""
        from moorage.agents.codex.settings import base_url_setting

        name, configured = base_url_setting(self.agent.home(), launch.arguments)
        ours = ["-c", f"{name}={_json(launch.route('openai', configured))}"]
        # After the user's last, because a subcommand's own take the place of those before it.
        words = launch.arguments[: [*launch.arguments, "--"].index("--")]
        at = max((at + 2 for at, word in enumerate(words) if word in ("-c", "--config")), default=0)
        return [*launch.arguments[:at], *ours, *launch.arguments[at:]]

    def split(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, chosen = take_options(flags, ["resume", "fork"], ["--last", "--all", "--include-non-interactive"])
        named = chosen.get("resume", "")
        return rest, named if re.fullmatch(UUID, named) else None

    def after_record(self, record: Record) -> Activity | None:
        event = as_dict(record.get("payload")) if record.get("type") == "event_msg" else {}
        activity = _EVENTS.get(as_string(event.get("type")))
        return "failed" if activity == "idle" and event.get("error") else activity

    def after_title(self, title: str) -> Activity | None:
        if "Action Required" in title:
            return "waiting"
        return "working" if "\u2801" <= title[:1] <= "\u28ff" else None  # a spinner, in Braille

    def transcripts(self, session_id: str) -> Iterable[Path]:
        for folder in self.agent.folders():
            found = folder.rglob(f"rollout-*-{file_name(session_id)}*.jsonl*")
            yield from sorted(found, key=lambda path: rollout_id(path.name) or "", reverse=True)  # the latest revert

    def _hook_flags(self, hook: str) -> list[str]:
        """Our hooks, trusted by their hashes for this launch alone. Accepting them on screen would edit config.toml."""
        from hashlib import sha256

        flags, trusted = [], []
        for event in self.hooks:
            command, name = hook.replace("{event}", event), re.sub("(?<=.)(?=[A-Z])", "_", event).lower()
            handler = {"async": False, "command": command, "timeout": _HOOK_SECONDS, "type": "command"}
            digest = sha256(_json({"event_name": name, "hooks": [handler]}).encode(errors="replace")).hexdigest()
            listed = f'{{type="command",command={_json(command)},timeout={_HOOK_SECONDS}}}'
            flags += ["-c", f"hooks.{event}=[{{hooks=[{listed}]}}]"]
            trusted.append(f'"/<session-flags>/config.toml:{name}:0:0"={{trusted_hash="sha256:{digest}"}}')
        return [*flags, "-c", f"hooks.state={{{','.join(trusted)}}}"]


def _json(value: object) -> str:
    """Compact JSON, which for a string is also TOML."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
