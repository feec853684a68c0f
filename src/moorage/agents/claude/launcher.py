"""Running Claude Code in a pane."""

import json
import os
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
from moorage.agents.claude.content import as_written
from moorage.core import codec, times
from moorage.core.errors import InvalidInput
from moorage.formats.values import Record, as_dict, as_string, file_name, identifier

_STATUSES: dict[str, Activity] = {"busy": "working", "waiting": "waiting", "idle": "idle"}
_CHOOSING = ("--resume", "-r", "--session-id", "--from-pr", "--teleport"), ("--continue", "-c", "--fork-session")
# Even after `--`, a prompt that is one of these words would run that subcommand.
_SUBCOMMANDS = (
    *("accept-program", "agents", "attach", "auth", "auto-mode", "doctor", "gateway", "import", "install", "kill"),
    *("logs", "mcp", "plugin", "plugins", "purge", "respawn", "rm", "setup-token", "stop", "ultrareview", "update"),
    "upgrade",
)
_BASE_URL = "ANTHROPIC_BASE_URL"


class ClaudeLauncher(Launcher):
    hooks: ClassVar[dict[str, Activity]] = {
        "SessionStart": "idle",
        "UserPromptSubmit": "working",
        "PreToolUse": "working",
        "PermissionRequest": "waiting",
        "PostToolUse": "working",
        "Stop": "idle",
        "StopFailure": "failed",
    }
    phrases: ClassVar[dict[str, Activity]] = {
        "trust this folder": "waiting",
        "[Ee]nter to confirm": "waiting",
        "Choose the text style": "waiting",
        "Select login method": "waiting",
        "Press Enter to continue": "waiting",
    }

    def plan(self, start: LaunchRequest) -> LaunchPlan:
        flags, own = take_options(start.flags, ["--settings"])
        # Only one --settings counts, so the user's are merged with our hooks.
        settings = _read_settings(own["--settings"], start.cwd) if own else {}
        hooks = dict(as_dict(settings.get("hooks")))
        for event in self.hooks:
            ours = {"hooks": [{"type": "command", "command": start.hook.replace("{event}", event), "timeout": 5}]}
            hooks[event] = [*(theirs if isinstance(theirs := hooks.get(event), list) else ()), ours]
        arguments = ["--settings", str(start.folder / "settings.json")]
        session_id = start.session_id
        if start.transcript and session_id:
            arguments += self.resume_arguments(session_id, start.transcript, start.cwd)
            if start.forking:
                session_id = _new_id()
                arguments += ["--fork-session", "--session-id", session_id]
        elif chosen := take_options(flags, *_CHOOSING)[1]:
            session_id = chosen.get("--session-id") or self.split(flags)[1]
        else:
            session_id = session_id or _new_id()
            arguments += ["--session-id", session_id]
        prompt = f"{start.prompt} " if start.prompt in _SUBCOMMANDS else start.prompt
        files = {"settings.json": json.dumps({**settings, "hooks": hooks}).encode()}
        return LaunchPlan([*arguments, *with_positionals(flags, prompt)], session_id, files)

    def proxy_arguments(self, launch: ProxyLaunch) -> list[str]:
        """`env` in its settings beats the environment, and only --settings beats that."""
        flags, own = take_options(launch.arguments, ["--settings"])
        settings = _read_settings(own["--settings"], launch.cwd) if own else {}
        layers = [settings]
        sources = take_options(flags, ["--setting-sources"])[1].get("--setting-sources", "local,project,user")
        files = {"local": ".claude/settings.local.json", "project": ".claude/settings.json"}
        files["user"] = str(self.agent.home() / "settings.json")
        state = Home("~/", ["CLAUDE_CONFIG_DIR"]).path(self.agent.environment) / ".claude.json"
        for path in (*(files[name] for name in files if name in sources.replace(" ", "").split(",")), str(state)):
            with suppress(InvalidInput):  # it passes over a file that it cannot read, too
                layers.append(_read_settings(path, launch.cwd))
        configured = next(filter(None, (as_string(as_dict(each.get("env")).get(_BASE_URL)) for each in layers)), None)
        variables = as_dict(settings.get("env")) | {_BASE_URL: launch.route("anthropic", configured)}
        (file := launch.folder / "settings.json").write_text(json.dumps(settings | {"env": variables}))
        return ["--settings", str(file), *flags]

    def split(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, chosen = take_options(flags, *_CHOOSING)
        return rest, None if "--fork-session" in chosen else chosen.get("--resume") or chosen.get("-r") or None

    def after_hook(self, event: str, payload: Record) -> Activity | None:
        if event == "SessionStart" and payload.get("source") == "compact":  # can come in the middle of a turn
            return None
        return super().after_hook(event, payload)

    def after_record(self, record: Record) -> Activity | None:
        if record.get("isSidechain") or record.get("isCompactSummary") or record.get("type") == "system":
            return None
        if (said := as_written(record)) is None:
            return None
        if record.get("type") == "assistant":
            if record.get("isApiErrorMessage"):
                return "failed"
            is_over = said.role == "system" or as_dict(record.get("message")).get("stop_reason") not in (
                None,
                "tool_use",
            )
            return "idle" if is_over else "working"
        if said.text.startswith("[Request interrupted") and said.role == "system":
            return "interrupted"
        return None if said.role == "system" else "working"

    def transcripts(self, session_id: str) -> Iterable[Path]:
        return self.agent.home().glob(f"projects/*/{file_name(session_id)}.jsonl")

    def status(self, pid: int) -> ProcessStatus | None:
        try:
            said = as_dict(codec.decode((self.agent.home() / f"sessions/{pid}.json").read_bytes()))
        except (OSError, ValueError):
            return None
        word, at = (
            as_string(said.get("status")),
            times.from_record(said.get("statusUpdatedAt") or said.get("updatedAt")),
        )
        return ProcessStatus(
            pid,
            started if (started := as_string(said.get("procStart"))).isdigit() else None,
            identifier(said.get("sessionId")),
            _STATUSES.get(word, "unknown"),
            at or 0,
            ": ".join(filter(None, (word, as_string(said.get("waitingFor"))))),
        )

    def statuses(self) -> Iterator[ProcessStatus]:
        for path in self.agent.home().glob("sessions/*.json"):
            if path.stem.isdecimal() and (found := self.status(int(path.stem))):
                yield found


def _new_id() -> str:
    import uuid

    return str(uuid.uuid4())


def _read_settings(given: str, cwd: Path) -> Record:
    try:
        is_inline = given.lstrip().startswith("{")
        data = given if is_inline else (cwd / os.path.expanduser(given)).read_text(encoding="utf-8-sig")
        if isinstance(settings := json.loads(data), dict):
            return settings
        cause = "it is not a JSON object"
    except (OSError, ValueError) as error:
        cause = str(error)
    raise InvalidInput(f"cannot read what --settings names: {cause}", hint="Give it JSON, or a file of JSON.")
