"""The parts of a digest. They are also its JSON."""

from typing import Literal

from msgspec import Struct, field


class Passage(Struct):
    seq: int
    text: str
    shortened: bool = False


class Turn(Struct, rename="camel"):
    """A prompt and the work that followed it."""

    seq: int
    last_seq: int
    at: str | None
    prompt: Passage | None = None  # None if the turn began before the entries that were read
    answer: Passage | None = None  # the last thing that the agent said
    calls: int = 0
    failed_calls: int = 0
    compactions: list[int] = []  # their seqs


class File(Struct):
    seq: int  # of the last call that changed it, or else of the last that read it
    path: str  # relative, if it is within the session's folder
    action: Literal["read", "changed"]
    calls: int = 1  # how many calls did that


class Command(Struct):
    seq: int  # of its last run
    text: str
    failed: bool  # on its last run
    runs: int = 1
    shortened: bool = False


class LeftOut(Struct, rename="camel"):
    """What a shortened digest lacks. Its missing turns are consecutive, from `first_seq` to `last_seq`."""

    turns: int = 0
    first_seq: int | None = None
    last_seq: int | None = None
    files: int = 0
    commands: int = 0


class Digest(Struct):
    turns: list[Turn] = []
    files: list[File] = []
    commands: list[Command] = []
    left_out: LeftOut = field(default_factory=LeftOut)
