"""Mask credentials byte for byte, so that offsets into a file stay valid."""

import re
from typing import Any

from moorage.core import codec, secret_patterns
from moorage.core.model import SERIALISED

_OPEN_ESCAPE = re.compile(rb"\\(u[0-9a-fA-F]{0,3})?$")
_MAYBE_A_LINE_END = re.compile(rb"(?<![:=]) ")


def mask(data: bytes) -> bytes:
    """Replace each credential with as many asterisks. Return `data` itself if it contains none."""
    secrets = secret_patterns.find(data)
    if not secrets:
        return data
    masked = bytearray(data)
    for secret in secrets:
        start = secret.start
        # If the secret starts inside a JSON escape, leave the rest of that escape intact.
        if escape := _OPEN_ESCAPE.search(data[max(start - 5, 0) : start]):
            consumed = len(escape[1] or b"")
            is_unicode_escape = data[start - consumed] == ord("u")
            start += 5 - consumed if is_unicode_escape else 1
        masked[start : secret.end] = b"*" * (secret.end - start)
    return bytes(masked)


def mask_payload(payload: Any) -> Any:
    """Return a masked, JSON-compatible copy of a payload.

    It is masked as JSON text, because a field's name can show that its value is a secret.
    """
    plain = codec.as_json(_without_opaque_secrets(payload, 0))
    data = codec.encode(plain)
    masked = mask(data)
    return plain if masked is data else codec.decode(masked)


def _without_opaque_secrets(value: Any, depth: int) -> Any:
    """Mask bytes before they become base64, and drop an adapter's serialised copy of a message, which is unreadable."""
    if isinstance(value, bytes):
        return mask(value)
    if isinstance(value, dict):
        items = (item for item in value.items() if depth or item[0] != SERIALISED)
        return {key: _without_opaque_secrets(item, depth + 1) for key, item in items}
    if isinstance(value, list | tuple | set | frozenset):
        return [_without_opaque_secrets(item, depth + 1) for item in value]
    return value


def mask_name(name: str) -> str:
    """Mask a name that has no spaces, such as a git branch's."""
    return mask(name.encode(errors="replace")).decode(errors="replace")


def mask_title(title: str | None) -> str | None:
    """Mask a title. If it was truncated, drop a last word that could be the unrecognisable start of a credential."""
    if title is None:
        return None
    # Any space may originally have been a line ending, and some credentials are only recognised by one.
    as_lines = _MAYBE_A_LINE_END.sub(b"\n", mask(title.encode(errors="replace")))
    masked = mask(as_lines).replace(b"\n", b" ").decode(errors="replace")
    start, _, last = masked.rpartition(" ")
    return f"{start}…" if last.endswith("…") and not last[:-1].isalpha() else masked
