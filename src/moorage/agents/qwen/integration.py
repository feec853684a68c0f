"""Where Qwen Code keeps its MCP servers, its status line and its hooks."""

from pathlib import Path

from moorage.agents.base.integration import SERVER_NAME, Integration, Setting, hook_entry, server_entry, shell_line
from moorage.agents.base.spec import Home
from moorage.formats.values import Record, as_string

_SETTINGS_FOLDER = Home("~/.qwen", moved_by=["QWEN_HOME"])  # QWEN_RUNTIME_DIR moves only the history


class QwenIntegration(Integration):
    def mcp_server(self, command: list[str]) -> Setting:
        return Setting(self._settings(), ("mcpServers", SERVER_NAME), server_entry(command))

    def status_line(self, command: list[str]) -> Setting:
        entry = {"type": "command", "command": shell_line([*command, "--agent", self.agent.name])}
        return Setting(self._settings(), ("ui", "statusLine"), entry)

    def prompt_hook(self, command: list[str]) -> Setting:
        return Setting(self._settings(), ("hooks", "UserPromptSubmit"), hook_entry(command), is_list_item=True)

    def hook_prompt(self, payload: Record) -> str:
        # The hook also fires after a tool call, and then `prompt` is not what the user typed.
        return as_string(payload.get("submitted_prompt"))

    def _settings(self) -> Path:
        return _SETTINGS_FOLDER.path(self.agent.environment) / "settings.json"
