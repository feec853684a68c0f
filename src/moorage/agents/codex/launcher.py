"""Running Codex in a pane."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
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
from moorage.agents.codex.quota import parse_quotas
from moorage.core import times
from moorage.formats.values import UUID, Record, as_dict, as_string, file_name

_EVENTS: dict[str, Activity] = {"task_started": "working", "task_complete": "idle", "turn_aborted": "interrupted"}
_HOOK_SECONDS = 3


class CodexLauncher(Launcher):
    takes_url_as_argument = True
    reports_limits = True
    put_aside_key = "C-c"  # the text goes into the history that Up recalls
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
    screen_patterns: ClassVar[dict[str, Activity]] = {
        menu: "waiting",
        "[Tt]rust this folder|Do you trust": "waiting",
        "enter to (continue|confirm|select)": "waiting",
        "Sign in with ChatGPT": "waiting",
        "Ask Codex|for shortcuts": "idle",
    }

    def plan(self, request: LaunchRequest) -> LaunchPlan:
        # A daemon would run the session outside the pane, and outlive it.
        flags = take_options(request.flags, bare=["--no-daemon"])[0]
        our_flags = ["--no-daemon", *self._hook_flags(request.hook)]
        if request.handles_limits:  # near a limit, it would open a menu that offers a cheaper model
            our_flags += ["-c", "notice.hide_rate_limit_model_nudge=true"]
        if not (request.transcript and request.session_id):
            return LaunchPlan(
                [*our_flags, *with_positionals(flags, request.prompt)], self.split_session_flags(flags)[1]
            )
        if not take_options(flags, ["--cd", "-C"])[1]:
            our_flags += ["--cd", str(request.cwd)]
        arguments = [
            "fork" if request.forking else "resume",
            *our_flags,
            *with_positionals(flags, request.session_id, request.prompt),
        ]
        return LaunchPlan(arguments, None if request.forking else request.session_id)

    def proxy_arguments(self, launch: ProxyLaunch) -> list[str]:
        """Override only the provider's URL. With a renamed provider, the session would not resume without the proxy."""
        from moorage.agents.codex.settings import base_url_setting

        name, configured = base_url_setting(self.agent.home(), launch.arguments)
        override = ["-c", f"{name}={_json(launch.route('openai', configured))}"]
        # Ours goes after the user's last -c, because a subcommand's overrides replace those before it.
        words = launch.arguments[: [*launch.arguments, "--"].index("--")]
        index = max((index + 2 for index, word in enumerate(words) if word in ("-c", "--config")), default=0)
        return [*launch.arguments[:index], *override, *launch.arguments[index:]]

    def split_session_flags(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, options = take_options(flags, ["resume", "fork"], ["--last", "--all", "--include-non-interactive"])
        session_id = options.get("resume", "")
        return rest, session_id if re.fullmatch(UUID, session_id) else None

    def activity_from_record(self, record: Record) -> Activity | None:
        event = as_dict(record.get("payload")) if record.get("type") == "event_msg" else {}
        activity = _EVENTS.get(as_string(event.get("type")))
        if activity != "idle" or not event.get("error"):
            return activity
        return "limited" if as_dict(event["error"]).get("codex_error_info") == "usage_limit_exceeded" else "failed"

    def limit_reset(self, records: Iterator[Record]) -> int | None:
        """Return the latest reset of the windows that are used up, from the last report of the quotas."""
        met_at = times.from_record(next(records).get("timestamp")) or 0
        for record in records:
            if quotas := parse_quotas(record, times.from_record(record.get("timestamp")) or 0):
                resets = (quota.resets_at or 0 for quota in quotas if quota.used_percent >= 100)
                return max((reset for reset in resets if reset > met_at), default=None)
        return None

    def activity_from_title(self, title: str) -> Activity | None:
        if "Action Required" in title:
            return "waiting"
        return "working" if "\u2801" <= title[:1] <= "\u28ff" else None  # a spinner, in Braille

    def transcripts(self, session_id: str) -> Iterable[Path]:
        for folder in self.agent.folders():
            paths = folder.rglob(f"rollout-*-{file_name(session_id)}*.jsonl*")
            yield from sorted(paths, key=lambda path: rollout_id(path.name) or "", reverse=True)  # latest revert first

    def _hook_flags(self, hook: str) -> list[str]:
        """Return flags that add our hooks and trust them, by their hashes, for this launch only.

        Accepting the hooks on screen would edit config.toml.
        """
        from hashlib import sha256

        flags, trusted = [], []
        for event in self.hooks:
            command = hook.replace("{event}", event)
            name = re.sub("(?<=.)(?=[A-Z])", "_", event).lower()
            handler = {"async": False, "command": command, "timeout": _HOOK_SECONDS, "type": "command"}
            digest = sha256(_json({"event_name": name, "hooks": [handler]}).encode(errors="replace")).hexdigest()
            handler_toml = f'{{type="command",command={_json(command)},timeout={_HOOK_SECONDS}}}'
            flags += ["-c", f"hooks.{event}=[{{hooks=[{handler_toml}]}}]"]
            trusted.append(f'"/<session-flags>/config.toml:{name}:0:0"={{trusted_hash="sha256:{digest}"}}')
        return [*flags, "-c", f"hooks.state={{{','.join(trusted)}}}"]


def _json(value: object) -> str:
    """Encode a value as compact JSON. For a string, the result is also valid TOML."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
