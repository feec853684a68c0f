"""Where pi keeps its MCP servers. It has no hooks in its settings, so the prompt hook is an extension."""

from pathlib import Path

from moorage.agents.base.integration import SERVER_NAME, Integration, PluginFile, Setting, plugin_text, server_entry


class PiIntegration(Integration):
    def mcp_server(self, command: list[str]) -> Setting:
        return Setting(self.agent.home() / "mcp.json", ("mcpServers", SERVER_NAME), server_entry(command))

    def prompt_hook(self, command: list[str]) -> PluginFile:
        text = plugin_text(Path(__file__).with_name("recall.js"), command)
        return PluginFile(self.agent.home() / "extensions/moorage-recall.js", text)
