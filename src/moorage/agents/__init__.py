"""Everything that is specific to one agent.

Each module or folder here, other than `base`, is an agent, and defines a `SPEC`. Another package can add an agent
through the entry point `moorage.agents`, using the names below. docs/new-agent.md is the guide.
"""

from moorage.agents.base.capabilities import Resume
from moorage.agents.base.parser import FileRole, ParsedRecord, TranscriptParser
from moorage.agents.base.registry import AGENTS
from moorage.agents.base.sources import Documents, DocumentSession, JsonLines, SourceSession, SqliteRows, TextFiles
from moorage.agents.base.spec import AgentSpec, Home
from moorage.core.model import Content, Part, Reply, SessionName
from moorage.formats import values
from moorage.formats.values import Record

__all__ = [
    "AGENTS",
    "AgentSpec",
    "Content",
    "DocumentSession",
    "Documents",
    "FileRole",
    "Home",
    "JsonLines",
    "ParsedRecord",
    "Part",
    "Record",
    "Reply",
    "Resume",
    "SessionName",
    "SourceSession",
    "SqliteRows",
    "TextFiles",
    "TranscriptParser",
    "values",
]
