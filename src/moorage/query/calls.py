"""A session's calls, with how well each used the provider's cache."""

from itertools import pairwise, zip_longest
from typing import Any

from msgspec import Struct

from moorage.core import times
from moorage.core.errors import NotFound
from moorage.core.text import count
from moorage.store import calls, request_bodies
from moorage.store.calls import CallRow
from moorage.store.database import Transaction

_MIN_CACHE_READ_SHARE = 0.9  # providers cache in blocks, so a little of what was cached may not be read
_PREFIX_FIELDS = {"model": "model", "tools": "tool list", "system": "system prompt"}
_PREFIX_FIELDS |= dict.fromkeys(("instructions", "systemInstruction"), "system prompt")
_NOT_CACHED = "x-anthropic-billing-header:"  # a block of Claude Code's system prompt that changes with each call


class NumberedCall(Struct):
    """A recorded call, with its number in the session."""

    number: int
    row: CallRow
    cache_break: str | None = None  # what changed in the request, if the call missed the cache

    @property
    def prompt_tokens(self) -> int:
        return (self.row.input or 0) + (self.row.cache_read or 0) + (self.row.cache_write or 0)

    @property
    def cached_share(self) -> float | None:
        return (self.row.cache_read or 0) / self.prompt_tokens if self.prompt_tokens else None

    def as_json(self) -> dict[str, Any]:
        row = self.row
        return {
            "number": self.number,
            "at": times.iso(row.at),
            **{name: getattr(row, name) for name in ("method", "path", "dialect", "model", "status", "error", "stop")},
            "firstByteMs": row.first_byte_ms,
            "durationMs": row.duration_ms,
            "input": row.input,
            "output": row.output,
            "cacheRead": row.cache_read,
            "cacheWrite": row.cache_write,
            "cachedShare": self.cached_share,
            "cacheBreak": self.cache_break,
        }


def numbered_calls(transaction: Transaction, session: int) -> list[NumberedCall]:
    """Return a session's calls. Where a call missed the cache, note what had changed in its request."""
    numbered = [NumberedCall(number, row) for number, row in enumerate(calls.of_session(transaction, session), 1)]
    billed = [call for call in numbered if call.prompt_tokens and not call.row.is_aside]
    for before, after in pairwise(billed):
        was_cached = (before.row.cache_read or 0) + (before.row.cache_write or 0)
        if (after.row.cache_read or 0) < was_cached * _MIN_CACHE_READ_SHARE:
            requests = [calls.bodies(transaction, call.row.key).request for call in (before, after)]
            after.cache_break = _first_change(*requests)
    return numbered


def call_details(transaction: Transaction, session: int, number: int) -> dict[str, Any]:
    """Return one call as JSON, with its request and reply."""
    numbered = numbered_calls(transaction, session)
    if not 1 <= number <= len(numbered):
        raise NotFound(f"there is no call {number}", hint=f"This session has {count(len(numbered), 'recorded call')}.")
    bodies = calls.bodies(transaction, numbered[number - 1].row.key)
    return numbered[number - 1].as_json() | {"request": bodies.request, "reply": bodies.reply}


def _first_change(before: Any, after: Any) -> str | None:
    """Describe the first difference between the start of a request and the request before it.

    If there is none, the cache had simply expired.
    """
    if before is None or after is None:
        return None
    for field, name in _PREFIX_FIELDS.items():
        if _cacheable(before.get(field)) != _cacheable(after.get(field)):
            return f"the {name} changed"
    if "previous_response_id" in after:
        return None
    for field in ("messages", "input", "contents"):
        values = before.get(field), after.get(field)
        old, new = (value if isinstance(value, list) else [value] for value in values)
        for number, (one, other) in enumerate(zip_longest(old, new[: len(old)]), 1):
            if request_bodies.piece(one)[0].body != request_bodies.piece(other)[0].body:
                return f"message {number} {'was dropped' if other is None else 'changed'}"
    return None


def _cacheable(value: Any) -> Any:
    """Return a request's field without the parts that do not affect caching."""
    if isinstance(value, list):
        return [
            _cacheable(item) for item in value if not (isinstance(item, dict) and _NOT_CACHED in str(item.get("text")))
        ]
    return {name: item for name, item in value.items() if name != "cache_control"} if isinstance(value, dict) else value
