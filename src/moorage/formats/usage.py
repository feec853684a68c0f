"""Reading token counts in any provider's or framework's spelling."""

import re
from collections.abc import Mapping
from typing import Any

from moorage.core import limits
from moorage.core.errors import InvalidInput
from moorage.core.model import LOCAL, STATED, Reply
from moorage.formats.values import identifier

_INPUT = ("input", "input_tokens", "inputTokens")
_PROMPT = ("prompt_tokens", "promptTokenCount", "prompt_token_count")  # these always include the cached tokens
_OUTPUT = (
    *("output", "output_tokens", "outputTokens", "completion_tokens"),
    *("candidatesTokenCount", "candidates_token_count"),
)
_TOTAL = ("total_tokens", "totalTokenCount", "total_token_count")
_READ = ("cache_read", "cacheRead", "cache_read_input_tokens", "cacheReadInputTokens")
_WRITTEN = (
    *("cache_write", "cacheWrite", "cache_creation_input_tokens"),
    *("cacheWriteInputTokens", "cache_write_input_tokens"),
)
# A provider that spells a cache count in one of these ways also counts those tokens in the input.
_READ_IN_INPUT = (
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens", "input_token_details.cache_read"),
    *("input_token_details.priority_cache_read", "input_token_details.flex_cache_read"),
    *("cachedContentTokenCount", "cached_content_token_count", "cache_read_tokens"),
    *("prompt_cache_hit_tokens", "cached_tokens"),
)
_WRITTEN_IN_INPUT = (
    *("input_token_details.cache_creation", "cache_write_tokens", "input_tokens_details.cache_write_tokens"),
    *("input_token_details.priority_cache_creation", "input_token_details.flex_cache_creation"),
    *("prompt_tokens_details.cache_write_tokens", "prompt_tokens_details.cache_creation_tokens"),
)
# The objects that split cache writes by how long they last.
_WRITE_SPLITS = ("cache_creation", "input_token_details", "prompt_tokens_details.cache_creation_token_details")
_FIVE_MINUTES = tuple(f"{split}.ephemeral_5m_input_tokens" for split in _WRITE_SPLITS)
_ONE_HOUR = (
    *("cache_write_1h", "cacheWrite1h", "cache_write_1h_tokens"),
    *(f"{split}.ephemeral_1h_input_tokens" for split in _WRITE_SPLITS),
)
_THOUGHTS = ("thoughtsTokenCount", "thoughts_token_count")
_REASONING = ("completion_tokens_details.reasoning_tokens",)
_TOOL_INPUT = ("toolUsePromptTokenCount", "tool_use_prompt_token_count")
_WEB_SEARCHES = ("server_tool_use.web_search_requests", "web_searches", "details.web_search_requests")
_COST = ("cost_micros", "costMicros")
_ADDED_UP = ("input", "output", "cache_read", "cache_write", "cache_write_1h", "web_searches")

_MAPPINGS = (dict, Mapping)  # dict comes first, because checking for an abstract class is slow
_USUAL_TIERS = (None, "", "auto", "default", "standard", "scale", "on_demand")
_LOCAL_SERVER = r"https?://(?:localhost|127\.0\.0\.1|\[::1\]|host\.docker\.internal):(?:11434|1234)(?:/|$)"
_SHORT_SERIAL = re.compile(r"(?:chat)?cmpl-[0-9]{1,6}|resp_[0-9]{4,6}")


def parse_usage(usage: object) -> Reply | None:
    """Read the token counts in a mapping or an SDK's object, or return None if it has none.

    The reply has no key, time or model yet.
    """
    reply = _counts(usage)
    if reply is None:
        return None
    # Anthropic leaves the compactions and advisors of a request out of the request's own counts.
    for step in filter(None, map(_counts, steps(usage, "compaction"))):
        for name in _ADDED_UP:
            setattr(reply, name, getattr(reply, name) + getattr(step, name))
    cost = _count(usage, _COST)
    if cost is None:
        reply.variant = anthropic_variant(field(usage, "speed"), field(usage, "inference_geo"))
        reply.advisors = advisors(usage)
    else:
        reply.variant, reply.stated_micros = STATED, cost
    return reply


def advisors(usage: object) -> tuple[Reply, ...]:
    """Return a reply for each call to an advisor model within an Anthropic request."""
    replies = []
    for step in steps(usage, "advisor_message"):
        if advisor := _counts(step):
            advisor.model = identifier(field(step, "model")) or ""
            advisor.variant = anthropic_variant(None, field(usage, "inference_geo"))
            replies.append(advisor)
    return tuple(replies)


