"""The interface for writing a new session in an agent's own format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal
from uuid import uuid4

from msgspec import Struct

from moorage.agents.base.agent import Agent
from moorage.agents.base.lazy import load
from moorage.core.errors import InvalidInput
from moorage.formats.values import Record, as_string

ORPHAN = "[The result of a tool call that has been lost]\n"


class Call(Struct):
    id: str
    name: str
    arguments: Record
    result: str
    failed: bool


class Turn(Struct):
    """A prompt, or a reply with its calls, each of which has its result."""

    role: Literal["user", "assistant"]
    text: str
    calls: list[Call] = []


class NewSession(Struct):
    """A session that is about to be written."""

    id: str
    cwd: str
    at: int


class Fault(Struct, frozen=True):
    kind: str
    explanation: str


class TranscriptWriter(ABC):
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    @abstractmethod
    def lines(self, blank: NewSession, turns: list[Turn]) -> Iterator[Record]:
        """A transcript that the agent resumes with those turns in place, and in which nothing is billed."""

    @abstractmethod
    def renamed(self, record: Record, blank: NewSession) -> Record:
        """A line of another session of this agent's, as a line of that one."""

    def is_header(self, record: Record) -> bool:
        """Whether a transcript can start so."""
        return True

    def mend(self, records: list[Record]) -> list[Fault]:
        """Put right, in place, whatever the agent would stumble on in lines that are each sound."""
        return []


def writer_of(agent: Agent) -> TranscriptWriter:
    if agent.spec.writer is None:
        hint = "`moorage handoff` moves a session's turns to another agent."
        raise InvalidInput(f"Moorage cannot write a transcript for {agent.label}", hint=hint)
    writer: TranscriptWriter = load(agent.spec.writer)(agent)
    return writer


def bridge_gaps(nodes: list[Record], own: str, parent: str, known: set[str]) -> Iterator[Fault]:
    """An agent follows the parents back from the last line, and drops whatever lies beyond a gap."""
    last = None
    for node in nodes:
        if not (name := as_string(node.get(own))):
            name = node[own] = str(uuid4())
        if last and node.get(parent, "") is not None and as_string(node.get(parent)) not in known:
            node[parent] = last
            yield Fault(
                "broken chain", f"the parent of the line {name[:8]} is missing, so all before it would be dropped"
            )
        known.add(last := name)
