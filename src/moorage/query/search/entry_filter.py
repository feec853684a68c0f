"""Narrowing a search to what one speaker said, to one tool, or to the calls that failed."""

from typing import Literal

from msgspec import Struct

from moorage.core.model import Part
from moorage.store import entries
from moorage.store.database import Transaction
from moorage.store.events import Event, EventReader

SearchRole = Literal["user", "assistant", "command", "output"]

_PAIRED_WITHIN = 50  # entries between a call and its result, at most


class EntryFilter(Struct, frozen=True):
    role: SearchRole | None = None
    tool: str | None = None  # its calls and their output
    failed: bool = False  # the calls that failed, and their output

    def stored_roles(self) -> list[str] | None:
        """Return the roles that an entry can have if it passes, or None if it can have any."""
        if self.role in ("user", "assistant"):
            return [str(self.role)]
        return {"command": ["assistant"], "output": ["tool", "user", "assistant"]}.get(self.role or "")


class PartPicker:
    """Picks the parts of an event that pass a filter. One entry can hold a reply, a call and its result."""

    def __init__(self, transaction: Transaction, reader: EventReader, only: EntryFilter) -> None:
        self._transaction = transaction
        self._reader = reader
        self._only = only
        self.is_narrowing = only != EntryFilter()

    def text(self, agent: str, event: Event) -> str:
        """Return the text of the parts that pass."""
        if not self.is_narrowing or event.content is None:
            return "" if self.is_narrowing else event.text
        return "\n".join(part.text for part in event.content.parts if self._passes(agent, event, part))

    def _passes(self, agent: str, event: Event, part: Part) -> bool:
        only = self._only
        if only.role and only.role != role_of(event, part):
            return False
        if not (only.tool or only.failed):
            return True
        if part.kind not in ("call", "result"):
            return False
        if only.tool:
            call = part if part.kind == "call" else self._counterpart(agent, event, part)
            if call is None or call.name.casefold() != only.tool.casefold():
                return False
        if only.failed:
            result = part if part.kind == "result" else self._counterpart(agent, event, part)
            return result is not None and result.failed
        return True

    def _counterpart(self, agent: str, event: Event, part: Part) -> Part | None:
        """Return a call's result, or a result's call."""
        row = event.row
        if part.kind == "call":
            rows = entries.after(self._transaction, row.session, row.seq - 1, _PAIRED_WITHIN, bookkeeping=False)
        else:
            rows = entries.before(self._transaction, row.session, row.seq + 1, _PAIRED_WITHIN, bookkeeping=False)[::-1]
        wanted = "result" if part.kind == "call" else "call"
        contents = (self._reader.event(agent, near).content for near in rows)
        parts = (other for content in contents if content for other in content.parts)
        return next((other for other in parts if other.kind == wanted and other.call_id == part.call_id), None)


def role_of(event: Event, part: Part) -> str | None:
    """Return the search role of one part of an event, or None if it has none, as thinking and notices do."""
    role = event.content.role if event.content else None
    if part.kind == "text":
        return "output" if role == "tool" else role
    return {"call": "command", "result": "output"}.get(part.kind)
