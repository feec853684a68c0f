"""Running Claude Code in a pane."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from moorage.agents.base.launcher import (
    Activity,
    Launcher,
    LaunchPlan,
    LaunchRequest,
    ProcessStatus,
    ProxyLaunch,
    take_options,
    with_positionals,
)
from moorage.agents.base.spec import Home
from moorage.agents.claude.content import raw_content
from moorage.core import codec, times
from moorage.core.errors import InvalidInput
from moorage.formats.values import Record, as_dict, as_list, as_string, file_name, identifier

_STATUSES: dict[str, Activity] = {"busy": "working", "waiting": "waiting", "idle": "idle"}
_SESSION_OPTIONS = ("--resume", "-r", "--session-id", "--from-pr", "--teleport"), ("--continue", "-c", "--fork-session")
# Even after `--`, a prompt that is one of these words would run that subcommand.
_SUBCOMMANDS = (
    *("accept-program", "agents", "attach", "auth", "auto-mode", "doctor", "gateway", "import", "install", "kill"),
    *("logs", "mcp", "plugin", "plugins", "purge", "respawn", "rm", "setup-token", "stop", "ultrareview", "update"),
    "upgrade",
)
_BASE_URL = "ANTHROPIC_BASE_URL"
# An API key's rate limit has the same error code as a subscription's usage limit, but other words.
_USAGE_LIMIT = r"You.ve (hit|reached) your .{0,40}limit|(Claude AI usage|[\w -]{1,20}) limit reached"


class ClaudeLauncher(Launcher):
    reports_limits = True
    limit_menu = "Stop and wait for limit to reset"
    put_aside_key = "C-s"  # the text comes back after the next prompt
    hooks: ClassVar[dict[str, Activity]] = {
        "SessionStart": "idle",
        "UserPromptSubmit": "working",
        "PreToolUse": "working",
        "PermissionRequest": "waiting",
        "PostToolUse": "working",
        "Stop": "idle",
        "StopFailure": "failed",
    }
    screen_patterns: ClassVar[dict[str, Activity]] = {
        "trust this folder": "waiting",
        "[Ee]nter to confirm": "waiting",
        "Choose the text style": "waiting",
        "Select login method": "waiting",
        "Press Enter to continue": "waiting",
    }

    def plan(self, request: LaunchRequest) -> LaunchPlan:
        flags, user_options = take_options(request.flags, ["--settings"])
        # Only one --settings counts, so the user's are merged with our hooks.
        settings = _read_settings(user_options["--settings"], request.cwd) if user_options else {}
        hooks = dict(as_dict(settings.get("hooks")))
        for event in self.hooks:
            our_hook = {"hooks": [{"type": "command", "command": request.hook.replace("{event}", event), "timeout": 5}]}
            hooks[event] = [*as_list(hooks.get(event)), our_hook]
        arguments = ["--settings", str(request.folder / "settings.json")]
        session_id = request.session_id
        if request.transcript and session_id:
            arguments += self.resume_arguments(session_id, request.transcript, request.cwd)
            if request.forking:
                session_id = _new_id()
                arguments += ["--fork-session", "--session-id", session_id]
        elif options := take_options(flags, *_SESSION_OPTIONS)[1]:
            session_id = options.get("--session-id") or self.split_session_flags(flags)[1]
        else:
            session_id = session_id or _new_id()
            arguments += ["--session-id", session_id]
        prompt = f"{request.prompt} " if request.prompt in _SUBCOMMANDS else request.prompt
        if request.handles_limits:
            settings = settings | {"autoContinueAtUsageLimit": False}
        files = {"settings.json": json.dumps({**settings, "hooks": hooks}).encode()}
        return LaunchPlan([*arguments, *with_positionals(flags, prompt)], session_id, files)

    def proxy_arguments(self, launch: ProxyLaunch) -> list[str]:
        """Pass the URL in --settings, because `env` in Claude Code's settings files overrides the environment."""
        flags, user_options = take_options(launch.arguments, ["--settings"])
        settings = _read_settings(user_options["--settings"], launch.cwd) if user_options else {}
        layers = [settings]
        sources = take_options(flags, ["--setting-sources"])[1].get("--setting-sources", "local,project,user")
        files = {"local": ".claude/settings.local.json", "project": ".claude/settings.json"}
        files["user"] = str(self.agent.home() / "settings.json")
        state = Home("~/", ["CLAUDE_CONFIG_DIR"]).path(self.agent.environment) / ".claude.json"
        for path in (*(files[name] for name in files if name in sources.replace(" ", "").split(",")), str(state)):
            with suppress(InvalidInput):  # Claude Code also skips a file that it cannot read
                layers.append(_read_settings(path, launch.cwd))
        configured = next(filter(None, (as_string(as_dict(layer.get("env")).get(_BASE_URL)) for layer in layers)), None)
        variables = as_dict(settings.get("env")) | {_BASE_URL: launch.route("anthropic", configured)}
        file = launch.folder / "settings.json"
        file.write_text(json.dumps(settings | {"env": variables}))
        return ["--settings", str(file), *flags]

    def split_session_flags(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, options = take_options(flags, *_SESSION_OPTIONS)
        if "--fork-session" in options:
            return rest, None
        return rest, options.get("--resume") or options.get("-r") or None

    def activity_from_hook(self, event: str, payload: Record) -> Activity | None:
        if event == "SessionStart" and payload.get("source") == "compact":  # can come in the middle of a turn
            return None
        if event == "StopFailure" and _is_usage_limit(payload, as_string(payload.get("last_assistant_message"))):
            return "limited"
        return super().activity_from_hook(event, payload)

    def activity_from_record(self, record: Record) -> Activity | None:
        if record.get("isSidechain") or record.get("isCompactSummary") or record.get("type") == "system":
            return None
        content = raw_content(record)
        if content is None:
            return None
        if record.get("type") == "assistant":
            if record.get("isApiErrorMessage"):
                return "limited" if _is_usage_limit(record, content.text) else "failed"
            stop_reason = as_dict(record.get("message")).get("stop_reason")
            is_over = content.role == "system" or stop_reason not in (None, "tool_use")
            return "idle" if is_over else "working"
        if content.text.startswith("[Request interrupted") and content.role == "system":
            return "interrupted"
        return None if content.role == "system" else "working"

    def limit_reset(self, records: Iterator[Record]) -> int | None:
        record = next(records)
        details = as_dict(record.get("quotaLimits") or as_dict(record.get("apiErrorParams")).get("rate_limit_info"))
        return times.from_record(details.get("resetsAt"))

    def transcripts(self, session_id: str) -> Iterable[Path]:
        return self.agent.home().glob(f"projects/*/{file_name(session_id)}.jsonl")

    def status(self, pid: int) -> ProcessStatus | None:
        try:
            report = as_dict(codec.decode((self.agent.home() / f"sessions/{pid}.json").read_bytes()))
        except (OSError, ValueError):
            return None
        status = as_string(report.get("status"))
        at = times.from_record(report.get("statusUpdatedAt") or report.get("updatedAt"))
        started = as_string(report.get("procStart"))
        return ProcessStatus(
            pid,
            started if started.isdigit() else None,
            identifier(report.get("sessionId")),
            _STATUSES.get(status, "unknown"),
            at or 0,
            ": ".join(filter(None, (status, as_string(report.get("waitingFor"))))),
        )

    def statuses(self) -> Iterator[ProcessStatus]:
        for path in self.agent.home().glob("sessions/*.json"):
            status = self.status(int(path.stem)) if path.stem.isdecimal() else None
            if status:
                yield status


def _is_usage_limit(report: Record, text: str) -> bool:
    if report.get("apiError") == "usage_limit_reached":
        return True
    return report.get("error") == "rate_limit" and re.match(_USAGE_LIMIT, text) is not None


def _new_id() -> str:
    import uuid

    return str(uuid.uuid4())


def _read_settings(json_or_path: str, cwd: Path) -> Record:
    try:
        is_inline = json_or_path.lstrip().startswith("{")
        data = json_or_path if is_inline else (cwd / os.path.expanduser(json_or_path)).read_text(encoding="utf-8-sig")
        settings = json.loads(data)
        if isinstance(settings, dict):
            return settings
        cause = "it is not a JSON object"
    except (OSError, ValueError) as error:
        cause = str(error)
    raise InvalidInput(f"cannot read what --settings names: {cause}", hint="Give it JSON, or a file of JSON.")
