"""Where Gemini CLI keeps its MCP servers and its hooks. Its footer cannot run a command."""

from moorage.agents.base.integration import (
    HOOK_TIMEOUT_SECONDS,
    SERVER_NAME,
    Integration,
    Setting,
    hook_entry,
    server_entry,
)
from moorage.formats.values import Record

_EVENT = "BeforeAgent"


class GeminiIntegration(Integration):
    def mcp_server(self, command: list[str]) -> Setting:
        return Setting(self.agent.home() / "settings.json", ("mcpServers", SERVER_NAME), server_entry(command))

    def prompt_hook(self, command: list[str]) -> Setting:
        entry = hook_entry(command, HOOK_TIMEOUT_SECONDS * 1000)  # Gemini CLI counts in milliseconds
        return Setting(self.agent.home() / "settings.json", ("hooks", _EVENT), entry, is_list_item=True)

    def hook_answer(self, text: str) -> Record:
        return {"hookSpecificOutput": {"hookEventName": _EVENT, "additionalContext": text}}
