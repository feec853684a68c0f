"""What each of Claude Code's replies was billed, and what its transcript leaves out of that."""

from msgspec import Struct

from moorage.core.model import Content, Reply
from moorage.formats import usage as usages
from moorage.formats.values import Record, as_dict, digest, identifier, tokens

_SUMMED = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# Measured on the complete replies of a real history; docs/cost.md has the method.
_BYTES_PER_TOKEN = 2.72
_UNFINISHED_KEPT = 12  # subagents that work side by side take turns in their parent's file
_ECHOED_KEPT = 32


class Bills(Struct, omit_defaults=True):
    """A reply is a line for each of its blocks. This is what has to be remembered from one of them to the next."""

    # For the latest replies that have not said why they stopped, the bytes of each line. A file can hold a line twice.
    sizes: dict[int, dict[int, int]] = {}
    serial: str = ""  # the id and input of the last reply whose id is not unique
    serial_key: int = 0
    model: str = ""  # of the last reply
    echoed_agents: list[str] = []  # the latest subagents whose lines this file repeats

    def reply(self, record: Record, at: int | None, said: Content | None) -> Reply | None:
        message = as_dict(record.get("message"))
        usage, model = message.get("usage"), message.get("model")
        if not isinstance(usage, dict) or model == "<synthetic>":
            return None
        named = identifier(message.get("id")) or identifier(record.get("requestId"))
        reply = billed(digest(named or f"{record.get('uuid')} {at}"), at, identifier(model) or "", usage)
        reply.universal, reply.unnamed = named is not None, named is None
        self.model = reply.model
        if named and not usages.is_unique(named):
            self._tell_apart(reply, named, record)
        if message.get("stop_reason"):
            reply.is_final = True
            self.sizes.pop(reply.key, None)
        elif said:
            self._estimate(reply, said, digest(f"{record.get('uuid')}") % 2**32)
        return reply

    def follow(self, said: Content) -> None:
        """Results can lie between the lines of one reply, so they end it only if no input count tells it apart."""
        if (said.role == "user" and not said.mid_turn) or (said.role != "assistant" and self.serial.endswith(" 0 0")):
            self.serial = ""

    def note_echo(self, agent_id: str) -> None:
        if agent_id not in self.echoed_agents:
            self.echoed_agents = [*self.echoed_agents, agent_id][-_ECHOED_KEPT:]

    def unseen_subagent(self, agent_id: str, at: int | None) -> Reply | None:
        """Mark the total as incomplete for a subagent whose replies are not in this file."""
        if agent_id in self.echoed_agents:
            return None
        return Reply(digest(f"subagent {agent_id} {at}"), at, self.model, universal=True, echo=True, uncounted=True)

    def _tell_apart(self, reply: Reply, named: str, record: Record) -> None:
        serial = f"{named} {reply.input} {reply.cache_read}"
        if serial != self.serial:
            self.serial, self.serial_key = serial, digest(f"{named} {record.get('uuid')} {reply.at}")
        reply.former_key, reply.key, reply.unnamed = reply.key, self.serial_key, True

    def _estimate(self, reply: Reply, said: Content, line_key: int) -> None:
        """Many versions log the count that the provider sends before it writes the reply."""
        lines = self.sizes[reply.key] = self.sizes.pop(reply.key, {})
        lines[line_key] = len(said.text.encode(errors="replace"))
        if len(self.sizes) > _UNFINISHED_KEPT:
            del self.sizes[next(iter(self.sizes))]
        reply.likely_output = round(sum(lines.values()) / _BYTES_PER_TOKEN)


def billed(key: int, at: int | None, model: str, usage: Record) -> Reply:
    for step in map(as_dict, usages.steps(usage, "compaction")):
        usage = usage | {name: tokens(usage.get(name)) + tokens(step.get(name)) for name in _SUMMED}
    writes = as_dict(usage.get("cache_creation"))
    hour = tokens(writes.get("ephemeral_1h_input_tokens"))
    return Reply(
        key,
        at,
        model,
        tokens(usage.get("input_tokens")),
        tokens(usage.get("output_tokens")),
        tokens(usage.get("cache_read_input_tokens")),
        max(tokens(usage.get("cache_creation_input_tokens")), tokens(writes.get("ephemeral_5m_input_tokens")) + hour),
        hour,
        tokens(as_dict(usage.get("server_tool_use")).get("web_search_requests")),
        variant=usages.variant(usage),
        advisors=usages.advisors(usage) if usage.get("iterations") else (),
    )
