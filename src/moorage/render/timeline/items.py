"""What a screen draws of a conversation, already put into words."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from moorage.core import times
from moorage.core.model import Part, PartKind, Totals
from moorage.core.text import inert, one_line
from moorage.formats import tools
from moorage.render import formatting
from moorage.render.conversation import Step

_SHORT_DIFF = 20  # lines


class Billed(Totals, kw_only=True):
    """One model call."""

    model: str
    copied: bool  # another session is billed for it
    first_byte_ms: int | None = None
    duration_ms: int | None = None
    measured: bool = False  # by the proxy; otherwise the duration is the time between two entries


class Ref(Struct, frozen=True):
    """Names a session, even if others have its id."""

    id: str
    agent: str = ""
    scope: str = ""


class Item(Struct, rename="camel", omit_defaults=True):
    kind: PartKind | Literal["compaction", "branch_summary", "branch", "subagent", "usage"]
    seq: int
    role: str | None = None
    at: str | None = None
    speaker: str | None = None  # set where the turn passes to someone
    name: str = ""  # of a tool or a mark, or an image's media type
    subject: str = ""  # one line that stands for it while it is folded
    outcome: str = ""
    failed: bool = False
    input: str = ""  # of a call
    language: str = ""  # of that
    text: str = ""  # of a call, its result
    open: bool = False  # a call that is best shown unfolded
    cut: bool = False  # there is more of it
    result_seq: int | None = None
    instead_of: int | None = None  # the seq of what followed the same entry before this branch did
    usage: Billed | None = None
    session: Ref | None = None  # a subagent
    data: str = ""  # an image, in base64
    html: str = ""


def of_step(step: Step, folder: str | None) -> Iterator[Item]:
    """Paths in the session's `folder` are given from there."""
    part, row, content = step.part, step.event.row, step.event.content
    item = Item(part.kind if part else "notice", row.seq, row.role, times.iso(row.at), step.speaker)
    if content and (content.kind == "compaction" or content.kind == "branch_summary"):
        if step.opens:
            yield Item(content.kind, row.seq, at=item.at, name=formatting.MARKS[content.kind], text=_text(content.text))
    elif part:
        yield _filled(item, part, step, folder)
    elif step.speaker:
        item.text = "(empty)"
        yield item


def shorten(item: Item, longest: int) -> None:
    if max(len(item.text), len(item.input)) > longest:
        item.text, item.input, item.cut = item.text[:longest], item.input[:longest], True


def _filled(item: Item, part: Part, step: Step, folder: str | None) -> Item:
    item.name, item.text, item.data = one_line(part.name, 60), _text(part.text), part.data
    if part.kind == "thinking":
        item.subject = one_line(part.text, 200).replace("**", "")
    elif part.kind == "result":
        item.name, item.subject = "Result", one_line(part.text, 200)
        item.outcome, item.failed = formatting.outcome(part, None), part.failed
    elif part.kind == "call":
        change, result = tools.diff(part), step.result
        given, item.language = (change, "diff") if change else tools.details(part)
        item.input, item.text = _text(given), _text(result.text) if result else ""
        item.subject = one_line(tools.subject(part).removeprefix(f"{folder}/" if folder else ""), 200)
        item.outcome, item.failed = formatting.outcome(result, change), bool(result and result.failed)
        item.result_seq, item.cut = step.result_seq, bool(result and result.full_output)
        item.open = bool(change) and not item.failed and given.count("\n") < _SHORT_DIFF
        began, ended = step.event.row.at, step.result_row and step.result_row.at
        if began and ended and ended - began >= 1000:
            item.outcome += f" · {formatting.seconds(ended - began)}"
    return item


def _text(text: str) -> str:
    return inert(text).strip("\n").rstrip()
