"""The context that a model should see, and the points at which a conversation may be cut."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

from moorage.core import codec
from moorage.formats import messages
from moorage.store import payloads, tree
from moorage.store.database import Transaction
from moorage.store.library_sessions import Head

_KINDS = ["message", "compaction", "branch_summary"]


class Context(Struct):
    messages: list[Any]  # oldest first
    seqs: list[int]  # for a summary, that of the last entry that it covers
    summary_seq: int = 0


def read(transaction: Transaction, head: Head, branch: str, limit: int) -> Context:
    """Return the last `limit` messages of the context: the newest summary, the tail that it kept, and all after."""
    top = tree.tip(transaction, head, branch)
    rows = tree.scan(
        transaction, head.key, tree.spans(transaction, head, top), tree.BRIEF, kinds=_KINDS, expected=limit + 1
    )
    bodies: list[bytes] = []
    seqs: list[int] = []
    summary, summary_seq, floor, is_cut = b"", 0, 0, False
    for row in rows:
        if row.seq <= floor:
            break
        if row.kind == "compaction":
            if not summary:
                summary, summary_seq, floor = row.body, row.seq, row.covers
        elif len(seqs) >= limit:
            is_cut = True
            break
        else:
            bodies.append(row.body)
            seqs.append(row.seq)
    tail = payloads.decode_all(transaction, bodies[::-1])
    start = orphaned_prefix_length(tail) if is_cut or summary else 0
    context = Context(tail[start:], seqs[::-1][start:], summary_seq)
    if summary and len(tail) < limit:
        context.messages.insert(0, payloads.decoder(transaction)(summary))
        context.seqs.insert(0, floor)
    return context


def orphaned_prefix_length(tail: list[Any]) -> int:
    """Count the messages to drop from a tail, so that it does not start with results whose calls were cut off."""
    start = 0
    called: set[str] = set()
    for index, message in enumerate(tail):
        role = messages.role(message)
        if role == "tool":
            if called and called.issuperset(filter(None, _call_ids(message, "result"))):
                # Results come together, so the first whole exchange ends where they do.
                if not any(map(_is_result, tail[index + 1 : index + 2])):
                    break
            else:
                start, called = index + 1, set()
        elif role == "assistant" and _is_followed_by_results(tail, index):
            calls = set(_call_ids(message, "call"))
            if not calls:
                break
            called |= calls
        else:
            break
    return start


def _is_followed_by_results(tail: list[Any], index: int) -> bool:
    """Return whether tool results come next. This checks only roles, so most reads never parse a message."""
    roles = (messages.role(message) for message in islice(tail, index + 1, None))
    return next((role for role in roles if role != "assistant"), None) == "tool"


def cut(context: list[Any], keep: int) -> int:
    """Return where the kept tail starts: `keep` from the end, or earlier so that no call is parted from its result."""
    at = max(len(context) - keep, 0)
    unanswered: dict[str, int] = {}
    # For each message, the earliest call that it or a later message answers.
    first_call = [len(context)] * (len(context) + 1)
    exchange = 0  # where the calls and results that end the context start
    for index, message in enumerate(context):
        calls = list(_call_ids(message, "call"))
        unanswered.update((call_id, index) for call_id in calls if call_id)
        first_call[index] = min(
            (unanswered.pop(call_id, index) for call_id in _call_ids(message, "result")), default=index
        )
        exchange = exchange if calls or _is_result(message) else index + 1
    first_call[-1] = min((index for index in unanswered.values() if index >= exchange), default=len(context))
    for index in reversed(range(len(context))):
        first_call[index] = min(first_call[index], first_call[index + 1])
    while at > 0 and (
        first_call[at] < at or _needs_next(context[at - 1]) or (at < len(context) and _is_result(context[at]))
    ):
        at -= 1
    return at


def _is_result(message: Any) -> bool:
    return messages.role(message) == "tool"


def _needs_next(message: Any) -> bool:
    """Return whether a message must stay with the next: a call, or a reasoning item, as providers require."""
    is_reasoning = isinstance(message, dict) and message.get("type") == "reasoning"
    return is_reasoning or any(True for _ in _call_ids(message, "call"))


def _call_ids(message: Any, kind: str) -> Iterator[str]:
    return (part.call_id for part in messages.parts(codec.as_json(message)) if part.kind == kind)
