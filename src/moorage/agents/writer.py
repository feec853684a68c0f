"""What Moorage needs to know to write a new session of an agent's: the seam that each agent's `scribe.py` fills."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal
from uuid import uuid4

from msgspec import Struct

from moorage.agents.base import Agent, Record
from moorage.formats.values import string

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


class Blank(Struct):
    """A session that is about to be written."""

    id: str
    cwd: str
    at: int


class Fault(Struct, frozen=True):
    kind: str
    explanation: str


class Scribe(ABC):
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    @abstractmethod
    def lines(self, blank: Blank, turns: list[Turn]) -> Iterator[Record]:
        """A transcript that the agent resumes with those turns in place, and in which nothing is billed."""

    @abstractmethod
    def renamed(self, record: Record, blank: Blank) -> Record:
        """A line of another session of this agent's, as a line of that one."""

    def is_header(self, record: Record) -> bool:
        """Whether a transcript can start so."""
        return True

    def mend(self, records: list[Record]) -> list[Fault]:
        """Put right, in place, whatever the agent would stumble on in lines that are each sound."""
        return []


def bridge_gaps(nodes: list[Record], own: str, parent: str, known: set[str]) -> Iterator[Fault]:
    """An agent follows the parents back from the last line, and drops whatever lies beyond a gap."""
    last = None
    for node in nodes:
        if not (name := string(node.get(own))):
            name = node[own] = str(uuid4())
        if last and node.get(parent, "") is not None and string(node.get(parent)) not in known:
            node[parent] = last
            yield Fault(
                "broken chain", f"the parent of the line {name[:8]} is missing, so all before it would be dropped"
            )
        known.add(last := name)
