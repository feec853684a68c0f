"""Anthropic Messages."""

from moorage.core import codec
from moorage.formats.dialects.base import Answer, Dialect, Joiner
from moorage.formats.values import Record, as_dict, as_list, as_string


def _whole(message: Record) -> Answer:
    said = [{"role": "assistant", "content": blocks}] if (blocks := as_list(message.get("content"))) else []
    usage = as_dict(message.get("usage"))
    return Answer(
        said, message.get("id"), message.get("model"), usage, message.get("stop_reason"), message.get("error")
    )


def _streamed(events: list[Record]) -> Answer:
    message: Record = {}
    blocks: dict[str, Record] = {}
    joiner = Joiner()
    for event in events:
        kind, delta, index = event.get("type"), as_dict(event.get("delta")), str(event.get("index"))
        if kind == "message_start":
            message = dict(as_dict(event.get("message")))
        elif kind == "content_block_start":
            blocks[index] = dict(as_dict(event.get("content_block")))
        elif kind == "content_block_delta" and (block := blocks.get(index)) is not None:
            if "citation" in delta:
                block["citations"] = [*as_list(block.get("citations")), delta["citation"]]
            for field in delta.keys() - {"type"}:
                joiner.add(block, field, delta[field])
        elif kind == "message_delta":
            # Its counts are totals so far, and those that it leaves out or nulls stand as they were.
            counts = {name: count for name, count in as_dict(event.get("usage")).items() if count is not None}
            message |= delta | {"usage": as_dict(message.get("usage")) | counts}
        elif kind == "error":
            message["error"] = event.get("error") or "error"
    joiner.finish()
    for block in blocks.values():
        if arguments := as_string(block.pop("partial_json", None)):
            block["input"] = codec.unwrapped(arguments.strip())  # which stays text if it was cut short
    return _whole(message | {"content": list(blocks.values()) or message.get("content")})


DIALECT = Dialect("anthropic", r"/messages", "messages", _streamed, _whole)
