"""Parsing responses of Anthropic's Messages API."""

from moorage.core import codec
from moorage.formats.dialects.base import DeltaJoiner, Dialect, ParsedResponse
from moorage.formats.values import Record, as_dict, as_list, as_string


def _parse_body(message: Record) -> ParsedResponse:
    blocks = as_list(message.get("content"))
    messages = [{"role": "assistant", "content": blocks}] if blocks else []
    usage = as_dict(message.get("usage"))
    return ParsedResponse(
        messages, message.get("id"), message.get("model"), usage, message.get("stop_reason"), message.get("error")
    )


def _parse_stream(events: list[Record]) -> ParsedResponse:
    message: Record = {}
    blocks: dict[str, Record] = {}
    joiner = DeltaJoiner()
    for event in events:
        kind, delta, index = event.get("type"), as_dict(event.get("delta")), str(event.get("index"))
        if kind == "message_start":
            message = dict(as_dict(event.get("message")))
        elif kind == "content_block_start":
            blocks[index] = dict(as_dict(event.get("content_block")))
        elif kind == "content_block_delta" and index in blocks:
            block = blocks[index]
            if "citation" in delta:
                block["citations"] = [*as_list(block.get("citations")), delta["citation"]]
            for field in delta.keys() - {"type"}:
                joiner.add(block, field, delta[field])
        elif kind == "message_delta":
            # These counts are running totals. Any that is missing or null keeps its earlier value.
            counts = {name: count for name, count in as_dict(event.get("usage")).items() if count is not None}
            message |= delta | {"usage": as_dict(message.get("usage")) | counts}
        elif kind == "error":
            message["error"] = event.get("error") or "error"
    joiner.finish()
    for block in blocks.values():
        if arguments := as_string(block.pop("partial_json", None)):
            block["input"] = codec.decode_if_json(arguments.strip())  # this stays a string if the JSON was cut short
    return _parse_body(message | {"content": list(blocks.values()) or message.get("content")})


DIALECT = Dialect("anthropic", r"/messages", "messages", _parse_stream, _parse_body)
