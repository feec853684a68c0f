"""Decoding HTTP bodies that may be compressed, mislabelled or cut short. Whatever is intact in them is returned."""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from moorage.core import codec, limits

_STEP_BYTES = 4096  # small steps, so that everything before a damaged place is recovered
_LINE_END = re.compile(b"\r\n|\n|\r")
_GAP = re.compile(r"[\s,]*")


def decompress(data: bytes, encoding: str) -> bytes:
    """Decompress a body according to its Content-Encoding."""
    for name in reversed(encoding.lower().replace(" ", "").split(",")):
        if name in ("gzip", "x-gzip", "deflate", "zstd", "br"):
            data = b"".join(_decompress(data, name))
    return data


def _decompress(data: bytes, encoding: str) -> Iterator[bytes]:
    """Yield decompressed data up to the payload limit, however small the compressed input is."""
    import brotli

    zstd = codec.zstd()
    room = limits.PAYLOAD_BYTES
    decompressor: Any = None
    with suppress(zlib.error, zstd.ZstdError, brotli.error):
        for start in range(0, len(data), _STEP_BYTES):
            pending = data[start : start + _STEP_BYTES]
            while pending and room > 0:
                if decompressor is None:
                    decompressor = {"br": brotli.Decompressor, "zstd": zstd.ZstdDecompressor}.get(encoding, _inflater)()
                if encoding == "br":
                    piece = decompressor.process(pending, output_buffer_limit=room)
                else:
                    piece = decompressor.decompress(pending, room)
                yield piece
                room -= len(piece)
                if getattr(decompressor, "eof", False):  # a stream can be a series of frames
                    pending, decompressor = decompressor.unused_data, None
                else:
                    pending = b""


def _inflater() -> object:
    return zlib.decompressobj(zlib.MAX_WBITS | 32)


def json_objects(data: bytes) -> tuple[list[dict[str, Any]], bool]:
    """Return the JSON objects in a response, and whether it was a stream.

    The content decides that, because the Content-Type may be wrong.
    """
    data = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    if data.startswith(b"{"):
        with suppress(ValueError):
            return [codec.decode(data)], False
        return [], False
    values = _parse_array(data.decode(errors="replace")) if data.startswith(b"[") else _parse_events(data)
    return [value for value in values if isinstance(value, dict)], True


def _parse_events(data: bytes) -> Iterator[object]:
    lines: list[bytes] = []
    for line in [*_LINE_END.split(data), b""]:
        if line.startswith(b"data:"):
            lines.append(line[5:])
        elif not line and lines:
            with suppress(ValueError):
                yield codec.decode(b"\n".join(lines))
            lines = []


def _parse_array(text: str) -> Iterator[object]:
    """Yield the items of a JSON array, which is how Gemini streams unless it is asked for server-sent events."""
    offset = 1
    scan = json.JSONDecoder(strict=False).raw_decode
    with suppress(ValueError, RecursionError):
        while gap := _GAP.match(text, offset):
            value, offset = scan(text, gap.end())
            yield codec.as_json(value)
