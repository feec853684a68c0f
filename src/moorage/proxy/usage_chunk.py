"""Ask for usage in a Chat Completions stream whose client did not, and hide the extra data from that client."""

import re
from contextlib import suppress

from moorage.core import codec
from moorage.formats.values import as_dict, as_list

_INCLUDE_USAGE = b'{"stream_options":{"include_usage":true},'
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
# When asked for usage, OpenAI adds this to all the other chunks. Inside a string, its quotes would be escaped.
_NULL_USAGE = re.compile(rb', ?"usage": ?null(?=[,}])|(?<=\{)"usage": ?null, ?')


def with_usage_requested(body: bytes) -> bytes | None:
    """Return the request edited to ask for usage, or None if it is not a stream or asks already."""
    with suppress(ValueError):
        request = as_dict(codec.decode(body)) if b'"stream"' in body else {}
        options = request.get("stream_options")
        if request.get("stream") is not True or as_dict(options).get("include_usage"):
            return None
        if "stream_options" not in request:
            return body.replace(b"{", _INCLUDE_USAGE, 1)  # so that every other byte stays as it was
        return codec.encode(request | {"stream_options": as_dict(options) | {"include_usage": True}})
    return None


class UsageFilter:
    """Removes from a stream everything that asking for usage added to it."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> bytes:
        """Return the bytes to send to the client now. Empty `data` ends the stream."""
        events = _EVENT_END.split(self._unfinished + data)
        self._unfinished = events.pop() if data else b""
        return b"".join(_NULL_USAGE.sub(b"", event) for event in events if not _is_only_usage(event))


def _is_only_usage(event: bytes) -> bool:
    if not re.search(rb'"usage": ?\{', event):
        return False
    with suppress(ValueError):
        chunk = as_dict(codec.decode(event.partition(b"data:")[2]))
        choices = map(as_dict, as_list(chunk.get("choices")))
        has_content = any(
            choice.get("finish_reason") or any(as_dict(choice.get("delta")).values()) for choice in choices
        )
        return "usage" in chunk and not has_content and "error" not in chunk
    return False
