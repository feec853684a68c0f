"""Checking what callers pass, before storage is touched."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from moorage import limits
from moorage.errors import InvalidInput
from moorage.model import STATED, Reply
from moorage.records import Entry, Usage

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
    """Any string will do, as it is kept as bytes."""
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


def listed(given: Any) -> list[Any]:
    """Several things, or one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def whole(number: object, what: str, default: int) -> int:
    if number is None:
        return default
    if type(number) is not int or number < 0:
        raise InvalidInput(f"{what} must be a whole number, 0 or more, not {number!r:.60}")
    return min(number, EVERYTHING)


def seconds(span: object, what: str) -> float:
    if not isinstance(span, int | float) or math.isnan(span) or span < 0:
        raise InvalidInput(f"{what} must be a number of seconds, 0 or more, not {span!r:.60}")
    return min(span, 1e9)


def is_newest_first(order: str) -> bool:
    if order not in ("newest", "oldest"):
        raise InvalidInput(f"order must be 'newest' or 'oldest', not {order!r:.60}")
    return order == "newest"


_SPELLINGS = {
    "input": ("input", "input_tokens", "prompt_tokens", "promptTokenCount", "prompt_token_count", "inputTokens"),
    "output": (
        *("output", "output_tokens", "completion_tokens"),
        *("candidatesTokenCount", "candidates_token_count", "outputTokens"),
    ),
    "cache_read": ("cache_read", "cacheRead", "cache_read_input_tokens", "cacheReadInputTokens"),
    "cache_write": ("cache_write", "cacheWrite", "cache_creation_input_tokens", "cacheWriteInputTokens"),
    "cache_write_1h": ("cache_write_1h", "cacheWrite1h", "cache_creation.ephemeral_1h_input_tokens"),
    # These providers count cached tokens in their input, and Gemini leaves reasoning out of its output.
    "read_in_input": (
        *(
            "prompt_tokens_details.cached_tokens",
            "input_tokens_details.cached_tokens",
            "input_token_details.cache_read",
        ),
        *("cachedContentTokenCount", "cached_content_token_count", "cache_read_tokens"),
    ),
    "written_in_input": ("input_token_details.cache_creation", "cache_write_tokens"),
    "thoughts": ("thoughtsTokenCount", "thoughts_token_count"),
    "cost_micros": ("cost_micros", "costMicros"),
}


def reply(usage: Usage | Mapping[str, Any] | object, message: Any = None) -> Reply:
    """Usage as the ledger has it, from ours or from a provider's own, as a mapping or an SDK's object."""
    counts = {kind: _count(usage, spellings) for kind, spellings in _SPELLINGS.items()}
    if all(count is None for count in counts.values()):
        hint = "Pass a provider's usage, or moorage.Usage(model=…, input=…, output=…)."
        raise InvalidInput(f"there are no token counts in {usage!r:.100}", hint=hint)
    fresh, output, read, written, hour, read_within, written_within, thoughts, _ = (n or 0 for n in counts.values())
    model, provider = (_field(usage, key) or _field(message, key) for key in ("model", "provider"))
    return Reply(
        0,
        None,
        identifier(model, "a model") if model else "",
        fresh - read_within - written_within,
        output + thoughts,
        read + read_within,
        written + written_within or hour,
        hour,
        stated_micros=counts["cost_micros"] or 0,
        provider=identifier(provider, "a provider") if provider else "",
        variant="" if counts["cost_micros"] is None else STATED,
    )


def _field(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, Mapping) else getattr(holder, key, None)


def _count(usage: Any, spellings: tuple[str, ...]) -> int | None:
    for spelling in spellings:
        outer, _, inner = spelling.partition(".")
        if (count := _field(usage, outer)) is not None and (not inner or (count := _field(count, inner)) is not None):
            if type(count) is not int or abs(count) > limits.TOKENS_PER_REPLY:
                raise InvalidInput(f"{spelling} must be a whole number of up to 10 digits, not {count!r:.60}")
            return count
    return None
