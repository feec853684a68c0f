"""Checks on the arguments that callers pass, which are made before storage is touched."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec

from moorage.core import limits
from moorage.core.errors import InvalidInput
from moorage.core.library_types import Entry, Usage
from moorage.core.model import Reply
from moorage.formats.usage import field, parse_usage

T = TypeVar("T")
EVERYTHING = 2**62


@dataclass(frozen=True)
class Key(Generic[T]):
    """The name of a value or list, with the type of what it holds, such as `Key("todo", list[Task])`.

    Values are checked as they are written, and come back as that type: a dataclass, a msgspec Struct, a Pydantic model,
    or anything else that `msgspec.convert` can build.
    """

    name: str
    type: type[T]


def to_plain(key: str | Key[Any], value: Any) -> Any:
    if not isinstance(key, Key):
        return value
    try:
        plain = msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=lambda model: model.model_dump())
    except (TypeError, AttributeError) as error:
        raise InvalidInput(f"{key.name!r} cannot hold that value: {error}") from None
    from_plain(key, plain)
    return plain


def from_plain(key: str | Key[Any], plain: Any) -> Any:
    if not isinstance(key, Key):
        return plain
    try:
        return msgspec.convert(plain, key.type, builtin_types=(bytes,), dec_hook=_model)
    except (msgspec.ValidationError, TypeError) as error:
        raise InvalidInput(
            f"{key.name!r} holds {key.type}, but: {error}", hint="Check the value, or the key."
        ) from None


def _model(kind: Any, plain: Any) -> Any:
    if not hasattr(kind, "model_validate"):
        raise TypeError(f"{kind} cannot be built from plain data")
    return kind.model_validate(plain)


def name(key: str | Key[Any], what: str = "a name", *, may_be_empty: bool = False) -> bytes:
    """Check and encode the name of a value, a list or a key. Any string will do, since it is stored as bytes."""
    text: object = key.name if isinstance(key, Key) else key
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else None
    if data is None or len(data) > limits.NAME_BYTES or not (data or may_be_empty):
        raise InvalidInput(f"{what} must be a string of 1 to {limits.NAME_BYTES:,} bytes, not {text!r:.60}")
    return data


def identifier(text: object, what: str) -> str:
    if not (isinstance(text, str) and 0 < len(text) <= limits.ID_CHARS and text.isprintable()):
        raise InvalidInput(f"{what} must be a string of 1 to {limits.ID_CHARS} printable characters, not {text!r:.60}")
    return text


def entry_id(entry: Entry | str) -> str:
    return identifier(entry.id if isinstance(entry, Entry) else entry, "an entry's id")


def as_list(value: Any) -> list[Any]:
    """Return an iterable as a list, or wrap a single value in one."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def whole_number(number: object, what: str, default: int) -> int:
    """Check an optional whole number, and return it or `default`."""
    if number is None:
        return default
    if type(number) is not int or number < 0:
        raise InvalidInput(f"{what} must be a whole number, 0 or more, not {number!r:.60}")
    return min(number, EVERYTHING)


def seconds(span: object, what: str) -> float:
    if not isinstance(span, int | float) or math.isnan(span) or span < 0:
        raise InvalidInput(f"{what} must be a number of seconds, 0 or more, not {span!r:.60}")
    return min(span, 1e9)


def moment(at: object, what: str) -> int | None:
    """Convert an optional datetime to milliseconds since the epoch."""
    if at is None:
        return None
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise InvalidInput(f"{what} must be a datetime with a time zone, not {at!r:.60}", hint="Pass tzinfo=UTC.")
    return round(at.timestamp() * 1000)


def list_cursor(cursor: str) -> tuple[int, int]:
    """Return the time and the key that a page of sessions ended at."""
    try:
        at, key = map(int, cursor.split("."))
    except (ValueError, AttributeError, TypeError):
        raise InvalidInput(f"{cursor!r:.60} is not a cursor", hint="Pass the `cursor` of the page before.") from None
    return whole_number(at, "a cursor", 0), whole_number(key, "a cursor", 0)


def is_newest_first(order: str) -> bool:
    if order not in ("newest", "oldest"):
        raise InvalidInput(f"order must be 'newest' or 'oldest', not {order!r:.60}")
    return order == "newest"


def reply(usage: Usage | Mapping[str, Any] | object, message: Any = None) -> Reply:
    """Convert usage to a ledger row. It can be a `Usage` or a provider's own, as a mapping or an SDK's object."""
    if (parsed := parse_usage(usage)) is None:
        hint = "Pass a provider's usage, or moorage.Usage(model=…, input=…, output=…)."
        raise InvalidInput(f"there are no token counts in {usage!r:.100}", hint=hint)
    model, provider = (field(usage, key) or field(message, key) for key in ("model", "provider"))
    parsed.model = identifier(model, "a model") if model else ""
    parsed.provider = identifier(provider, "a provider") if provider else ""
    return parsed
