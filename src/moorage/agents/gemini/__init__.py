"""The spec of Gemini CLI."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePath

from moorage.agents.base.capabilities import Cleanup, Resume
from moorage.agents.base.sources import Documents, JsonLines
from moorage.agents.base.spec import AgentSpec, Home
from moorage.formats.values import Record, as_dict, as_string


def sandbox_folder(home: Path) -> Path:
    """Return where Gemini CLI writes its chats when it runs in the macOS sandbox."""
    return home.parent / ".cache/.gemini/tmp"


def _sandboxed_chats(home: Path, environment: Mapping[str, str]) -> list[Path]:
    return [sandbox_folder(home)]


def _is_among_chats(path: PurePath) -> bool:
    return "chats" in path.parts[-3:-1]


def _cleanup_days(settings: Record) -> int | None:
    retention = as_dict(as_dict(settings.get("general")).get("sessionRetention"))
    if retention.get("enabled") is False:
        return None
    days = re.fullmatch(r"([1-9][0-9]{0,3})d", as_string(retention.get("maxAge")))
    return int(days[1]) if days else 0


SPEC = AgentSpec(
    name="gemini",
    label="Gemini CLI",
    home=Home("~/", moved_by=["GEMINI_CLI_HOME"], subfolder=".gemini"),
    sources=[
        JsonLines("tmp", has_other_files=True),
        JsonLines(_sandboxed_chats, has_other_files=True),
        # Older versions wrote each chat as one document, in the same folders.
        Documents(None, matches=_is_among_chats, marker=b'"projectHash"', read="moorage.agents.gemini.files:read_chat"),
    ],
    parser="moorage.agents.gemini.parser:GeminiParser",
    restore="moorage.agents.gemini.restorer:GeminiRestorer",
    resume=Resume(["--resume", "{id}"], subagents=False),
    launcher="moorage.agents.gemini.launcher:GeminiLauncher",
    integration="moorage.agents.gemini.integration:GeminiIntegration",
    writer="moorage.agents.gemini.writer:GeminiWriter",
    cleanup=Cleanup(setting="general.sessionRetention.maxAge", default_days=30, days=_cleanup_days),
)
