"""Parsing responses of OpenAI's Responses API."""

from moorage.formats.dialects.base import DeltaJoiner, Dialect, ParsedResponse, records
from moorage.formats.values import Record, as_dict, as_string

# Where the text of each kind of delta goes in its item: a field, or a list and the type of its parts.
_FIELDS = {"function_call_arguments": "arguments", "custom_tool_call_input": "input"}
_PARTS = {"output_text": ("content", "output_text"), "reasoning_summary_text": ("summary", "summary_text")}


def _parse_body(response: Record) -> ParsedResponse:
    status = response.get("status") or ("completed" if "output" in response else None)
    return ParsedResponse(
        records(response.get("output")),
        response.get("id"),
        response.get("model"),
        as_dict(response.get("usage")),
        None if status in ("in_progress", "queued") else status,
        response.get("error"),
        response.get("service_tier"),
    )


def _parse_stream(events: list[Record]) -> ParsedResponse:
    response: Record = {"status": "in_progress"}
    items: dict[str, Record] = {}
    joiner = DeltaJoiner()
    for event in events:
        kind, item = as_string(event.get("type")).removeprefix("response."), as_dict(event.get("item"))
        index = str(event.get("output_index", item.get("id") or event.get("item_id") or len(items)))
        if "response" in event:
            response |= {"status": "completed" if kind == "completed" else "in_progress"} | as_dict(event["response"])
        elif kind in ("output_item.added", "output_item.done"):
            items[index] = dict(item)
        elif kind == "error":
            response["error"] = event.get("error") or event
        elif kind.endswith(".delta") and index in items:
            target = items[index]
            if field := _FIELDS.get(kind.removesuffix(".delta")):
                joiner.add(target, field, event.get("delta"))
            elif part := _PARTS.get(kind.removesuffix(".delta")):
                list_name, part_type = part
                target[list_name] = records(target.get(list_name)) or [{"type": part_type}]
                joiner.add(target[list_name][-1], "text", event.get("delta"))
    joiner.finish()
    return _parse_body(response | {"output": records(response.get("output")) or list(items.values())})


DIALECT = Dialect("responses", r"/responses(/compact)?", "input", _parse_stream, _parse_body)
