"""The items of a timeline, with their text ready for display."""

from collections.abc import Iterator

from moorage.core import portable_paths, times
from moorage.core.model import Part
from moorage.core.text import one_line, terminal_safe
from moorage.formats import tools
from moorage.render import formatting
from moorage.render.conversation import Step
from moorage.render.timeline.model import Item

_SHORT_DIFF_LINES = 20  # lines


def items_of_step(step: Step, folder: str | None) -> Iterator[Item]:
    """Yield the item for a step, if it has one. Paths within the session's `folder` are shown relative to it."""
    part, row, content = step.part, step.event.row, step.event.content
    item = Item(part.kind if part else "notice", row.seq, row.role, times.iso(row.at), step.speaker)
    if content and (content.kind == "compaction" or content.kind == "branch_summary"):
        if step.starts_event:
            yield Item(
                content.kind,
                row.seq,
                at=item.at,
                name=formatting.DIVIDER_LABELS[content.kind],
                text=_text(content.text),
            )
    elif part:
        yield _fill(item, part, step, folder)
    elif step.speaker:
        item.text = "(empty)"
        yield item


def shorten(item: Item, max_chars: int) -> None:
    if max(len(item.text), len(item.input)) > max_chars:
        item.text, item.input, item.cut = item.text[:max_chars], item.input[:max_chars], True


def _fill(item: Item, part: Part, step: Step, folder: str | None) -> Item:
    item.name = one_line(part.name, 60)
    item.text = _text(part.text)
    item.data = part.data
    if part.kind == "thinking":
        item.subject = one_line(part.text, 200).replace("**", "")
    elif part.kind == "result":
        item.name, item.subject = "Result", one_line(part.text, 200)
        item.outcome, item.failed = formatting.outcome(part, None), part.failed
    elif part.kind == "call":
        change, result = tools.diff(part), step.result
        call_input, item.language = (change, "diff") if change else tools.details(part)
        item.input = _text(call_input)
        item.text = _text(result.text) if result else ""
        item.subject = one_line(portable_paths.relative_to(tools.subject(part), folder or ""), 200)
        item.outcome = formatting.outcome(result, change)
        item.failed = bool(result and result.failed)
        item.result_seq = step.result_seq
        item.cut = bool(result and result.full_output)
        item.open = bool(change) and not item.failed and call_input.count("\n") < _SHORT_DIFF_LINES
        began, ended = step.event.row.at, step.result_row and step.result_row.at
        if began and ended and ended - began >= 1000:
            item.outcome += f" · {formatting.seconds(ended - began)}"
    return item


def _text(text: str) -> str:
    return terminal_safe(text).strip("\n").rstrip()
