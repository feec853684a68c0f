"""Following the messages that a person types while Claude Code is working.

Each is logged as `enqueue`. Then `dequeue` makes it the next prompt, `popAll` puts it back in the editor, and `remove`
hands it to the turn that is under way. Newer versions also write a handed message as an attachment, and older ones
write it nowhere else.
"""

import re

from msgspec import Struct

from moorage.agents.base.parser import ParsedRecord
from moorage.agents.claude.speakers import queued
from moorage.core.model import Content, Part
from moorage.formats.values import Record, digest, occurrence, record_digest

# The program runs it, and the model never sees it. A message that starts with a folder's path is none.
_COMMAND = re.compile(r"/(?!(?:tmp|var|etc|usr|opt|home|dev|bin|private)\s)[\w:-]+(\s|$)")
_LONGEST = 100
_PROMPT_LAG = 5_000  # a prompt's line can be written after that of a message which was typed right behind it


class _Waiting(Struct, array_like=True):
    fingerprint: int  # of its `enqueue` line
    text: str  # empty once it is erased
    at: int


class Queue(Struct, omit_defaults=True):
    waiting: list[_Waiting] = []
    dequeued: int = 0  # how many have left to become the next prompt
    # These two are forgotten when the model answers.
    handed: list[tuple[int, int]] = []  # the length and hash of each message that a `remove` line shows
    attached: list[int] = []  # the hash of each that an attachment shows
    removals: dict[int, int] = {}  # how often the latest `remove` line was seen

    def follow(self, record: Record, line: ParsedRecord) -> None:
        """Read a queue operation. If it hands a message to the model, `line` becomes that message."""
        operation, said = record.get("operation"), queued(record)
        if operation == "enqueue" and said:
            self.waiting = [*self.waiting, _Waiting(record_digest(record), said.text, line.at or 0)][-_LONGEST:]
        elif operation == "dequeue":
            self.dequeued += 1
        elif operation == "popAll":
            self.waiting = []
        elif operation == "remove" and (said or "content" not in record):
            self._remove(record, said, line)

    def follow_conversation(self, line: ParsedRecord, said: Content) -> None:
        """Read any other line. If it only repeats messages that were handed over, `line` becomes bookkeeping."""
        if said.role == "assistant":
            self.handed, self.attached = [], []
        elif said.role == "user" and self._take_handed(said.text.strip()):
            line.content = None
        elif said.role == "user" and said.mid_turn:
            self.waiting = [each for each in self.waiting if each.text != said.text]
            self.attached.append(digest(said.text.strip()))
        elif said.role == "user":
            self._start_turn(said.text, line.at or 0)
        elif said.role == "system" and self.dequeued and self.waiting and _COMMAND.match(self.waiting[0].text):
            self.waiting, self.dequeued = self.waiting[1:], 0

    def forget_text(self) -> None:
        self.waiting = [_Waiting(each.fingerprint, "", each.at) for each in self.waiting]

    def _take_handed(self, text: str) -> bool:
        """Cross off the handed messages that a text is made of, if it is made of nothing else."""
        left = list(self.handed)
        for length, key in self.handed:
            if digest(text[:length]) == key and not text[length : length + 1].strip():
                left.remove((length, key))
                if not (text := text[length:].lstrip()):
                    self.handed = left
                    return True
        return False

    def _start_turn(self, prompt: str, at: int) -> None:
        # A prompt that did not come out of the queue shows that the queue was empty, as after a restart.
        kept = self.waiting[1:] if self.dequeued else [each for each in self.waiting if each.at >= at - _PROMPT_LAG]
        self.waiting = [each for each in kept if not each.text or each.text not in prompt]
        self.dequeued = 0

    def _remove(self, record: Record, said: Content | None, line: ParsedRecord) -> None:
        taken = next((each for each in self.waiting if said is None or each.text == said.text), None)
        if taken:
            self.waiting.remove(taken)
        text = said.text if said else taken.text if taken else ""
        # Versions that give a reason write an attachment for each message that the model got.
        if not text or "reason" in record or _COMMAND.match(text):
            return
        if (key := digest(text.strip())) in self.attached:
            self.attached.remove(key)
            return
        line.content = Content("message", "user", [Part("text", text)], text, mid_turn=True)
        line.quotes = taken.fingerprint if taken and not said else None
        self.handed.append((len(text.strip()), key))
        # Two messages that are handed over in one millisecond leave two lines that are the same.
        whole = record_digest(record)
        self.removals = {whole: self.removals.get(whole, 0)}
        line.fingerprint = occurrence(self.removals, whole)
