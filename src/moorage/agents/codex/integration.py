"""Where Codex keeps its MCP servers and its hooks. Its status line cannot run a command."""

from moorage.agents.base.integration import SERVER_NAME, Integration, Setting, hook_entry, server_entry


class CodexIntegration(Integration):
    def mcp_server(self, command: list[str]) -> Setting:
        return Setting(self.agent.home() / "config.toml", ("mcp_servers", SERVER_NAME), server_entry(command))

    def prompt_hook(self, command: list[str]) -> Setting:
        return Setting(
            self.agent.home() / "hooks.json",
            ("hooks", "UserPromptSubmit"),
            hook_entry(command),
            is_list_item=True,
            next_step="Codex runs the hook only after you have trusted it. It asks when you next start it.",
        )
