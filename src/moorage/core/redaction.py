"""Masking credentials byte for byte, so that whatever points into a file by offset still holds."""

import re
from typing import Any

from moorage.core import codec, secret_patterns
from moorage.core.model import SERIALISED

_OPEN_ESCAPE = re.compile(rb"\\(u[0-9a-fA-F]{0,3})?$")
_MAYBE_A_LINE_END = re.compile(rb"(?<![:=]) ")


def mask(data: bytes) -> bytes:
    if not (found := secret_patterns.find(data)):
        return data
    masked = bytearray(data)
    for each in found:
        start = each.start
        if escape := _OPEN_ESCAPE.search(data[max(start - 5, 0) : start]):
            start += 5 - len(escape[1] or b"") if data[start - len(escape[1] or b"")] == ord("u") else 1
        masked[start : each.end] = b"*" * (each.end - start)
    return bytes(masked)


def mask_payload(payload: Any) -> Any:
    """As JSON can hold it. It is masked as JSON too, where a key can show that its value is a secret."""
    data = codec.encode(plain := codec.as_json(_without_opaque_secrets(payload, 0)))
    return plain if (masked := mask(data)) is data else codec.decode(masked)


def _without_opaque_secrets(value: Any, depth: int) -> Any:
    """Bytes are about to become base64. An adapter's serialised copy of a message is not even readable, and goes."""
    if isinstance(value, bytes):
        return mask(value)
    if isinstance(value, dict):
        kept = (item for item in value.items() if depth or item[0] != SERIALISED)
        return {key: _without_opaque_secrets(item, depth + 1) for key, item in kept}
    if isinstance(value, list | tuple | set | frozenset):
        return [_without_opaque_secrets(item, depth + 1) for item in value]
    return value


def mask_title(title: str | None) -> str | None:
    """One that was cut short can end in too little of a credential to be known, and then loses that word."""
    if title is None:
        return None
    # Any space may have been the end of a line, which some credentials are known by.
    as_lines = _MAYBE_A_LINE_END.sub(b"\n", mask(title.encode(errors="replace")))
    masked = mask(as_lines).replace(b"\n", b" ").decode(errors="replace")
    start, _, last = masked.rpartition(" ")
    return f"{start}…" if last.endswith("…") and not last[:-1].isalpha() else masked
