"""What the index of tool calls takes from an entry: its calls, the files that they use, and its results."""

from typing import Literal

from msgspec import Struct

from moorage.formats.values import digest

EditKind = Literal["replace", "write", "delete"]
Outcome = Literal["ok", "failed", "refused"]

# The bits of a call's `effects`.
RUNS_COMMAND = 1
COMMITS = 2
OPENS_PULL_REQUEST = 4
WAITS = 8  # it returns more output of a command that was started earlier

# What git prints for a new commit: its branch, its short hash and its subject.
PRINTED_COMMIT = r"\[([^\]\n]{1,200}?)(?: \([\w -]{1,30}\))? ([0-9a-f]{7,64})\] ?([^\n]{0,500})"


class FileFact(Struct, gc=False, array_like=True):
    path: str
    access: EditKind | Literal["read"]
    lines: bytes = b""  # the hashes of an edit's new text; see line_hashes.py
    removed: bytes = b""


class CallFact(Struct, gc=False, array_like=True, tag=True):
    position: int  # among the entry's parts
    id: int  # a hash of the call's id
    tool: str
    effects: int
    files: list[FileFact]


class ResultFact(Struct, gc=False, array_like=True, tag=True):
    id: int
    outcome: Outcome
    size: int  # in characters
    printed: str | None  # the lines that name a new commit or pull request


ToolFact = CallFact | ResultFact


def base_name(path: str) -> str:
    """Return the last part of a path that a call named, even if its session ran on Windows."""
    return path.replace("\\", "/").rpartition("/")[2]


def name_hash(path: str) -> int:
    """Return the hash of a file's name, by which its calls are found in every checkout."""
    return digest(base_name(path))
