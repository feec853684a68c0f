"""Compaction, which replaces the older part of a context with a summary."""

import os
import secrets
from collections.abc import Callable
from typing import Any, Self

from msgspec.structs import replace

from moorage.core import codec
from moorage.core.errors import Closed, InvalidInput, Refused
from moorage.core.library_types import Entry
from moorage.formats import messages
from moorage.library import arguments, context
from moorage.library.arguments import EVERYTHING
from moorage.library.committer import Target
from moorage.library.lease import Lease
from moorage.platform.machine import host_name
from moorage.store import library_commits, library_sessions, library_writes, payloads, tags
from moorage.store.database import Transaction
from moorage.store.library_commits import Write

_SDKS_WITH_OWN_HISTORY = ("adk", "langgraph", "pydantic-ai")


class Compactor:
    """Chooses the messages to summarise, and writes the summary. `session.Compaction` is its public subclass."""

    def __init__(self, target: Target, keep: int, branch: str, ttl: float) -> None:
        self._target = target
        self._keep = arguments.whole_number(keep, "keep", 0)
        self._branch = arguments.identifier(branch, "a branch's name")
        name = f"a compaction on {host_name()} (process {os.getpid()}, {secrets.token_hex(4)})"
        self._lease = Lease(target, "compactor", name, ttl)
        self._key = secrets.token_hex(12)  # so that commit() can be repeated if its answer was lost
        self._open = self._committed = False
        self._covers = self._summarised = 0
        self.messages: list[object] = []  # those to summarise, including any earlier summary
        self.kept: list[object] = []  # the tail, which stays as it is

    def __enter__(self) -> Self:
        target = self._target
        if self._lease.fence:
            raise Closed("this compaction has been used", hint="Start another.")

        def take(transaction: Transaction) -> None:
            head = library_sessions.load(transaction, target.key, lock=True)
            library_writes.check_open(head)
            if (sdk := tags.sdk_of(transaction, head.key)) in _SDKS_WITH_OWN_HISTORY:
                hint = "Nothing was changed. Use that SDK's own way to summarise or trim its messages."
                raise Refused(f"{sdk} decides what the model sees of session {head.id}", hint=hint)
            library_commits.check_lease(head, target.fence, lambda: target.core.lease_now(transaction))
            self._lease.take(transaction)

        target.core.write(take)
        self._open = True
        try:
            current = target.read(lambda transaction, head: context.read(transaction, head, self._branch, EVERYTHING))
        except BaseException:
            self.__exit__()
            raise
        cut = context.cut(current.messages, self._keep)
        self.messages, self.kept = current.messages[:cut], current.messages[cut:]
        self._covers = current.seqs[cut - 1] if cut else 0
        self._summarised = max(self._covers, current.summary_seq)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._open and not self._committed:
            self._lease.release()
        self._open = False

    def renew(self, ttl: float | None = None) -> None:
        """Extend the lease, for a summary that is taking long."""
        self._lease.renew(ttl)

    def _write_summary(
        self, write: Callable[[list[Write], str], object], summary: Any, rotate: bool, usage: Any
    ) -> None:
        core = self._target.core
        if not self._open or self._committed:
            raise Closed("this compaction is over, or has not begun", hint="Commit once, inside its `with` block.")
        message = {"role": "user", "content": summary} if isinstance(summary, str) else summary
        packed = payloads.pack(message)
        if not summary or not _has_content(codec.as_json(message)):
            raise InvalidInput("the summary is empty", hint="Nothing was changed. Summarise again, or leave it.")
        if not self.messages:
            hint = "Nothing was changed. Commit only `if compaction.messages`."
            raise InvalidInput(f"there is nothing to summarise before the last {self._keep} messages", hint=hint)
        entry = Entry(core.new_id(), "compaction", message)
        append = library_writes.Append(entry, packed, "system", self._branch, covers=self._covers)
        append.usage = None if usage is None else replace(arguments.reply(usage), compacts=True)
        child_id = core.new_id() if rotate else None
        write([library_writes.Compact(append, self._summarised, self._lease.fence, child_id)], self._key)
        self._committed = True
        self._lease.forget()  # the commit released it


def _has_content(message: Any) -> bool:
    """Return whether a summary has content. Some providers' summaries are opaque items, which count as content."""
    if isinstance(message, dict) and ("content" in message or "parts" in message):
        return bool(messages.content(message).text.strip())
    return not isinstance(message, dict) or bool(message.keys() - {"role", "type"})
