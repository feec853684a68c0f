"""Reading sessions out of OpenCode's JSON files: its exports, and the tree that it used before it had a database."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from moorage.agents.base.parser import FileRole
from moorage.agents.base.sources import DocumentSession, SourceSession
from moorage.agents.opencode import is_in_tree, version1, version2
from moorage.core.model import SessionName
from moorage.formats.documents import read_json
from moorage.formats.values import Record, as_dict, as_list, as_string, identifier


def read_export(path: Path, export: Record) -> Iterator[SourceSession]:
    info = as_dict(export.get("info"))
    if identifier(info.get("id")) and "messages" in export:
        to_records = version2.records if "location" in info else version1.records
        yield DocumentSession(_role(info), map(as_dict, as_list(export["messages"])), partial(to_records, info))


def read_tree(path: Path, info: Record) -> Iterator[SourceSession]:
    if is_in_tree(path) and identifier(info.get("id")):
        yield DocumentSession(_role(info), _messages_in_tree(path), partial(version1.records, info))


def _role(info: Record) -> FileRole:
    return FileRole(SessionName("opencode", info["id"]))


def _messages_in_tree(session: Path) -> Iterator[Record]:
    storage = session.parents[2]
    for message in _documents_in(storage / "message" / session.stem):
        message_id = Path(as_string(message.get("id")) or "-").name
        yield {"info": message, "parts": _documents_in(storage / "part" / message_id)}


def _documents_in(folder: Path) -> list[Record]:
    return [read_json(path, b"", is_expected=True) for path in sorted(folder.glob("*.json"))]
