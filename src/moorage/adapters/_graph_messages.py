"""The storage of a LangGraph thread's messages as entries: each once, however many checkpoints contain it."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from msgspec import msgpack
from xxhash import xxh3_64_hexdigest, xxh3_128_digest, xxh3_128_hexdigest

from moorage.adapters._graph_cache import ThreadCache
from moorage.core import codec
from moorage.core.errors import InvalidInput
from moorage.core.model import SERIALISED, Reply
from moorage.formats.usage import is_unique_reply_id, parse_usage, sdk_reply, tier_variant
from moorage.formats.values import digest
from moorage.library.editor import SessionEditor
from moorage.store import ledger, library_writes, payloads

_CLASSES: dict[str, type[BaseMessage]] = {
    "human": HumanMessage,
    "ai": AIMessage,
    "tool": ToolMessage,
    "system": SystemMessage,
    "chat": ChatMessage,
    "function": FunctionMessage,
}
_READABLE: tuple[str, ...] = ("content", "tool_calls", "tool_call_id")
_FIELDS = {kind: frozenset(kind.model_fields) for kind in _CLASSES.values()}

_SHORTEST_UNIQUE_ID = 12  # a shorter one may be a program's own numbering, which starts again in each thread

_encode = msgpack.Encoder().encode


def known_seq(cache: ThreadCache, message: Any) -> int | None:
    """Return the seq of a message that the cache has seen just as it is now. This is quicker than making its id."""
    return cache.seen.get(_checksum(message))


def note(cache: ThreadCache, message: Any, seq: int) -> None:
    if checksum := _checksum(message):
        cache.seen[checksum] = seq


def _checksum(message: Any) -> bytes:
    """Hash a message of a usual class that has an id and only plain fields. Return nothing for any other."""
    if type(message) not in _FIELDS or message.__pydantic_extra__ or not message.id:
        return b""
    try:
        return xxh3_128_digest(_encode(message.__dict__))
    except (TypeError, ValueError, OverflowError):
        return b""


def is_message(value: object) -> bool:
    if type(value) is dict:
        return "role" in value and "content" in value
    return type(value) in _FIELDS or (isinstance(value, BaseMessage) and value.type != "remove")


def entry_ids(serde: SerializerProtocol, messages: Sequence[Any]) -> list[str]:
    """Return an entry id for each message, starting with a hash of its own id. A repeated message gets two."""
    ids = [_entry_id(serde, message) for message in messages]
    if len(set(ids)) < len(ids):
        seen: Counter[str] = Counter()
        for index, entry_id in enumerate(ids):
            if seen[entry_id]:
                ids[index] += f"-{seen[entry_id]}"
            seen[entry_id] += 1
    return ids


def append_message(
    editor: SessionEditor, cache: ThreadCache, serde: SerializerProtocol, message: Any, entry_id: str
) -> tuple[int, Any]:
    """Append a message, and return its seq and payload. An edited message is a new entry, but is not billed again."""
    usage = None
    if isinstance(message, AIMessage):
        usage = _unbilled(editor, cache, message)
    payload = _payload(serde, message)
    seq = editor.append(payload, id=entry_id, usage=usage, id_is_free=True)
    cache.add(entry_id, seq, payload)
    note(cache, message, seq)
    return seq, payload


def bill_unlisted(editor: SessionEditor, cache: ThreadCache, message: AIMessage) -> None:
    """Bill a reply that a channel holds outside a list, and that therefore is not an entry."""
    usage = _unbilled(editor, cache, message)
    if usage and usage.universal:
        editor.write(library_writes.Bill(usage))


def _unbilled(editor: SessionEditor, cache: ThreadCache, message: AIMessage) -> Reply | None:
    """Return a reply's tokens, unless they were billed already: a program can carry a message to another thread."""
    if message.id and _hash_of_id(message.id) in cache.message_hashes:
        return None
    metadata = message.response_metadata
    usage = sdk_reply(
        message.usage_metadata, metadata.get("model_name") or metadata.get("model"), metadata.get("model_provider")
    )
    if usage is None:
        return None
    # LangChain's own counts leave out what only the provider's usage says.
    if provider_usage := parse_usage(metadata.get("usage")):
        usage.web_searches, usage.advisors = provider_usage.web_searches, provider_usage.advisors
        usage.variant = usage.variant or provider_usage.variant
    usage.variant = usage.variant or tier_variant(metadata.get("service_tier"))
    if message.id and len(message.id) >= _SHORTEST_UNIQUE_ID and is_unique_reply_id(message.id):
        usage.key = digest(f"langgraph {message.id} {usage.input} {usage.cache_read} {usage.output}")
        usage.universal = True
        is_pending = any(pending.key == usage.key for _, pending in editor.draft.pending.replies)
        if is_pending or not ledger.unbilled_replies(editor.transaction, [usage]):
            return None
    return usage


def revive(serde: SerializerProtocol, payload: dict[str, Any]) -> Any:
    """Rebuild a message from its entry's payload."""
    if SERIALISED in payload:
        return serde.loads_typed(tuple(payload[SERIALISED]))
    if "additional_kwargs" not in payload:
        return payload
    kind = _CLASSES[payload["type"]]
    if payload.keys() != _FIELDS[kind]:  # it has extra fields, or is of another version of LangChain
        return kind(**payload)
    message = kind.__new__(kind)  # as unpickling does, this skips validation, which would be most of a read
    state = {"__dict__": payload, "__pydantic_fields_set__": set(payload), "__pydantic_extra__": {}}
    message.__setstate__(state | {"__pydantic_private__": None})
    return message


def _entry_id(serde: SerializerProtocol, message: Any) -> str:
    if not is_message(message):
        return ""
    is_plain = type(message) is dict
    try:
        data = _encode(message if is_plain else (type(message).__name__, message.__dict__, message.__pydantic_extra__))
    except (TypeError, ValueError, OverflowError):
        data = (JsonPlusSerializer() if _may_encrypt(serde) else serde).dumps_typed(message)[1]
    return f"{_hash_of_id(None if is_plain else message.id)}-{xxh3_128_hexdigest(data)}"


def _hash_of_id(message_id: str | None) -> str:
    return xxh3_64_hexdigest(ascii(message_id).encode())


def _payload(serde: SerializerProtocol, message: Any) -> dict[str, Any]:
    is_plain = type(message) is dict
    plain: dict[str, Any] = message if is_plain else message.model_dump()
    role = (
        plain["role"] if is_plain else next((name for name, kind in _CLASSES.items() if isinstance(message, kind)), "")
    )
    role = str(role.value if isinstance(role, Enum) else role)
    if _may_encrypt(serde):  # so store nothing in the clear
        return {"role": role, "content": "(sealed)", SERIALISED: list(serde.dumps_typed(message))}
    is_usual = not plain.keys() & {"additional_kwargs", SERIALISED} if is_plain else type(message) in _FIELDS
    if is_usual and not _contains_enum(plain):
        try:
            payloads.pack(plain)
        except InvalidInput:
            pass
        else:
            return plain
    readable = {name: codec.as_json(plain[name]) for name in _READABLE if name in plain}
    return {"role": role, **readable, SERIALISED: list(serde.dumps_typed(message))}


def _may_encrypt(serde: SerializerProtocol) -> bool:
    return type(serde).dumps_typed is not JsonPlusSerializer.dumps_typed


def _contains_enum(value: object) -> bool:
    """Return whether a value contains an enum, which a payload would decode as the enum's value."""
    if type(value) is str or value is None:  # the usual case
        return False
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return isinstance(value, Enum) or any(map(_contains_enum, inner))