def steps(usage: object, kind: str) -> list[object]:
    """Return the iterations of one type in an Anthropic usage."""
    iterations = field(usage, "iterations")
    return [step for step in iterations if field(step, "type") == kind] if isinstance(iterations, list) else []


def anthropic_variant(speed: object, inference_geo: object) -> str:
    """Return the variant for what an Anthropic usage says about its price, besides the counts."""
    region = "geo=us" if inference_geo == "us" else ""
    return join_variants("speed=fast", region) if speed == "fast" else region


def tier_variant(service_tier: object) -> str:
    """Return the variant for one of OpenAI's service tiers."""
    return "" if service_tier in _USUAL_TIERS or not identifier(service_tier) else f"service_tier={service_tier}"


def server_variant(base_url: str) -> str:
    """Return LOCAL for the address of Ollama or LM Studio on this machine. Any other port may be a paid gateway."""
    return LOCAL if re.match(_LOCAL_SERVER, base_url) else ""


def join_variants(*variants: str) -> str:
    return ";".join(filter(None, variants))


def is_unique_reply_id(reply_id: str) -> bool:
    """Tell whether an id names one reply. Ollama draws its ids from a few hundred numbers, so they repeat."""
    return _SHORT_SERIAL.fullmatch(reply_id) is None


def field(container: Any, key: str) -> Any:
    """Return a mapping's item or an object's attribute, or None if it is missing."""
    return container.get(key) if isinstance(container, _MAPPINGS) else getattr(container, key, None)


def _counts(usage: object) -> Reply | None:
    prompt, input_tokens, output = _count(usage, _PROMPT), _count(usage, _INPUT), _count(usage, _OUTPUT)
    read_in_input, written_in_input = _count(usage, _READ_IN_INPUT), _count(usage, _WRITTEN_IN_INPUT)
    read, written, written_1h = _count(usage, _READ), _count(usage, _WRITTEN), _count(usage, _ONE_HOUR)
    thoughts, tool_input = _count(usage, _THOUGHTS), _count(usage, _TOOL_INPUT)
    searches = _count(usage, _WEB_SEARCHES)
    counts = (
        prompt,
        input_tokens,
        output,
        read_in_input,
        written_in_input,
        read,
        written,
        written_1h,
        thoughts,
        tool_input,
        searches,
    )
    if all(count is None for count in counts) and _count(usage, _COST) is None:
        return None

    # Gateways give one count under several names, so these are alternatives and are never added.
    reply = Reply(0, None, "", input_tokens or prompt or 0, output or 0, read or read_in_input or 0)
    reply.cache_write = written or written_in_input or (_count(usage, _FIVE_MINUTES) or 0) + (written_1h or 0)
    reply.cache_write_1h, reply.web_searches = written_1h or 0, searches or 0
    cached = reply.cache_read + reply.cache_write
    total = _count(usage, _TOTAL)
    reply.input += tool_input or 0

    # The total, where there is one, shows what the input and output already hold.
    uncovered = None if total is None else total - reply.input - reply.output
    if thoughts and uncovered != 0:
        reply.output += thoughts
    elif uncovered and uncovered == _count(usage, _REASONING):
        reply.output += uncovered
    includes_cache = prompt is not None or read_in_input is not None or written_in_input is not None
    if includes_cache and uncovered != cached:
        reply.input -= next((part for part in (cached, reply.cache_read) if part <= reply.input), 0)
    return reply


def _count(usage: Any, spellings: tuple[str, ...]) -> int | None:
    """Return the first of these counts that is not zero. That is 0 if all are zero, and None if none is there."""
    result = None
    for spelling in spellings:
        count = usage
        for key in spelling.split("."):
            count = None if count is None else field(count, key)
        if count is None:
            continue
        if type(count) is not int or abs(count) > limits.TOKENS_PER_REPLY:
            raise InvalidInput(f"{spelling} must be a whole number of up to 10 digits, not {count!r:.60}")
        if count:
            return count
        result = 0
    return result


def sdk_reply(usage: object, model: object, provider: object = None) -> Reply | None:
    """Return the reply for an SDK's usage object, or None if it reports no tokens."""
    reply = parse_usage(usage)
    if not (reply and any((reply.input, reply.output, reply.cache_read, reply.cache_write))):
        return None
    reply.model, reply.provider = (identifier(name) or "" for name in (model, provider))
    return reply
