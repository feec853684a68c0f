"""Counting the tokens of Claude Code's replies, and estimating those that its transcript leaves out."""

from typing import Annotated, Any

import msgspec
from msgspec import Struct

from moorage.core import limits
from moorage.core.model import Content, Reply
from moorage.formats.usage import advisors, anthropic_variant, is_unique_reply_id, steps
from moorage.formats.values import Record, as_dict, digest, identifier, tokens

_SUMMED = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# Measured on the complete replies of a real history; docs/cost.md has the method.
_BYTES_PER_TOKEN = 2.72
_MAX_UNFINISHED = 12  # the records of parallel subagents are interleaved in their parent's file
_MAX_ECHOED = 32

_Count = Annotated[int, msgspec.Meta(ge=0, le=limits.TOKENS_PER_REPLY)]


class _CacheWrites(Struct, frozen=True, gc=False):
    ephemeral_5m_input_tokens: _Count = 0
    ephemeral_1h_input_tokens: _Count = 0


class _ServerTools(Struct, frozen=True, gc=False):
    web_search_requests: _Count = 0


class _Usage(Struct, gc=False):
    """A reply's usage, as Anthropic's API reports it. Half of all records have one, so msgspec checks it."""

    input_tokens: _Count = 0
    output_tokens: _Count = 0
    cache_read_input_tokens: _Count = 0
    cache_creation_input_tokens: _Count = 0
    cache_creation: _CacheWrites = _CacheWrites()
    server_tool_use: _ServerTools = _ServerTools()
    speed: Any = None
    inference_geo: Any = None
    iterations: Any = None


class Bills(Struct, omit_defaults=True):
    """The billing state that carries over between records. Claude Code writes a record for each block of a reply."""

    # The size of each record of the latest replies that have no stop reason yet. A file can hold a record twice.
    sizes: dict[int, dict[int, int]] = {}
    serial: str = ""  # the id and input of the last reply whose id is not unique
    serial_key: int = 0
    model: str = ""  # of the last reply
    echoed_agents: list[str] = []  # the latest subagents whose records this file repeats

    def reply(self, record: Record, at: int | None, content: Content | None) -> Reply | None:
        message = as_dict(record.get("message"))
        usage, model = message.get("usage"), message.get("model")
        if not isinstance(usage, dict) or model == "<synthetic>":
            return None
        reply_id = identifier(message.get("id")) or identifier(record.get("requestId"))
        if model != self.model:
            self.model = identifier(model) or ""
        reply = reply_from_usage(digest(reply_id or f"{record.get('uuid')} {at}"), at, self.model, usage)
        reply.universal = reply_id is not None
        reply.unnamed = reply_id is None
        if reply_id and not is_unique_reply_id(reply_id):
            self._disambiguate(reply, reply_id, record)
        if message.get("stop_reason"):
            reply.is_final = True
            self.sizes.pop(reply.key, None)
        elif content:
            self._estimate_output(reply, content, digest(f"{record.get('uuid')}") % 2**32)
        return reply

    def track_content(self, content: Content) -> None:
        """Notice the end of a reply whose id is not unique.

        Tool results can lie between the records of one reply, so they end it only if it has no input count to identify
        it.
        """
        starts_turn = content.role == "user" and not content.mid_turn
        has_no_input_count = self.serial.endswith(" 0 0")
        if starts_turn or (content.role != "assistant" and has_no_input_count):
            self.serial = ""

    def note_echo(self, agent_id: str) -> None:
        if agent_id not in self.echoed_agents:
            self.echoed_agents = [*self.echoed_agents, agent_id][-_MAX_ECHOED:]

    def unseen_subagent(self, agent_id: str, at: int | None) -> Reply | None:
        """Mark the total as incomplete for a subagent whose replies are not in this file."""
        if agent_id in self.echoed_agents:
            return None
        return Reply(digest(f"subagent {agent_id} {at}"), at, self.model, universal=True, echo=True, uncounted=True)

    def _disambiguate(self, reply: Reply, reply_id: str, record: Record) -> None:
        """Give a key of its own to a reply whose id is also used by other replies."""
        serial = f"{reply_id} {reply.input} {reply.cache_read}"
        if serial != self.serial:
            self.serial, self.serial_key = serial, digest(f"{reply_id} {record.get('uuid')} {reply.at}")
        reply.former_key = reply.key
        reply.key = self.serial_key
        reply.unnamed = True

    def _estimate_output(self, reply: Reply, content: Content, record_key: int) -> None:
        """Estimate the output from its size. Many versions log the count that the provider sends before the reply."""
        record_sizes = self.sizes[reply.key] = self.sizes.pop(reply.key, {})
        record_sizes[record_key] = len(content.text.encode(errors="replace"))
        if len(self.sizes) > _MAX_UNFINISHED:
            del self.sizes[next(iter(self.sizes))]
        reply.likely_output = round(sum(record_sizes.values()) / _BYTES_PER_TOKEN)


def reply_from_usage(key: int, at: int | None, model: str, usage: Record) -> Reply:
    try:
        counts = msgspec.convert(usage, _Usage)
    except msgspec.ValidationError:
        counts = msgspec.convert(_with_plain_counts(usage), _Usage)
    hour = counts.cache_creation.ephemeral_1h_input_tokens
    if counts.iterations:
        for step in map(as_dict, steps(usage, "compaction")):
            for name in _SUMMED:
                setattr(counts, name, getattr(counts, name) + tokens(step.get(name)))
    reply = Reply(
        key,
        at,
        model,
        counts.input_tokens,
        counts.output_tokens,
        counts.cache_read_input_tokens,
        max(counts.cache_creation_input_tokens, counts.cache_creation.ephemeral_5m_input_tokens + hour),
        hour,
        counts.server_tool_use.web_search_requests,
    )
    if counts.speed or counts.inference_geo:
        reply.variant = anthropic_variant(counts.speed, counts.inference_geo)
    if counts.iterations:
        reply.advisors = advisors(usage)
    return reply


def _with_plain_counts(usage: Record) -> Record:
    """Return the usage with each count as a whole number. Gateways also write them as null, a float or a string."""
    repaired = usage | {name: tokens(usage.get(name)) for name in _SUMMED}
    for name, group in (("cache_creation", _CacheWrites), ("server_tool_use", _ServerTools)):
        repaired[name] = {count: tokens(as_dict(usage.get(name)).get(count)) for count in group.__struct_fields__}
    return repaired
