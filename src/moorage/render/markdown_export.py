"""Exporting a conversation as Markdown."""

import re
from collections.abc import Iterable, Iterator

from moorage.core.text import one_line, terminal_safe
from moorage.formats import tools
from moorage.query.sessions import Summary
from moorage.render import formatting
from moorage.render.conversation import Step, steps
from moorage.store.events import Event

_MARKUP = re.compile(r"[\\`*_\[\]<>&#|~]")
_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})(.*)$", re.MULTILINE)


def document(
    summary: Summary, events: Iterable[Event], subagents: Iterable[tuple[Summary, Iterable[Event]]] = ()
) -> Iterator[str]:
    yield from _conversation("", summary, events)
    for subagent, its_events in subagents:
        yield "\n"
        yield from _conversation("Subagent: ", subagent, its_events)


def _conversation(kind: str, summary: Summary, events: Iterable[Event]) -> Iterator[str]:
    yield f"# {kind}{escape(summary.row.title or summary.row.id)}\n\n"
    yield "".join(f"- {label}: {escape(value)}\n" for label, value in formatting.facts(summary))
    for step in steps(events):
        yield from (f"\n{block}\n" for block in _blocks(step) if block)


def _blocks(step: Step) -> Iterator[str]:
    part, row = step.part, step.event.row
    if step.speaker:
        yield f"## {step.heading}" + (f" · {formatting.local_time(row.at)}" if row.at else "")
    if step.starts_event and row.kind in formatting.DIVIDER_LABELS:
        yield f"---\n\n**{formatting.DIVIDER_LABELS[row.kind]}**"
    if part is None:
        return
    if part.kind == "text":
        yield _close_fences(terminal_safe(part.text).strip("\n"))
    elif part.kind in ("thinking", "notice"):
        text = _close_fences(terminal_safe(part.text).strip())
        if part.kind == "thinking":
            text = f"*Thinking:* {text}"
        yield "\n".join(f"> {line}".rstrip() for line in text.split("\n"))
    elif part.kind == "image":
        yield f"*({escape(part.name or 'image')})*"
    elif part.kind == "call":
        went_wrong = step.result and (step.result.failed or step.result.refused)
        yield f"**{escape(part.name)}**" + (f" ({formatting.outcome(step.result, None)})" if went_wrong else "")
        if change := tools.diff(part):
            yield f"{escape(tools.subject(part))}\n\n{_fenced(change, 'diff')}"
        else:
            yield _fenced(*tools.details(part))
    result = part if part.kind == "result" else step.result
    if result:
        yield _fenced(result.text, "text")


def escape(text: str) -> str:
    """Return text on one line, with nothing in it that Markdown would take for markup."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _fenced(text: str, language: str) -> str:
    text = terminal_safe(text).strip("\n")
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}" if text else ""


def _close_fences(text: str) -> str:
    """Close a code block that a truncated reply left open, which would swallow the rest of the document."""
    opened = ""
    for fence, rest in _FENCE.findall(text):
        if not opened:
            opened = "" if fence[0] == "`" and "`" in rest else fence
        elif fence.startswith(opened) and not rest.strip():
            opened = ""
    return f"{text}\n{opened}" if opened else text
