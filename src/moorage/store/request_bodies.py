"""Requests and replies in pieces, each kept once however many calls repeat it.

A piece is a blob. A request's messages are a chain of links, each to a piece and to the link before it, so a call adds
only what is new in it, and an edited history is a branch.
"""

from typing import Any

from msgspec import msgpack
from xxhash import xxh3_64_intdigest

from moorage.store import payloads
from moorage.store.database import Transaction
from moorage.store.payloads import BlobReferences, Packed

_CHAIN = """
WITH RECURSIVE chain (parent, trimmed, body, depth) AS (
    SELECT parent, trimmed, body, 0 FROM links WHERE session = ? AND node = ?
    UNION ALL
    SELECT l.parent, l.trimmed, l.body, depth + 1 FROM chain CROSS JOIN links l
    WHERE l.session = ? AND l.node = chain.parent
)
SELECT trimmed, body FROM chain ORDER BY depth DESC
"""


def piece(message: Any) -> tuple[Packed, bytes | None]:
    """A message without what clients change from one request to the next; and that, to be put back."""
    trim: dict[str, Any] = {}
    if isinstance(message, dict) and isinstance(blocks := message.get("content"), list):
        marked = {at: each["cache_control"] for at, each in enumerate(blocks) if _has(each, "cache_control")}
        blocks = [_without(each, "cache_control") if at in marked else each for at, each in enumerate(blocks)]
        is_text = len(blocks) == 1 and _has(blocks[0], "text") and _without(blocks[0], "text") == {"type": "text"}
        is_text = is_text and isinstance(blocks[0]["text"], str)
        message = message | {"content": blocks[0]["text"] if is_text else blocks}
        trim = {name: value for name, value in (("block", is_text), ("cache", list(marked.items()))) if value}
    blobs: dict[bytes, bytes] = {}
    return payloads.pack_with(payloads.apart(_in_order(message), blobs), blobs), msgpack.encode(trim) if trim else None


def add_messages(transaction: Transaction, session: int, messages: list[Any], blob_refs: BlobReferences) -> int:
    """Returns the last link."""
    links, node = {}, 0
    for packed, trim in map(piece, messages):
        parent, node = node, xxh3_64_intdigest(str(node).encode() + packed.body + (trim or b"")) >> 1
        links[node] = (parent, trim, packed)
    for (known,) in transaction.rows(
        "SELECT node FROM links WHERE session = ? AND node = ANY(?)", session, list(links)
    ):
        del links[known]
    rows = [(session, at, parent, trim, blob_refs.add(new), new.body) for at, (parent, trim, new) in links.items()]
    transaction.insert("links", ("session", "node", "parent", "trimmed", "blobs", "body"), rows)
    return node


def envelope(request: dict[str, Any] | None, field: str, answered: list[Any]) -> Packed:
    """All of a call but its request's messages."""
    blobs: dict[bytes, bytes] = {}
    reply = []
    for packed, trim in map(piece, answered):
        blobs |= packed.blobs or {}
        reply.append([trim, payloads.reference(packed)])
    if request is None:
        return payloads.pack_with([field, None, {}, reply], blobs)
    rest = _without(request, field) if isinstance(request.get(field), list) else dict(request)
    # These are large and seldom change. Of a system prompt, one block can change with every call.
    large = {name: rest.pop(name) for name in ("system", "instructions", "systemInstruction", "tools") if name in rest}
    apart = {
        name: [payloads.apart(each, blobs) for each in value]
        if name == "system" and isinstance(value, list)
        else payloads.apart(value, blobs)
        for name, value in large.items()
    }
    return payloads.pack_with([field, payloads.apart(rest, blobs), apart, reply], blobs)


def load(transaction: Transaction, session: int, body: bytes, last_link: int | None) -> tuple[Any, list[Any]]:
    """A call's request, or None if that was not kept; and its reply."""
    decode = payloads.decoder(transaction)
    field, rest, large, reply = decode(body)
    request = None if rest is None else rest | large
    if request is not None and last_link is not None:
        chain = transaction.rows(_CHAIN, session, last_link, session)
        request[field] = [_put_back(decode(linked), trim) for trim, linked in chain]
    return request, [_put_back(message, trim) for trim, message in reply]


def _put_back(message: Any, trim: bytes | None) -> Any:
    taken = msgpack.decode(trim) if trim else {}
    if taken.get("block"):
        message["content"] = [{"type": "text", "text": message["content"]}]
    for at, control in taken.get("cache", ()):
        message["content"][at]["cache_control"] = control
    return message


def _has(block: object, key: str) -> bool:
    return isinstance(block, dict) and key in block


def _without(block: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in block.items() if name != key}


def _in_order(value: Any) -> Any:
    """A client can repeat a reply with its keys in another order."""
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value)}
    return list(map(_in_order, value)) if isinstance(value, list) else value
