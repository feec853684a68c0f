"""Following the messages that a person types while Claude Code is working.

Each is logged as `enqueue`. Then `dequeue` makes it the next prompt, `popAll` puts it back in the editor, and `remove`
hands it to the turn that is under way. Newer versions also write a handed message as an attachment, and older ones
write it nowhere else.
"""

import re

from msgspec import Struct

from moorage.agents.base import Line, Record
from moorage.agents.claude.meaning import queued
from moorage.agents.values import digest, occurrence, record_digest
from moorage.model import Content, Part

_COMMAND = re.compile(r"/[\w:-]+(\s|$)")  # the program runs it, and the model never sees it
_LONGEST = 100


class _Waiting(Struct, array_like=True):
    fingerprint: int  # of its `enqueue` line
    text: str  # empty once it is erased


class Queue(Struct, omit_defaults=True):
    waiting: list[_Waiting] = []
    dequeued: int = 0  # how many have left to become the next prompt
    handed: list[int] = []  # hashes of those that are shown already, and that the model has yet to answer
    removals: dict[int, int] = {}  # how often the latest `remove` line was seen

    def follow(self, record: Record, line: Line) -> None:
        """Read a queue operation. If it hands a message to the model, `line` becomes that message."""
        operation, said = record.get("operation"), queued(record)
        if operation == "enqueue" and said:
            self.waiting = [*self.waiting, _Waiting(record_digest(record), said.text)][-_LONGEST:]
        elif operation == "dequeue":
            self.dequeued += 1
        elif operation == "popAll":
            self.waiting = []
        elif operation == "remove" and (said or "content" not in record):
            self._remove(record, said, line)

    def is_shown_already(self, said: Content) -> bool:
        """Follow a line of the conversation, and tell whether it only repeats a message that was handed over."""
        if said.role == "assistant":
            self.handed = []
        elif said.role == "user" and (key := digest(said.text.strip())) in self.handed:
            self.handed.remove(key)
            return True
        elif said.role == "user" and not said.mid_turn:
            # A prompt that did not come out of the queue shows that the queue was empty, as after a restart.
            others = [each for each in self.waiting[1:] if not each.text or each.text not in said.text]
            self.waiting, self.dequeued = (others if self.dequeued else []), 0
        elif said.role == "user":
            self.waiting = [each for each in self.waiting if each.text != said.text]
        elif self.dequeued and self.waiting and _COMMAND.match(self.waiting[0].text) and said.role == "system":
            self.waiting, self.dequeued = self.waiting[1:], 0
        return False

    def forget_text(self) -> None:
        self.waiting = [_Waiting(each.fingerprint, "") for each in self.waiting]

    def _remove(self, record: Record, said: Content | None, line: Line) -> None:
        taken = next((each for each in self.waiting if said is None or each.text == said.text), None)
        if taken:
            self.waiting.remove(taken)
        text = said.text if said else taken.text if taken else ""
        # Versions that give a reason write an attachment for each message that the model got.
        if not text or "reason" in record or _COMMAND.match(text):
            return
        line.content = Content("message", "user", [Part("text", text)], text, mid_turn=True)
        line.quotes = taken.fingerprint if taken and not said else None
        self.handed.append(digest(text.strip()))
        # Two messages that are handed over in one millisecond leave two lines that are the same.
        whole = record_digest(record)
        self.removals = {whole: self.removals.get(whole, 0)}
        line.fingerprint = occurrence(self.removals, whole)
