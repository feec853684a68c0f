"""Reading the transcripts that the editor and the command line write. They lack results, models and most times."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from moorage.agents.base.sources import SourceSession
from moorage.agents.base.steps import About, session_of
from moorage.agents.cursor import HOME, STORE, chat_folders, chat_store, editor, editor_databases, projects
from moorage.agents.cursor.conversation import Conversation
from moorage.core.model import SessionName
from moorage.formats.sqlite_rows import open_read_only
from moorage.formats.values import as_dict, file_name
from moorage.formats.whole_logs import WholeLog, head_of
from moorage.platform import app_folders


def read(path: Path, is_own: bool) -> Iterator[SourceSession]:
    if not (is_own or head_of(path).startswith('{"role":"user","message":{"content":[')):
        return
    parent_id = path.parent.parent.name if path.parent.name == "subagents" else None
    for environment in _environments(path):
        for session in _from_databases(path.stem, environment):
            session.role = replace(session.role, parent_id=session.role.parent_id or parent_id)
            yield session
            return
    log, conversation = WholeLog(path, lambda record: "role" in record or "type" in record), Conversation(path.stem)
    for record in log.records:
        conversation.message(record.get("role"), as_dict(record.get("message")))
    if conversation.steps:
        project = next((parent.parent for parent in path.parents if parent.name == "agent-transcripts"), None)
        about = About(cwd=projects.folder_of(project) if project else None, parent_id=parent_id)
        yield session_of(SessionName("cursor", path.stem), about, conversation.steps)
    log.report_damage()


def _environments(transcript: Path) -> Iterator[Mapping[str, str]]:
    """A transcript in another home folder, such as one across WSL, has its databases there, on any kind of system."""
    yield os.environ
    home = next((folder.parent for folder in transcript.parents if folder.name == ".cursor"), None)
    if home and home != app_folders.user_home(os.environ):
        for system in ("windows", "darwin", "linux"):
            yield {"HOME": str(home), "USERPROFILE": str(home), "OSTYPE": system}


def _from_databases(session_id: str, environment: Mapping[str, str]) -> Iterator[SourceSession]:
    """Yield the fuller records of a session. A database that is damaged is reported when it is synced itself."""
    home = HOME.path(environment)
    for folder in chat_folders(home, environment):
        for store in folder.glob(f"*/{file_name(session_id)}/{STORE}"):
            with suppress(OSError, ValueError):
                yield from chat_store.read(store, is_own=True)
    with suppress(OSError, ValueError), open_read_only(editor_databases(home, environment)[0]) as query:
        if editor.has_messages(query, session_id):
            yield editor.EditorSession(query, session_id)
