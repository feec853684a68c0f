"""What the two machines of a move say to each other. Each message is one line of JSON."""

import json
from typing import IO

import msgspec
from msgspec import Struct

from moorage.agents.base.launcher import Unfinished
from moorage.platform.processes import Process

VERSION = 1
_MARK = b"moorage-move "  # a login shell may print other things first


class Offer(Struct, tag=True):
    version: int
    origin: str  # the id of the original run
    agent: str
    arguments: tuple[str, ...]
    folder: str  # where the project should be. It may start with ~
    roots: list[str] | None  # the first commits of its repository, or None if it is not in one
    # The receiver can be on the same host, under another user or HOME, and then sees these.
    process: Process | None
    transcript: str | None


class Ready(Struct, tag=True):
    commits: list[str]  # that the receiver has already


class Checkout(Struct):
    """The state of a run's git checkout."""

    head: str
    staged: str  # a commit with the files of the index
    branch: str | None
    base: str | None
    base_tip: str | None
    start: str | None
    subfolder: str  # of the agent's folder, within the checkout
    paths: list[str]  # that differ from `head`. One that is not in the archive was deleted
    copied: tuple[str, ...]
    setup: str | None


class Parcel(Struct, tag=True):
    """A run. A tar archive of its files follows this message."""

    id: str  # of the move
    size: int  # of the archive
    name: str
    task: str | None
    prompt: str | None  # for a run that has no conversation
    on_limit: str | None
    is_recorded: bool
    session_id: str | None
    places: list[str]  # of the conversation's files, its transcript first
    unfinished: Unfinished | None
    checkout: Checkout | None


class Running(Struct, tag=True):
    num: int
    name: str
    cwd: str
    notes: list[str]


class Keep(Struct, tag=True):
    pass


class Inquiry(Struct, tag=True):
    """Asks what became of a move. A copy that is still on trial is dropped, so the answer is final."""

    id: str


class Decision(Struct, tag=True):
    is_kept: bool


class Failure(Struct, tag=True):
    message: str
    hint: str | None


Message = Offer | Ready | Parcel | Running | Keep | Inquiry | Decision | Failure


def write(stream: IO[bytes], message: Message) -> None:
    data = json.dumps(msgspec.to_builtins(message))  # not msgspec's encoder, which refuses a path that is not UTF-8
    stream.write(b"\n" + _MARK + data.encode() + b"\n")
    stream.flush()


def read(stream: IO[bytes]) -> Message | None:
    """Return the next message, or None if the stream ends before a whole one. Raise ValueError for an unknown one."""
    while (line := stream.readline()).endswith(b"\n"):
        if line.startswith(_MARK):
            message: Message = msgspec.convert(json.loads(line.removeprefix(_MARK)), Message)
            return message
    return None
