"""Renders a conversation for the terminal, for `moorage show`."""

import shutil
from collections.abc import Iterable, Iterator

import msgspec

from moorage.cli import terminal
from moorage.core import portable_paths
from moorage.core.model import Part
from moorage.core.text import count, one_line, terminal_safe
from moorage.formats import tools
from moorage.query.sessions import Summary
from moorage.render import formatting, terminal_prose
from moorage.render.conversation import Step, steps
from moorage.render.terminal_layout import (
    BLUE,
    BOLD,
    DIM,
    GREEN,
    ITALIC,
    MAGENTA,
    RED,
    YELLOW,
    Layout,
    display_width,
    indented,
    truncate,
)
from moorage.store.events import Event
from moorage.store.sessions import SessionRow

_MAX_WIDTH = 120
_FOLDED_LINES = 12
_SUBAGENTS_LISTED = 8
_INDENT = "  "


class Renderer:
    """Turns a session's entries into terminal text.

    With `full`, nothing is folded. `focus` is the seq of one entry to point at and unfold.
    """

    def __init__(self, folder: str | None, *, full: bool, focus: int | None) -> None:
        self._folder = folder or ""
        self._full = full
        self._focus = focus
        self._speaker: str | None = None
        self._previous_kind = "text"  # the kind of part drawn last; text has a blank line on each side
        width = min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH)
        self._page = Layout(width, has_colour=terminal.has_colour())
        self._body = self._page.narrowed(len(_INDENT))
        self._details = self._body.narrowed(len(_INDENT))

    def heading(self, summary: Summary, subagents: list[SessionRow]) -> str:
        facts = formatting.facts(summary)
        facts += [("Subagent", f"{row.id}  {row.title or ''}") for row in subagents[:_SUBAGENTS_LISTED]]
        more = len(subagents) - _SUBAGENTS_LISTED
        if more > 0:
            facts.append(("", f"and {more} more"))
        label_width = max(len(label) for label, _ in facts) + 2
        page, values = self._page, self._page.narrowed(label_width)
        lines = [page.clipped(one_line(summary.row.title or "(untitled)"), BOLD)]
        lines += [page.paint(label.ljust(label_width), DIM) + values.clipped(one_line(value)) for label, value in facts]
        return "".join(f"{line}\n" for line in lines)

    def render(self, events: Iterable[Event]) -> Iterator[str]:
        for step in steps(events, self._speaker):
            self._speaker = step.speaker or self._speaker
            if lines := self._step_lines(step):
                yield "\n".join(lines) + "\n"

    def _step_lines(self, step: Step) -> list[str]:
        part, row = step.part, step.event.row
        focused = self._focus is not None and self._focus in (row.seq, step.result_seq)
        lines = self._speaker_lines(step) if step.speaker else []
        if step.starts_event and (divider := formatting.DIVIDER_LABELS.get(row.kind)):
            self._previous_kind = ""
            lines += ["", self._page.paint(f" {divider} · #{row.seq} ".center(self._page.width, "─"), YELLOW)]
        if focused and (step.starts_event or step.result_seq == self._focus):
            lines.append(self._page.paint(f"▶ #{self._focus}", f"{BOLD};{YELLOW}"))
        if part is None:
            is_bookkeeping = step.event.content is None
            body = self._bookkeeping_lines(step.event, self._full or focused) if is_bookkeeping else []
        else:
            if self._previous_kind and "text" in (self._previous_kind, part.kind):
                lines.append("")
            self._previous_kind = part.kind
            body = self._part_lines(step, part, self._full or focused)
        return lines + indented(body, _INDENT)

    def _speaker_lines(self, step: Step) -> list[str]:
        row = step.event.row
        self._previous_kind = ""
        position = f"  #{row.seq}"
        if row.at:
            position += f" · {formatting.local_time(row.at)}"
        if row.copied:
            position += " · copied"
        style = f"{BOLD};{GREEN if row.role == 'user' else BLUE}"
        return ["", *self._page.wrapped_spans([(step.heading, style), (position, DIM)])]

    def _bookkeeping_lines(self, event: Event, unfolded: bool) -> list[str]:
        raw = f"#{event.row.seq} {msgspec.json.encode(event.payload).decode()}"
        return (
            self._body.wrapped(terminal_safe(raw), DIM) if unfolded else [self._body.clipped(one_line(raw, 400), DIM)]
        )

    def _part_lines(self, step: Step, part: Part, unfolded: bool) -> list[str]:
        text, body = part.text, self._body
        if part.kind == "text":
            return terminal_prose.prose(body, step.event.row.role, terminal_safe(text))
        if part.kind == "call":
            return self._call_lines(part, step.result, unfolded)
        if part.kind == "thinking":
            thought, style = text.replace("**", ""), f"{DIM};{ITALIC}"
            if unfolded:
                return body.wrapped("∴ " + terminal_safe(thought).strip(), style)
            return [body.clipped("∴ " + one_line(thought, _MAX_WIDTH), style)]
        if part.kind == "notice":
            return body.wrapped("※ " + _folded(terminal_safe(text), unfolded), DIM)
        if part.kind == "image":
            return body.wrapped(f"[{one_line(part.name, 40) or 'image'}]", DIM)
        style = RED if part.failed else DIM
        if unfolded:
            return body.wrapped(terminal_safe(text).strip("\n"), style)
        summary = f"↳ result, {formatting.outcome(part, None)}: {one_line(text, _MAX_WIDTH)}"
        return [body.clipped(summary.rstrip(": "), style)]

    def _call_lines(self, call: Part, result: Part | None, unfolded: bool) -> list[str]:
        diff = tools.diff(call)
        failed = bool(result and result.failed)
        name = f"▸ {one_line(call.name, 40)}"
        outcome = formatting.outcome(result, diff)
        subject_width = self._page.width - display_width(name + outcome) - 6
        subject = one_line(portable_paths.relative_to(tools.subject(call), self._folder), _MAX_WIDTH)
        subject = truncate(subject, max(subject_width, 8))
        lines = self._body.wrapped_spans([(name, MAGENTA), (f" {subject}  ", ""), (outcome, RED if failed else DIM)])
        below: list[str] = []
        if diff and (unfolded or not failed):
            below = terminal_prose.code(self._details, _folded(terminal_safe(diff), unfolded), "diff")
        elif unfolded:
            details, language = tools.details(call)
            if details != subject:
                below = terminal_prose.code(self._details, terminal_safe(details), language)
        if unfolded and result and result.text.strip():
            below += self._details.wrapped(terminal_safe(result.text).strip("\n"), DIM)
        return lines + indented(below, _INDENT)


def _folded(text: str, unfolded: bool) -> str:
    """Shorten long text to its first lines and a count of the rest, unless `unfolded` is set."""
    lines = text.split("\n")
    if unfolded or len(lines) <= _FOLDED_LINES + 1:
        return text
    return "\n".join([*lines[:_FOLDED_LINES], f"… {count(len(lines) - _FOLDED_LINES, 'more line')}"])
