"""How `moorage setup` adds Moorage to an agent's settings, and how the agent talks to the prompt hook."""

import json
from pathlib import Path
from typing import Any

from msgspec import Struct

from moorage.agents.base.agent import Agent
from moorage.core.errors import Refused
from moorage.formats.values import Record, as_string
from moorage.platform import shell_lines

SERVER_NAME = "moorage"
HOOK_TIMEOUT_SECONDS = 5  # the hook gives up by itself long before this


class Setting(Struct, frozen=True, tag="setting"):
    """A value to add to a settings file. The file's suffix says whether it is JSON, TOML or YAML."""

    file: Path
    keys: tuple[str, ...]
    value: Any
    is_list_item: bool = False  # the keys lead to a list, and the value joins its items
    other_keys: tuple[str, ...] = ()  # a second place from which the agent reads the same setting
    next_step: str | None = None  # what the user has to do before the agent uses it


class PluginFile(Struct, frozen=True, tag="plugin"):
    """A whole file of Moorage's own, in a folder from which the agent loads plugins."""

    file: Path
    text: str


Addition = Setting | PluginFile


class Integration:
    """Says what to add to one agent. Each method takes the command to run, and returns None if the agent lacks that."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def mcp_server(self, command: list[str]) -> Addition | None:
        return None

    def status_line(self, command: list[str]) -> Addition | None:
        return None

    def prompt_hook(self, command: list[str]) -> Addition | None:
        return None

    def hook_prompt(self, payload: Record) -> str:
        """Return what the user typed, from the JSON that the agent gives the prompt hook."""
        return as_string(payload.get("prompt"))

    def hook_answer(self, text: str) -> Record:
        """Return the JSON that makes the agent pass a text on to its model."""
        return {"hookSpecificOutput": {"hookEventName": "UserPromptSubmit", "additionalContext": text}}


def server_entry(command: list[str]) -> Record:
    """Return an MCP server's entry, in the shape that most agents share."""
    return {"command": command[0], "args": command[1:]}


def hook_entry(command: list[str], timeout: int = HOOK_TIMEOUT_SECONDS) -> Record:
    """Return a hook's entry, in the shape that Claude Code began and others share."""
    # An older Moorage lacks the command and exits with status 2, which would make the agent discard the prompt.
    line = shell_lines.ignoring_failure(shell_line(command))
    return {"hooks": [{"type": "command", "command": line, "timeout": timeout}]}


def shell_line(command: list[str]) -> str:
    """Return a command as the one text that a hook or a status line takes."""
    if line := shell_lines.for_hook(command):
        return line
    hint = "Install Moorage, and keep its data, in folders whose paths have no space or symbol."
    raise Refused(f"not every shell on Windows could run {' '.join(command)}", hint=hint)


def plugin_text(template: Path, command: list[str]) -> str:
    """Return a JavaScript template with the command filled in."""
    return template.read_text("utf-8").replace('["COMMAND"]', json.dumps(command))
