"""The rows of OpenCode 1, in which a message and each of its parts are separate."""

from collections.abc import Iterable, Iterator
from typing import Any

from moorage.formats.values import Record, as_dict, as_list


def records(info: Record, messages: Iterable[Record]) -> Iterator[Record]:
    """Yield a session's journal records. Each part carries the fields that it needs from its message.

    A part that is still being written is left for a later sync.
    """
    yield {"session": info}
    for exported in messages:
        message = as_dict(exported.get("info"))
        timing, parts = as_dict(message.get("time")), list(map(as_dict, as_list(exported.get("parts"))))
        message_fields: dict[str, Any] = {
            name: message[name] for name in ("role", "modelID", "providerID") if name in message
        }
        message_fields |= {"created": timing.get("created"), "isSummary": message.get("summary") is True}
        is_over = "completed" in timing or "error" in message
        yield from ({"part": part, **message_fields} for part in parts if is_over or not _is_being_written(part))
        yield {"message": message}


def _is_being_written(part: Record) -> bool:
    if part.get("type") == "tool":
        state = as_dict(part.get("state"))
        return state.get("status") == "pending" or (
            state.get("status") == "running" and bool(as_dict(state.get("metadata")).get("output"))
        )
    timing = as_dict(part.get("time"))
    return part.get("type") in ("text", "reasoning") and "start" in timing and "end" not in timing
