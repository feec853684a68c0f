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

_SLACK = 0.9  # providers cache in blocks, so a little of what was cached may not be read
_PREFIX = {"model": "model", "tools": "tool list", "system": "system prompt"}
_PREFIX |= dict.fromkeys(("instructions", "systemInstruction"), "system prompt")
_NOT_CACHED = "x-anthropic-billing-header:"  # a block of Claude Code's system prompt that changes with each call


class Listed(Struct):
    number: int
    row: CallRow
    cache_break: str | None = None  # what had changed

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


def listed(transaction: Transaction, session: int) -> list[Listed]:
    found = [Listed(number, row) for number, row in enumerate(calls.of_session(transaction, session), 1)]
    billed = [each for each in found if each.prompt_tokens and not each.row.is_aside]
    for before, after in pairwise(billed):
        was_cached = (before.row.cache_read or 0) + (before.row.cache_write or 0)
        if (after.row.cache_read or 0) < was_cached * _SLACK:
            after.cache_break = _change(*(calls.bodies(transaction, each.row.key)[0] for each in (before, after)))
    return found


def detailed(transaction: Transaction, session: int, number: int) -> dict[str, Any]:
    """One call, with its request and reply."""
    found = listed(transaction, session)
    if not 1 <= number <= len(found):
        raise NotFound(f"there is no call {number}", hint=f"This session has {count(len(found), 'recorded call')}.")
    request, reply = calls.bodies(transaction, found[number - 1].row.key)
    return found[number - 1].as_json() | {"request": request, "reply": reply}


def _change(before: Any, after: Any) -> str | None:
    """The first thing in which a request does not start as the one before it did. With none, the cache had expired."""
    if before is None or after is None:
        return None
    for field, name in _PREFIX.items():
        if _cached(before.get(field)) != _cached(after.get(field)):
            return f"the {name} changed"
    for field in () if "previous_response_id" in after else ("messages", "input", "contents"):
        old, new = (value if isinstance(value := each.get(field), list) else [value] for each in (before, after))
        for number, (one, other) in enumerate(zip_longest(old, new[: len(old)]), 1):
            if request_bodies.piece(one)[0].body != request_bodies.piece(other)[0].body:
                return f"message {number} {'was dropped' if other is None else 'changed'}"
    return None


def _cached(value: Any) -> Any:
    if isinstance(value, list):
        return [
            _cached(each) for each in value if not (isinstance(each, dict) and _NOT_CACHED in str(each.get("text")))
        ]
    return {name: each for name, each in value.items() if name != "cache_control"} if isinstance(value, dict) else value
