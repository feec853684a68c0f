"""Where OpenCode keeps its MCP servers. It has no hooks in its settings, so the prompt hook is a plugin."""

from pathlib import Path

from moorage.agents.base.integration import SERVER_NAME, Integration, PluginFile, Setting, plugin_text
from moorage.agents.base.spec import Home

_SETTINGS_FOLDER = Home("~/.config", moved_by=["XDG_CONFIG_HOME"], subfolder="opencode")


class OpenCodeIntegration(Integration):
    def mcp_server(self, command: list[str]) -> Setting:
        folder = _SETTINGS_FOLDER.path(self.agent.environment)
        with_comments = folder / "opencode.jsonc"
        file = with_comments if with_comments.exists() else folder / "opencode.json"
        # OpenCode 2 keeps its servers one level deeper, but also reads them from where OpenCode 1 does.
        entry = {"type": "local", "command": command}
        return Setting(file, ("mcp", SERVER_NAME), entry, other_keys=("mcp", "servers", SERVER_NAME))

    def prompt_hook(self, command: list[str]) -> PluginFile:
        text = plugin_text(Path(__file__).with_name("recall.js"), command)
        return PluginFile(_SETTINGS_FOLDER.path(self.agent.environment) / "plugins/moorage-recall.js", text)
