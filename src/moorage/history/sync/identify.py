"""Telling whose file this is: by its content, or failing that by where it lies."""

from moorage.agents import AGENTS
from moorage.agents.base import FileRole, Record
from moorage.history.sync.opening import OpenFile
from moorage.history.sync.records import Position, Splitter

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


def _is_record(record: Record) -> bool:
    return any(agent.is_record(record) for agent in AGENTS.values())
