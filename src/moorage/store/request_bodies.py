"""The storage of requests and replies in pieces, each stored once however many calls repeat it.

A piece is a blob. A request's messages are a chain of links, each to a piece and to the link before it, so a call adds
only what is new in it, and an edited history is a branch.
"""

from typing import Any

from msgspec import Struct, msgpack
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
    """Pack a message without the details that clients vary between requests. Return those too, to be restored later."""
    trim: dict[str, Any] = {}
    blocks = message.get("content") if isinstance(message, dict) else None
    if isinstance(blocks, list):
        cache_controls = {
            index: block["cache_control"] for index, block in enumerate(blocks) if _has(block, "cache_control")
        }
        blocks = [
            _without(block, "cache_control") if index in cache_controls else block for index, block in enumerate(blocks)
        ]
        is_text = len(blocks) == 1 and _has(blocks[0], "text") and _without(blocks[0], "text") == {"type": "text"}
        is_text = is_text and isinstance(blocks[0]["text"], str)
        message = message | {"content": blocks[0]["text"] if is_text else blocks}
        trim = {name: value for name, value in (("block", is_text), ("cache", list(cache_controls.items()))) if value}
    blobs: dict[bytes, bytes] = {}
    return payloads.pack_with(payloads.as_blob(_sort_keys(message), blobs), blobs), msgpack.encode(
        trim
    ) if trim else None


def add_messages(transaction: Transaction, session: int, messages: list[Any], blob_refs: BlobReferences) -> int:
    """Store the links that a request's messages lack, and return the last link of their chain."""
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


def envelope(request: dict[str, Any] | None, field: str, reply_messages: list[Any]) -> Packed:
    """Pack all of a call except its request's messages."""
    blobs: dict[bytes, bytes] = {}
    reply = []
    for packed, trim in map(piece, reply_messages):
        blobs |= packed.blobs or {}
        reply.append([trim, payloads.reference(packed)])
    if request is None:
        return payloads.pack_with([field, None, {}, reply], blobs)
    rest = _without(request, field) if isinstance(request.get(field), list) else dict(request)
    # These are large and seldom change. Of a system prompt, one block can change with every call.
    large = {name: rest.pop(name) for name in ("system", "instructions", "systemInstruction", "tools") if name in rest}
    references = {
        name: [payloads.as_blob(block, blobs) for block in value]
        if name == "system" and isinstance(value, list)
        else payloads.as_blob(value, blobs)
        for name, value in large.items()
    }
    return payloads.pack_with([field, payloads.as_blob(rest, blobs), references, reply], blobs)


class Bodies(Struct):
    request: Any  # None if it was not stored
    reply: list[Any]  # its messages


def load(transaction: Transaction, session: int, body: bytes, last_link: int | None) -> Bodies:
    decode = payloads.decoder(transaction)
    field, rest, large, reply = decode(body)
    request = None if rest is None else rest | large
    if request is not None and last_link is not None:
        chain = transaction.rows(_CHAIN, session, last_link, session)
        request[field] = [_restore_trimmed(decode(linked), trim) for trim, linked in chain]
    return Bodies(request, [_restore_trimmed(message, trim) for trim, message in reply])


def _restore_trimmed(message: Any, trim: bytes | None) -> Any:
    trimmed = msgpack.decode(trim) if trim else {}
    if trimmed.get("block"):
        message["content"] = [{"type": "text", "text": message["content"]}]
    for index, control in trimmed.get("cache", ()):
        message["content"][index]["cache_control"] = control
    return message


def _has(block: object, key: str) -> bool:
    return isinstance(block, dict) and key in block


def _without(block: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in block.items() if name != key}


def _sort_keys(value: Any) -> Any:
    """Sort every dictionary by key, since a client can repeat a reply with its keys in another order."""
    if isinstance(value, dict):
        return {key: _sort_keys(value[key]) for key in sorted(value)}
    return list(map(_sort_keys, value)) if isinstance(value, list) else value
