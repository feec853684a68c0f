"""Telling whose file this is: by its content, or failing that by where it lies."""

from contextlib import closing
from pathlib import Path

from moorage.agents import AGENTS
from moorage.agents.base import FileRole, Record
from moorage.formats.json_lines import Position, Splitter
from moorage.ingest.discovery import Found
from moorage.ingest.source_files import OpenFile, Unreadable

_HEAD_RECORDS = 64
_ENOUGH_RECORDS, _ENOUGH_BYTES = 8, 16_000  # past the bookkeeping that a file can open with; each is parsed twice
_HEAD_BYTES = 160 * 2**20  # room for a first line of the greatest length


class Head:
    """A file's first records."""

    def __init__(self, file: OpenFile) -> None:
        self.records: list[Record] = []
        self.damaged = False
        splitter = Splitter(Position(), _is_record, self._note_damage)
        read = 0
        for block in file.blocks():
            read += len(block)
            for _, start, _, record in splitter.feed(block):
                self.records.append(record)
                is_plain = start > _ENOUGH_BYTES and len(self.records) >= _ENOUGH_RECORDS and _is_record(record)
                if is_plain or len(self.records) >= _HEAD_RECORDS:
                    return
            if read > _HEAD_BYTES or any(map(_is_record, self.records)):
                return
        self.records += (located[3] for located in splitter.finish())

    def _note_damage(self, line: int, data: bytes, reason: str) -> None:
        self.damaged = True
        if not self.records:
            self.records.append({})  # stands for what the file began with, which may have been its header


def side_role(file: OpenFile) -> FileRole | None:
    return next(filter(None, (agent.side_file(file.path) for agent in AGENTS.values())), None)


def transcript_role(file: OpenFile, head: Head) -> FileRole | None:
    for agent in AGENTS.values():
        if role := agent.by_content(file.path, head.records):
            return role
    return next(filter(None, (agent.by_place(file.path) for agent in AGENTS.values())), None)


def fault_of_unknown(found: Found, file: OpenFile, head: Head) -> str | None:
    """Return what to report of a file that is no agent's, or None if it is merely some other program's."""
    is_in_a_chats_folder = "chats" in file.path.parts[-3:-1]
    if file.fault or head.damaged or ((found.expected or is_in_a_chats_folder) and any(head.records)):
        labels = ", ".join(agent.label for agent in AGENTS.values())
        return file.fault or f"not a transcript of a known agent ({labels}); not kept"
    return None


def why_unreadable(found: Found) -> str | None:
    """Look at a file as a sync would, but keep nothing."""
    try:
        if found.may_hold:
            for agent in AGENTS.values():
                next(agent.held(Path(found.path)), None)
            return None
        with closing(OpenFile(found.path)) as file:
            if side_role(file) or any(agent.title_index == file.path.name for agent in AGENTS.values()):
                return None
            return None if transcript_role(file, head := Head(file)) else fault_of_unknown(found, file, head)
    except FileNotFoundError:
        return None
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    except (Unreadable, ValueError, RecursionError) as error:
        return str(error)


def _is_record(record: Record) -> bool:
    return any(agent.is_record(record) for agent in AGENTS.values())
