"""The spec of Codex."""

from pathlib import Path

from moorage.agents.base.capabilities import FileChain, QuotaReports, RequestIdentity, Resume, Wire
from moorage.agents.base.sources import JsonLines, TitleIndex
from moorage.agents.base.spec import AgentSpec, Home
from moorage.core import codec
from moorage.core.model import SessionName
from moorage.formats.values import as_dict, identifier


def _unarchive(home: Path, session_id: str, transcript: Path) -> list[str] | None:
    # Codex's database also knows that a session is archived, so moving the file would not be enough.
    return ["unarchive", session_id] if transcript.is_relative_to(home / "archived_sessions") else None


def _identify_request(thread_id: str | None, parent_id: str | None, metadata: str | None) -> RequestIdentity | None:
    if thread_id is None or not identifier(thread_id):
        return None
    makes_a_title = as_dict(codec.decode_if_json(metadata)).get("thread_source") == "thread_title"
    return RequestIdentity(SessionName("codex", thread_id), identifier(parent_id), is_auxiliary=makes_a_title)


SPEC = AgentSpec(
    name="codex",
    label="Codex",
    home=Home("~/.codex", moved_by=["CODEX_HOME"]),
    sources=[
        JsonLines("sessions"),
        JsonLines("archived_sessions"),
        TitleIndex("session_index.jsonl", id_field="id", title_field="thread_name"),
    ],
    parser="moorage.agents.codex.parser:CodexParser",
    file_chain=FileChain(
        file_id="moorage.agents.codex.files:rollout_id", base="moorage.agents.codex.files:base_of_file"
    ),
    restore="moorage.agents.codex.restorer:CodexRestorer",
    resume=Resume(["resume", "--cd", "{folder}", "{id}"], prepare=_unarchive),
    launcher="moorage.agents.codex.launcher:CodexLauncher",
    integration="moorage.agents.codex.integration:CodexIntegration",
    writer="moorage.agents.codex.writer:CodexWriter",
    quota=QuotaReports(
        parse="moorage.agents.codex.quota:parse_quotas",
        in_transcripts=True,
        hint="Codex writes a subscription's quota into each session.",
    ),
    wire=Wire(["thread-id", "x-codex-parent-thread-id", "x-codex-turn-metadata"], _identify_request),
)
