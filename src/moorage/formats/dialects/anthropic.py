"""Anthropic Messages."""

from moorage.agents.base import Record
from moorage.core import codec
from moorage.formats.dialects.base import Answer, Dialect, Joiner
from moorage.formats.values import listed, string, table


def _whole(message: Record) -> Answer:
    said = [{"role": "assistant", "content": blocks}] if (blocks := listed(message.get("content"))) else []
    usage = table(message.get("usage"))
    return Answer(
        said, message.get("id"), message.get("model"), usage, message.get("stop_reason"), message.get("error")
    )


def _streamed(events: list[Record]) -> Answer:
    message: Record = {}
    blocks: dict[str, Record] = {}
    joiner = Joiner()
    for event in events:
        kind, delta, index = event.get("type"), table(event.get("delta")), str(event.get("index"))
        if kind == "message_start":
            message = dict(table(event.get("message")))
        elif kind == "content_block_start":
            blocks[index] = dict(table(event.get("content_block")))
        elif kind == "content_block_delta" and (block := blocks.get(index)) is not None:
            if "citation" in delta:
                block["citations"] = [*listed(block.get("citations")), delta["citation"]]
            for field in delta.keys() - {"type"}:
                joiner.add(block, field, delta[field])
        elif kind == "message_delta":
            # Its counts are totals so far, and those that it leaves out or nulls stand as they were.
            counts = {name: count for name, count in table(event.get("usage")).items() if count is not None}
            message |= delta | {"usage": table(message.get("usage")) | counts}
        elif kind == "error":
            message["error"] = event.get("error") or "error"
    joiner.finish()
    for block in blocks.values():
        if arguments := string(block.pop("partial_json", None)):
            block["input"] = codec.unwrapped(arguments.strip())  # which stays text if it was cut short
    return _whole(message | {"content": list(blocks.values()) or message.get("content")})


DIALECT = Dialect("anthropic", r"/messages", "messages", _streamed, _whole)
