"""The types that a timeline and its outline are made of."""

from typing import Literal

from msgspec import Struct

from moorage.core.model import PartKind, Totals


class Billed(Totals, kw_only=True):
    """The tokens, cost and latency of one model call."""

    model: str
    copied: bool  # another session is billed for it
    first_byte_ms: int | None = None
    duration_ms: int | None = None
    measured: bool = False  # true if the proxy timed it. Otherwise the duration is the time between two entries


class Ref(Struct, frozen=True):
    """A reference that identifies a session even if others have the same id."""

    id: str
    agent: str = ""
    scope: str = ""


class Item(Struct, rename="camel", omit_defaults=True):
    """One thing that a timeline shows. Its fields are also the JSON that the web page receives."""

    kind: PartKind | Literal["compaction", "branch_summary", "branch", "subagent", "usage"]
    seq: int
    role: str | None = None
    at: str | None = None
    speaker: str | None = None  # set where the speaker changes
    name: str = ""  # a tool's name, a divider's label, or an image's media type
    subject: str = ""  # one line that stands for it while it is folded
    outcome: str = ""
    failed: bool = False
    input: str = ""  # a call's input
    language: str = ""  # the language to highlight the input as
    text: str = ""  # for a call, this is its result
    open: bool = False  # a call that is best shown unfolded
    cut: bool = False  # the text or the input has been truncated
    result_seq: int | None = None
    instead_of: int | None = None  # the seq of what followed the same entry before this branch did
    usage: Billed | None = None
    session: Ref | None = None  # a subagent
    data: str = ""  # an image, in base64
    html: str = ""


class Landmark(Struct):
    seq: int
    kind: str
    text: str


class Point(Struct):
    seq: int
    tokens: int
