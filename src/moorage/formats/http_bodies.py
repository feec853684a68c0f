"""Reading bodies that may be compressed, mislabelled or cut short. Whatever is whole in them is taken."""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from moorage.core import codec, limits

_STEP = 4096  # so that all before a damaged place is had
_LINE_END = re.compile(b"\r\n|\n|\r")
_GAP = re.compile(r"[\s,]*")


def unpacked(data: bytes, encoding: str) -> bytes:
    for name in reversed(encoding.lower().replace(" ", "").split(",")):
        if name in ("gzip", "x-gzip", "deflate", "zstd", "br"):
            data = b"".join(_pieces(data, name))
    return data


def _pieces(data: bytes, name: str) -> Iterator[bytes]:
    """Up to the limit, however small the packed bytes are."""
    import brotli

    zstd, room = codec.zstd(), limits.PAYLOAD_BYTES
    unpacker: Any = None
    with suppress(zlib.error, zstd.ZstdError, brotli.error):
        for start in range(0, len(data), _STEP):
            pending = data[start : start + _STEP]
            while pending and room > 0:
                if unpacker is None:
                    unpacker = {"br": brotli.Decompressor, "zstd": zstd.ZstdDecompressor}.get(name, _inflater)()
                yield (
                    piece := unpacker.process(pending, output_buffer_limit=room)
                    if name == "br"
                    else unpacker.decompress(pending, room)
                )
                room -= len(piece)
                # A stream can be a series of frames.
                pending, unpacker = (unpacker.unused_data, None) if getattr(unpacker, "eof", False) else (b"", unpacker)


def _inflater() -> object:
    return zlib.decompressobj(zlib.MAX_WBITS | 32)


def documents(data: bytes) -> tuple[list[dict[str, Any]], bool]:
    """The JSON objects in an answer, and whether it was a stream. Its content tells that; its label may not."""
    data = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    if data.startswith(b"{"):
        with suppress(ValueError):
            return [codec.decode(data)], False
        return [], False
    found = _in_array(data.decode(errors="replace")) if data.startswith(b"[") else _in_events(data)
    return [each for each in found if isinstance(each, dict)], True


def _in_events(data: bytes) -> Iterator[object]:
    lines: list[bytes] = []
    for line in [*_LINE_END.split(data), b""]:
        if line.startswith(b"data:"):
            lines.append(line[5:])
        elif not line and lines:
            with suppress(ValueError):
                yield codec.decode(b"\n".join(lines))
            lines = []


def _in_array(text: str) -> Iterator[object]:
    """Gemini streams one JSON array, unless it is asked for events."""
    at, scan = 1, json.JSONDecoder(strict=False).raw_decode
    with suppress(ValueError, RecursionError):
        while gap := _GAP.match(text, at):
            value, at = scan(text, gap.end())
            yield codec.as_json(value)
