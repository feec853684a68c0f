"""Following the messages that a person types while Claude Code is working.

Each is logged as `enqueue`. Then `dequeue` makes it the next prompt, `popAll` puts it back in the editor, and `remove`
hands it to the turn that is under way. Newer versions also write a handed message as an attachment, and older ones
write it nowhere else.
"""

import re

from msgspec import Struct

from moorage.agents.base.parser import ParsedRecord
from moorage.agents.claude.speakers import queued_message
from moorage.core.model import Content, Part
from moorage.formats.values import Record, digest, occurrence, record_digest

# A slash command, which the model never sees. A message that starts with a folder's path is not one.
_COMMAND = r"/(?!(?:tmp|var|etc|usr|opt|home|dev|bin|private)\s)[\w:-]+(\s|$)"
_MAX_WAITING = 100
_PROMPT_LAG_MS = 5_000  # a prompt's record can be written after that of a message that was typed just after it


class _QueuedMessage(Struct, array_like=True):
    fingerprint: int  # the fingerprint of its `enqueue` record
    text: str  # empty once it is erased
    at: int


class Queue(Struct, omit_defaults=True):
    """The state of Claude Code's message queue, which is saved with the parser's state."""

    waiting: list[_QueuedMessage] = []
    dequeued: int = 0  # how many have left to become the next prompt
    # These two are forgotten when the model answers.
    handed: list[tuple[int, int]] = []  # the length and hash of each message in a `remove` record
    attached: list[int] = []  # the hash of each message in an attachment
    removals: dict[int, int] = {}  # how often the latest `remove` record was seen

    def track_operation(self, record: Record, parsed: ParsedRecord) -> None:
        """Apply a queue operation. If it delivers a message to the model, `parsed` becomes that message."""
        operation = record.get("operation")
        content = queued_message(record)
        if operation == "enqueue" and content:
            self.waiting = [*self.waiting, _QueuedMessage(record_digest(record), content.text, parsed.at or 0)][
                -_MAX_WAITING:
            ]
        elif operation == "dequeue":
            self.dequeued += 1
        elif operation == "popAll":
            self.waiting = []
        elif operation == "remove" and (content or "content" not in record):
            self._remove(record, content, parsed)

    def track_content(self, parsed: ParsedRecord, content: Content) -> None:
        """Apply any other record. If it only repeats messages that were delivered, `parsed` becomes bookkeeping."""
        if content.role == "assistant":
            if self.handed or self.attached:
                self.handed, self.attached = [], []
        elif content.role == "user" and self._take_handed(content.text.strip()):
            parsed.content = None
        elif content.role == "user" and content.mid_turn:
            self.waiting = [message for message in self.waiting if message.text != content.text]
            self.attached.append(digest(content.text.strip()))
        elif content.role == "user":
            self._start_turn(content.text, parsed.at or 0)
        elif content.role == "system" and self.dequeued and self.waiting and re.match(_COMMAND, self.waiting[0].text):
            self.waiting, self.dequeued = self.waiting[1:], 0

    def forget_text(self) -> None:
        self.waiting = [_QueuedMessage(message.fingerprint, "", message.at) for message in self.waiting]

    def _take_handed(self, text: str) -> bool:
        """Tell whether the text consists only of delivered messages, and if so remove them from `handed`."""
        remaining = list(self.handed)
        for length, text_hash in self.handed:
            if digest(text[:length]) == text_hash and not text[length : length + 1].strip():
                remaining.remove((length, text_hash))
                text = text[length:].lstrip()
                if not text:
                    self.handed = remaining
                    return True
        return False

    def _start_turn(self, prompt: str, at: int) -> None:
        # A prompt that did not come out of the queue shows that the queue was empty, as after a restart.
        if self.dequeued:
            remaining = self.waiting[1:]
        else:
            remaining = [message for message in self.waiting if message.at >= at - _PROMPT_LAG_MS]
        self.waiting = [message for message in remaining if not message.text or message.text not in prompt]
        self.dequeued = 0

    def _remove(self, record: Record, content: Content | None, parsed: ParsedRecord) -> None:
        removed = next((message for message in self.waiting if content is None or message.text == content.text), None)
        if removed:
            self.waiting.remove(removed)
        source = content or removed
        text = source.text if source else ""
        # Versions that give a reason write an attachment for each message that the model got.
        if not text or "reason" in record or re.match(_COMMAND, text):
            return
        text_hash = digest(text.strip())
        if text_hash in self.attached:
            self.attached.remove(text_hash)
            return
        parsed.content = Content("message", "user", [Part("text", text)], text, mid_turn=True)
        parsed.quotes = removed.fingerprint if removed and not content else None
        self.handed.append((len(text.strip()), text_hash))
        # Two messages that are delivered in the same millisecond leave two identical records.
        record_hash = record_digest(record)
        self.removals = {record_hash: self.removals.get(record_hash, 0)}
        parsed.fingerprint = occurrence(self.removals, record_hash)
