"""JSON and zstd, as tolerant as real transcripts need."""

import json
import re
import sys
from types import ModuleType
from typing import Any

import msgspec

_SURROGATE = re.compile("[\ud800-\udfff]")

decode_strict = msgspec.json.Decoder().decode


def decode(data: bytes | str) -> Any:
    """Parse JSON that may hold lone surrogates, NaN or invalid UTF-8. Raises ValueError if it is not JSON."""
    try:
        try:
            return decode_strict(data)
        except ValueError:
            text = data if isinstance(data, str) else data.decode(errors="replace")
            return _mend(json.loads(text, strict=False, parse_constant=lambda _: None))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def encode(document: object) -> bytes:
    """JSON for a report, with U+FFFD for what cannot be encoded, such as the bytes of an odd file name."""
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:
        return msgspec.json.encode(_mend(msgspec.to_builtins(document)))


def mend_text(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _mend(value: Any) -> Any:
    if isinstance(value, str):
        return mend_text(value)
    if isinstance(value, list):
        return [_mend(item) for item in value]
    if isinstance(value, dict):
        return {mend_text(key): _mend(item) for key, item in value.items()}
    return value


def zstd() -> ModuleType:
    """The zstd module, imported on first use: a sync with nothing new never needs it."""
    if sys.version_info >= (3, 14):
        from compression import zstd as module
    else:
        from backports import zstd as module
    return module
