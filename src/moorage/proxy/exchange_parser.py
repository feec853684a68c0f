"""From the bytes of an exchange to what the store keeps of it."""

import os
from contextlib import suppress
from typing import Any

import msgspec

from moorage.core import codec
from moorage.core.model import LOCAL, PROXY, STATED, Reply, SessionName
from moorage.core.text import one_line
from moorage.formats import dialects, http_bodies, messages, usage
from moorage.formats.dialects.base import Answer, Dialect
from moorage.formats.values import Record, as_dict, as_string, digest, flatten, identifier
from moorage.indexes import checkouts
from moorage.proxy import session_identity
from moorage.proxy.exchange import HUNG_UP, Exchange
from moorage.store.recorded_calls import Call, Said

_ERROR_CHARS = 500
_SHORTEST_SECRET = 6


def read(exchange: Exchange) -> Call:
    claim = session_identity.claim(exchange.names)
    call = Call(
        at=exchange.at,
        launch=exchange.launch,
        name=claim.name if claim else None,
        parent_id=claim.parent_id if claim else None,
        is_auxiliary=claim is not None and claim.is_auxiliary,
        cwd=exchange.cwd and codec.mend_text(exchange.cwd),
        checkout=checkouts.of_folder(exchange.cwd) if exchange.cwd else None,
        method=exchange.method,
        path=exchange.path[:1000],
        status=exchange.status,
        error=exchange.error,
        first_byte_ms=exchange.first_byte_ms,
        duration_ms=exchange.duration_ms,
    )
    if exchange.method == "POST" and (known := dialects.of(exchange.path)):
        with suppress(ValueError):
            request = codec.decode(http_bodies.unpacked(exchange.request, exchange.request_encoding))
            # Other APIs have a /messages too.
            if isinstance(request, dict) and (known[0].messages in request or "model" in request):
                _understand(call, exchange, request, *known)
    return call


def _understand(call: Call, exchange: Exchange, request: Record, dialect: Dialect, model: str | None) -> None:
    body = http_bodies.unpacked(b"".join(exchange.response), exchange.response_encoding)
    found, is_stream = http_bodies.documents(body)
    answer = dialect.streamed(found) if is_stream else dialect.whole(found[0] if found else {})
    call.dialect, call.request, call.field = dialect.name, request, dialect.messages
    call.model = identifier(answer.model) or identifier(request.get("model")) or identifier(model)
    call.stop, call.error = identifier(answer.stop), _error(exchange, answer, body)
    call.reply_id = _key_of(answer.id)
    call.reply = _bill(call, answer, LOCAL if answer.is_from_ollama else exchange.variant)
    call.gist = messages.reply_gist([part for each in answer.messages for part in messages.content(each).parts])
    call.alias = digest(exchange.request_id) if exchange.request_id else None
    call.follows = _key_of(request.get("previous_response_id"))
    kept = request.get("conversation")
    if conversation := identifier(as_dict(kept).get("id", kept)):
        call.name, call.is_kept_upstream = call.name or SessionName(PROXY, conversation), True
    given = request.get(dialect.messages)
    asked = [{"role": "user", "content": given}] if isinstance(given, str) else given if isinstance(given, list) else []
    call.asked, call.answered = list(map(_said, asked)), list(map(_said, answer.messages))
    # Agents ask for titles and the like with no tools, beside the conversation.
    is_agents = call.name is not None and call.name.agent != PROXY
    call.is_toolless = is_agents and not request.get("tools")
    call.is_aside = call.is_auxiliary or (call.is_toolless and "format" in as_dict(request.get("output_config")))


def _error(exchange: Exchange, answer: Answer, body: bytes) -> str | None:
    said = as_string(as_dict(answer.error).get("message")) or flatten(answer.error)
    if (exchange.status or 0) >= 400:
        said = (
            said or exchange.error or body[: _ERROR_CHARS * 8].decode(errors="replace") or f"status {exchange.status}"
        )
    elif answer.stop is None:
        said = said or exchange.error or "the answer ended before the reply did"
    elif exchange.error != HUNG_UP:  # a client may hang up as soon as it has the last event
        said = said or exchange.error or ""
    for secret in (
        word.strip(";") for value in exchange.secrets for each in value.split() for word in (each, *each.split("="))
    ):
        said = said.replace(secret, "…") if len(secret) >= _SHORTEST_SECRET and secret != "Bearer" else said
    return one_line(said, _ERROR_CHARS) or None


def _key_of(reply_id: object) -> int | None:
    named = identifier(reply_id)
    return digest(named) if named and usage.is_unique(named) else None


def _bill(call: Call, answer: Answer, server_variant: str) -> Reply | None:
    try:
        reply = usage.billed(answer.usage)
    except ValueError as error:
        call.error, reply = call.error or f"not billed: {error}", None
    if reply is None:
        if not answer.messages:
            return None
        reply = Reply(0, None, "", uncounted=True)  # the model wrote something, so the call was not free
    reply.key, reply.universal = call.reply_id or digest(os.urandom(16).hex()), call.reply_id is not None
    reply.at, reply.model = call.at, call.model or ""
    if reply.variant != STATED:
        reply.variant = server_variant or usage.joined(reply.variant, usage.tier_variant(answer.tier))
    # A stream that was cut short has only the count that it opened with.
    reply.is_final = answer.stop is not None and not reply.uncounted
    return reply


def _said(message: Any) -> Said:
    content = messages.content(message)
    # A client repeats a reply in its own way: with fields added or left out, and often without the thinking.
    gist = [
        "".join(part.text.split()) if part.kind != "call" else f"{part.name}{_sorted(part.arguments).decode()}"
        for part in content.parts
        if part.kind != "thinking"
    ]
    gist += [str(digest(part.data)) for part in content.parts if part.data]
    is_instruction = as_dict(message).get("role") in ("system", "developer")
    return Said(
        message,
        None if is_instruction else content.role,
        digest(f"{content.role} {''.join(gist)}") if any(gist) and not is_instruction else None,
        any(part.kind == "text" for part in content.parts),
        content.text,
    )


_sorted = msgspec.json.Encoder(order="sorted").encode
