"""Where Hermes keeps its MCP servers and its hooks."""

from moorage.agents.base.integration import (
    HOOK_TIMEOUT_SECONDS,
    SERVER_NAME,
    Integration,
    Setting,
    server_entry,
    shell_line,
)
from moorage.formats.values import Record, as_dict, as_string


class HermesIntegration(Integration):
    def mcp_server(self, command: list[str]) -> Setting:
        return Setting(self.agent.home() / "config.yaml", ("mcp_servers", SERVER_NAME), server_entry(command))

    def prompt_hook(self, command: list[str]) -> Setting:
        return Setting(
            self.agent.home() / "config.yaml",
            ("hooks", "pre_llm_call"),
            {"command": shell_line(command), "timeout": HOOK_TIMEOUT_SECONDS},
            is_list_item=True,
            next_step="Hermes runs the hook only after you have allowed it. It asks when you next start it.",
        )

    def hook_prompt(self, payload: Record) -> str:
        return as_string(as_dict(payload.get("extra")).get("user_message"))

    def hook_answer(self, text: str) -> Record:
        return {"context": text}
