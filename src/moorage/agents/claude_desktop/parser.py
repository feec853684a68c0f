"""The parser of Claude Desktop's sessions: Claude Code's transcripts, and the application's own note of each."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from msgspec.structs import replace

from moorage.agents.base.parser import FileRole, ParsedRecord
from moorage.agents.base.sources import DocumentSession
from moorage.agents.claude.parser import ClaudeParser
from moorage.agents.claude_desktop import SESSIONS
from moorage.core.model import Content, SessionName
from moorage.formats import prompts, values
from moorage.formats.documents import read_settings
from moorage.formats.values import Record, as_list, digest, file_name, identifier

_DETAILS = "desktopSession"
_ADDED_TO_PROMPTS = ("uploaded_files",)


def read_details(path: Path, document: Record) -> Iterator[DocumentSession]:
    """Take only a session's title and folder. The document also has the account, and the settings of MCP servers."""
    session_id = identifier(document.get("cliSessionId"))
    transcripts = path.with_suffix("").glob(f".claude/projects/*/{file_name(session_id or '')}.jsonl")
    if session_id and SESSIONS in path.parts and any(transcripts):
        details = {"id": "details", "title": values.title(document.get("title")), "folder": _chosen_folder(document)}
        yield DocumentSession(FileRole(SessionName("claude-desktop", session_id)), [{_DETAILS: details}])


class DesktopParser(ClaudeParser):
    @staticmethod
    def content(record: Record, view: int = 0) -> Content | None:
        return _without_additions(ClaudeParser.content(record))

    @staticmethod
    def identify(agent: str, path: PurePath, first_records: Sequence[Record]) -> FileRole | None:
        return (
            _in_chosen_folder(ClaudeParser.identify(agent, path, first_records), path) if _is_transcript(path) else None
        )

    @staticmethod
    def identify_by_path(agent: str, path: PurePath) -> FileRole | None:
        return _in_chosen_folder(ClaudeParser.identify_by_path(agent, path), path) if _is_transcript(path) else None

    def parse(self, record: Record) -> ParsedRecord:
        if details := values.as_dict(record.get(_DETAILS)):
            self.facts.offer_title(values.title(details.get("title")), values.FILED)
            self.facts.cwd = values.folder(details.get("folder"))
            return ParsedRecord(fingerprint=digest(f"{self.role.session.id} {details}"))
        message = values.as_dict(record.get("message"))
        lacks_usage = record.get("type") == "assistant" and not values.as_dict(message.get("usage"))
        parsed = super().parse(record | {"message": message | {"usage": {}}} if lacks_usage and message else record)
        if lacks_usage and parsed.reply:  # a later record of the same reply may have its counts
            parsed.reply.uncounted, parsed.reply.likely_output = True, 0
        parsed.content = _without_additions(parsed.content)
        cwd = self.facts.cwd or ""
        if cwd.startswith("/sessions/") or SESSIONS in cwd:  # in its virtual machine, or its own scratch folder
            self.facts.cwd = None
        self.facts.cwd = self.role.cwd or self.facts.cwd
        return parsed


def _chosen_folder(document: Record) -> str | None:
    return values.folder(next(iter(as_list(document.get("userSelectedFolders"))), None))


def _in_chosen_folder(role: FileRole | None, transcript: PurePath) -> FileRole | None:
    """A session keeps the first folder that a sync finds, so the transcript has to give the user's choice too."""
    details = Path(transcript.as_posix().rpartition("/.claude/projects/")[0] + ".json")
    return replace(role, cwd=_chosen_folder(read_settings(details))) if role else None


def _is_transcript(path: PurePath) -> bool:
    return SESSIONS in path.parts and "/.claude/projects/" in path.as_posix()


def _without_additions(content: Content | None) -> Content | None:
    if content is None or content.role != "user" or "<uploaded_files>" not in content.text:
        return content
    typed = Content.of("user", prompts.typed_parts(content.parts, _ADDED_TO_PROMPTS) or content.parts)
    return replace(content, parts=typed.parts, text=typed.text)
