"""Taking values out of records that may hold anything at all."""

import re
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from moorage.core import limits, times
from moorage.core.model import Part
from moorage.core.text import one_line

UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"

# Where a title came from, weakest first.
GENERATED, FILED, CHOSEN = 2, 3, 4

_NOTHING: dict[str, Any] = {}
canonical = msgspec.json.Encoder(order="sorted").encode


class BadUsage(ValueError):
    """A token count that cannot be right."""


def digest(text: str) -> int:
    """A 64-bit key that fits a signed database integer."""
    return xxh3_64_intdigest(text.encode(errors="surrogatepass")) - 2**63


def record_digest(record: dict[str, Any]) -> int:
    """Return a fingerprint that survives an editor's changes to spacing, escapes and the order of keys."""
    try:
        return xxh3_64_intdigest(canonical(record)) - 2**63
    except RecursionError:
        return digest(" ".join(record))


def gist(text: str) -> int | None:
    """Return a hash of a reply's text that does not depend on its spacing."""
    words = "".join(text.split())
    return digest(words) if words else None


def as_string(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else _NOTHING


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def identifier(value: object) -> str | None:
    if isinstance(value, str) and 0 < len(value) <= limits.ID_CHARS and "\0" not in value:
        return value
    return None


def folder(value: object) -> str | None:
    return value if isinstance(value, str) and 0 < len(value) <= 4096 and "\0" not in value else None


def title(value: object) -> str | None:
    return one_line(as_string(value), limits.TITLE_CHARS) or None


def tokens(value: Any) -> int:
    if type(value) is int and 0 <= value <= limits.TOKENS_PER_REPLY:
        return value
    if value is None:
        return 0
    if isinstance(value, float | str) and re.fullmatch(r"[0-9]{1,10}(\.0*)?", str(value)):
        return int(float(value))
    raise BadUsage(f"{one_line(repr(value), 40)} is not a token count")


def time(value: object) -> int | None:
    """Return an ISO time, or a number of seconds or milliseconds, as milliseconds since the Unix epoch."""
    return times.from_record(value)


def amount(value: object) -> float | None:
    return (
        float(value) if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 10**9 else None
    )


def file_name(value: str) -> str:
    """A transcript's text, made fit to be one part of a path."""
    return re.sub(r"[^A-Za-z0-9._-]", "-", value)[:128].lstrip(".") or "unknown"


def flatten(value: object) -> str:
    """The strings and numbers in a JSON value, a line each. Keys are sorted, as an editor might leave them."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return "\n".join([flatten(value[key]) for key in sorted(value, key=str)])
    if isinstance(value, list):
        return "\n".join([flatten(item) for item in value])
    return "" if value is None or isinstance(value, bool) else str(value)


def call(name: object, call_id: object, arguments: object) -> Part:
    tool = as_string(name)
    return Part("call", f"{tool} {flatten(arguments)}", tool, as_string(call_id), arguments)


def image(media_type: object, data: object) -> Part:
    return Part("image", name=as_string(media_type), data=as_string(data))


def image_in_url(url: object) -> Part | None:
    inline = re.match(r"data:([\w/+.-]{1,40});base64,", as_string(url))
    return image(inline[1], inline.string[inline.end() :]) if inline else None


def occurrence(seen: dict[int, int], key: int) -> int:
    """`key` the first time that it is seen, and a different key each later time."""
    before = seen.get(key, 0)
    seen[key] = before + 1
    return digest(f"{key} {before}") if before else key


Record = dict[str, Any]
