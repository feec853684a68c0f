"""All that is specific to one agent. A new agent is one module or folder here, and a line in `AGENTS`."""

from moorage.agents.base import Agent
from moorage.agents.claude import Claude
from moorage.agents.codex import Codex
from moorage.agents.gemini import Gemini
from moorage.agents.hermes import Hermes
from moorage.agents.opencode import OpenCode
from moorage.agents.pi import Pi
from moorage.agents.qwen import Qwen

AGENTS: dict[str, Agent] = {
    agent.name: agent for agent in (Claude(), Codex(), Pi(), Gemini(), OpenCode(), Hermes(), Qwen())
}
