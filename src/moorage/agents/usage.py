"""Token counts, in any provider's or framework's spelling."""

from collections.abc import Mapping
from typing import Any

from moorage import limits
from moorage.errors import InvalidInput
from moorage.model import STATED, Reply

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
    "written_in_input": (
        "input_token_details.cache_creation",
        "cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "prompt_tokens_details.cache_write_tokens",
    ),
    "thoughts": ("thoughtsTokenCount", "thoughts_token_count"),
    "tools": ("toolUsePromptTokenCount", "tool_use_prompt_token_count"),
    "web_searches": ("server_tool_use.web_search_requests",),
    "cost_micros": ("cost_micros", "costMicros"),
}


def billed(usage: object) -> Reply | None:
    """From a mapping or an SDK's object, with no key, time or model yet. None if it has no counts."""
    counts = {kind: _count(usage, spellings) for kind, spellings in _SPELLINGS.items()}
    if all(count is None for count in counts.values()):
        return None
    for each in compactions(usage):
        counts = {kind: (_count(each, _SPELLINGS[kind]) or 0) + (count or 0) or count for kind, count in counts.items()}
    fresh, output, read, written, hour, read_within, written_within, thoughts, tools, searches, stated = (
        count or 0 for count in counts.values()
    )
    return Reply(
        0,
        None,
        "",
        fresh + tools - read_within - written_within,
        output + thoughts,
        read + read_within,
        written + written_within or hour,
        hour,
        searches,
        stated,
        variant=STATED if counts["cost_micros"] is not None else "speed=fast" * (field(usage, "speed") == "fast"),
    )


def compactions(usage: object) -> list[object]:
    """The usage of those that Anthropic made during a request, which it leaves out of the request's own."""
    steps = field(usage, "iterations")
    return [step for step in steps if field(step, "type") == "compaction"] if isinstance(steps, list) else []


def field(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, Mapping) else getattr(holder, key, None)


def _count(usage: Any, spellings: tuple[str, ...]) -> int | None:
    for spelling in spellings:
        outer, _, inner = spelling.partition(".")
        if (count := field(usage, outer)) is not None and (not inner or (count := field(count, inner)) is not None):
            if type(count) is not int or abs(count) > limits.TOKENS_PER_REPLY:
                raise InvalidInput(f"{spelling} must be a whole number of up to 10 digits, not {count!r:.60}")
            return count
    return None
