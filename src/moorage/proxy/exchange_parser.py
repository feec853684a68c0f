"""Parse the raw bytes of an exchange into the call that the store records."""

import os
from contextlib import suppress
from typing import Any

import msgspec

from moorage.core import codec
from moorage.core.model import LOCAL, PROXY, STATED, Reply, SessionName
from moorage.core.text import one_line
from moorage.formats import dialects, http_bodies, messages, usage
from moorage.formats.dialects.base import Dialect, ParsedResponse
from moorage.formats.values import Record, as_dict, as_string, digest, flatten, identifier
from moorage.indexes import checkouts
from moorage.proxy import session_identity
from moorage.proxy.exchange import HUNG_UP, Exchange
from moorage.store.recorded_calls import Call, CallMessage

_ERROR_CHARS = 500
_SHORTEST_SECRET = 6


def parse(exchange: Exchange) -> Call:
    identity = session_identity.identify(exchange.names)
    call = Call(
        at=exchange.at,
        launch=exchange.launch,
        name=identity.name if identity else None,
        parent_id=identity.parent_id if identity else None,
        is_auxiliary=identity is not None and identity.is_auxiliary,
        cwd=exchange.cwd and codec.replace_surrogates(exchange.cwd),
        checkout=checkouts.of_folder(exchange.cwd) if exchange.cwd else None,
        method=exchange.method,
        path=exchange.path[:1000],
        status=exchange.status,
        error=exchange.error,
        first_byte_ms=exchange.first_byte_ms,
        duration_ms=exchange.duration_ms,
    )
    route = dialects.dialect_for_path(exchange.path) if exchange.method == "POST" else None
    if route:
        dialect, model = route
        with suppress(ValueError):
            request = codec.decode(http_bodies.decompress(exchange.request, exchange.request_encoding))
            # Other APIs have a /messages too.
            if isinstance(request, dict) and (dialect.messages in request or "model" in request):
                _parse_bodies(call, exchange, request, dialect, model)
    return call


def _parse_bodies(call: Call, exchange: Exchange, request: Record, dialect: Dialect, model: str | None) -> None:
    """Fill in a call's model, messages and usage from the request and response bodies."""
    body = http_bodies.decompress(b"".join(exchange.response), exchange.response_encoding)
    documents, is_stream = http_bodies.json_objects(body)
    answer = dialect.parse_stream(documents) if is_stream else dialect.parse_body(documents[0] if documents else {})
    call.dialect = dialect.name
    call.request = request
    call.field = dialect.messages
    call.model = identifier(answer.model) or identifier(request.get("model")) or identifier(model)
    call.stop = identifier(answer.stop)
    call.error = _error_message(exchange, answer, body)
    call.reply_id = _reply_key(answer.id)
    call.reply = _bill(call, answer, LOCAL if answer.is_from_ollama else exchange.variant)
    call.gist = messages.reply_gist([part for message in answer.messages for part in messages.content(message).parts])
    call.alias = digest(exchange.request_id) if exchange.request_id else None
    call.follows = _reply_key(request.get("previous_response_id"))
    reference = request.get("conversation")
    if conversation := identifier(as_dict(reference).get("id", reference)):
        call.name = call.name or SessionName(PROXY, conversation)
        call.is_stored_upstream = True
    history = request.get(dialect.messages)
    if isinstance(history, str):
        history = [{"role": "user", "content": history}]
    call.request_messages = list(map(_parse_message, history)) if isinstance(history, list) else []
    call.reply_messages = list(map(_parse_message, answer.messages))
    # Agents make side calls for titles and the like, and offer no tools in them.
    is_from_agent = call.name is not None and call.name.agent != PROXY
    call.is_toolless = is_from_agent and not request.get("tools")
    call.is_aside = call.is_auxiliary or (call.is_toolless and "format" in as_dict(request.get("output_config")))


def _error_message(exchange: Exchange, answer: ParsedResponse, body: bytes) -> str | None:
    """Return the error message of a failed call, with any credentials removed, or None if it succeeded."""
    text = as_string(as_dict(answer.error).get("message")) or flatten(answer.error)
    if (exchange.status or 0) >= 400:
        text = (
            text or exchange.error or body[: _ERROR_CHARS * 8].decode(errors="replace") or f"status {exchange.status}"
        )
    elif answer.stop is None:
        text = text or exchange.error or "the answer ended before the reply did"
    elif exchange.error != HUNG_UP:  # a client may hang up as soon as it has the last event
        text = text or exchange.error or ""
    for value in exchange.secrets:
        for word in value.split():
            for part in (word, *word.split("=")):
                secret = part.strip(";")
                if len(secret) >= _SHORTEST_SECRET and secret != "Bearer":
                    text = text.replace(secret, "…")
    return one_line(text, _ERROR_CHARS) or None


def _reply_key(reply_id: object) -> int | None:
    provider_id = identifier(reply_id)
    return digest(provider_id) if provider_id and usage.is_unique_reply_id(provider_id) else None


def _bill(call: Call, answer: ParsedResponse, server_variant: str) -> Reply | None:
    """Return the ledger row for the answer, or None if the model produced nothing."""
    try:
        reply = usage.parse_usage(answer.usage)
    except ValueError as error:
        call.error = call.error or f"not billed: {error}"
        reply = None
    if reply is None:
        if not answer.messages:
            return None
        reply = Reply(0, None, "", uncounted=True)  # the model wrote something, so the call was not free
    reply.key = call.reply_id or digest(os.urandom(16).hex())
    reply.universal = call.reply_id is not None
    reply.at = call.at
    reply.model = call.model or ""
    if reply.variant != STATED:
        reply.variant = server_variant or usage.join_variants(reply.variant, usage.tier_variant(answer.tier))
    # A stream that was cut short has only the count that it opened with.
    reply.is_final = answer.stop is not None and not reply.uncounted
    return reply


def _parse_message(message: Any) -> CallMessage:
    """Parse one message, with a hash that stays the same when a client repeats it in a later request."""
    content = messages.content(message)
    # A client repeats a reply in its own way: with fields added or left out, and often without the thinking.
    gist = [
        "".join(part.text.split()) if part.kind != "call" else f"{part.name}{_encode_sorted(part.arguments).decode()}"
        for part in content.parts
        if part.kind != "thinking"
    ]
    gist += [str(digest(part.data)) for part in content.parts if part.data]
    is_instruction = as_dict(message).get("role") in ("system", "developer")
    return CallMessage(
        message,
        None if is_instruction else content.role,
        digest(f"{content.role} {''.join(gist)}") if any(gist) and not is_instruction else None,
        any(part.kind == "text" for part in content.parts),
        content.text,
    )


_encode_sorted = msgspec.json.Encoder(order="sorted").encode
