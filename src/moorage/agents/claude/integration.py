"""Where Claude Code keeps its MCP servers, its status line and its hooks."""

from moorage.agents.base.integration import SERVER_NAME, Integration, Setting, hook_entry, server_entry, shell_line
from moorage.agents.base.spec import Home


class ClaudeIntegration(Integration):
    def mcp_server(self, command: list[str]) -> Setting:
        # This file is beside Claude Code's folder, unless that folder has been moved.
        folder = Home("~/", self.agent.variables()).path(self.agent.environment)
        return Setting(folder / ".claude.json", ("mcpServers", SERVER_NAME), {"type": "stdio", **server_entry(command)})

    def status_line(self, command: list[str]) -> Setting:
        entry = {"type": "command", "command": shell_line(command)}
        return Setting(self.agent.home() / "settings.json", ("statusLine",), entry)

    def prompt_hook(self, command: list[str]) -> Setting:
        keys = ("hooks", "UserPromptSubmit")
        return Setting(self.agent.home() / "settings.json", keys, hook_entry(command), is_list_item=True)
