"""JSON and zstd helpers that tolerate the flaws of real transcripts."""

import re
import sys
from binascii import b2a_base64
from contextlib import suppress
from types import ModuleType
from typing import Any

import msgspec

_SURROGATE = "[\ud800-\udfff]"  # compiled on first use
_MAX_DEPTH = 100

decode_strict = msgspec.json.Decoder().decode


def decode(data: bytes | str) -> Any:
    """Parse JSON that may contain lone surrogates, NaN or invalid UTF-8. Raise ValueError if it is not JSON."""
    try:
        try:
            return decode_strict(data)
        except ValueError:
            import json

            text = data if isinstance(data, str) else data.decode(errors="replace")
            return as_json(json.loads(text, strict=False, parse_constant=lambda _: None))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def decode_if_json(value: object) -> object:
    """Parse a string that contains a JSON object, as tool arguments and output often do. Return anything else as is."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            return decode(value)
    return value


def encode(document: object) -> bytes:
    """Encode JSON for a report, with U+FFFD for what cannot be encoded, such as the bytes of an odd file name."""
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:
        return msgspec.json.encode(as_json(msgspec.to_builtins(document)))


def as_json(value: Any, depth: int = 0) -> Any:
    """Convert a value to the closest one that any JSON parser accepts, for display and indexing."""
    if isinstance(value, str):
        return replace_surrogates(value)
    if depth > _MAX_DEPTH:
        return "…"
    if isinstance(value, dict):
        return {str(as_json(key, depth + 1)): as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [as_json(item, depth + 1) for item in value]
    if isinstance(value, bytes):
        return b2a_base64(value, newline=False).decode()
    if isinstance(value, int):
        return value if value.bit_length() < 4096 else hex(value)  # Python refuses to write many more digits
    return value if value is None or isinstance(value, float) else str(value)


def as_text(data: bytes, errors: str = "replace") -> str:
    """Decode a file as an editor saved it: in UTF-8, or in whatever its byte order mark says."""
    import json

    return data.decode(json.detect_encoding(data), errors)


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded, with U+FFFD."""
    return text if text.isascii() else re.sub(_SURROGATE, "\ufffd", text)


def zstd() -> ModuleType:
    """Return the zstd module. It is imported on first use, because a sync with nothing new never needs it."""
    if sys.version_info >= (3, 14):
        from compression import zstd as module
    else:
        from backports import zstd as module
    return module
