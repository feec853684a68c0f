"""Renders a conversation for the terminal, for `moorage show`."""

import shutil
from collections.abc import Iterable, Iterator

import msgspec
from rich.console import RenderableType
from rich.padding import Padding
from rich.rule import Rule
from rich.text import Text

from moorage.cli import terminal
from moorage.core.model import Part
from moorage.core.text import count, one_line, terminal_safe
from moorage.formats import tools
from moorage.query.sessions import Summary
from moorage.render import formatting, terminal_markdown
from moorage.render.conversation import Step, steps
from moorage.store.events import Event
from moorage.store.sessions import SessionRow

_MAX_WIDTH = 120
_FOLDED_LINES = 12
_SUBAGENTS_LISTED = 8
_INDENT = (0, 0, 0, 2)  # padding: top, right, bottom, left


class Renderer:
    """Turns a session's entries into terminal text.

    With `full`, nothing is folded. `focus` is the seq of one entry to point at and unfold.
    """

    def __init__(self, folder: str | None, *, full: bool, focus: int | None) -> None:
        self._folder = f"{folder}/" if folder else ""
        self._full = full
        self._focus = focus
        self._speaker: str | None = None
        self._previous_kind = "text"  # the kind of part drawn last; text has a blank line on each side
        self._colour = terminal.has_colour()
        self._width = min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH)
        self._console = terminal_markdown.console(self._width)

    def heading(self, summary: Summary, subagents: list[SessionRow]) -> str:
        facts = formatting.facts(summary)
        facts += [("Subagent", f"{row.id}  {row.title or ''}") for row in subagents[:_SUBAGENTS_LISTED]]
        more = len(subagents) - _SUBAGENTS_LISTED
        if more > 0:
            facts.append(("", f"and {more} more"))
        label_width = max(len(label) for label, _ in facts) + 2
        lines = [_clipped(Text(one_line(summary.row.title or "(untitled)"), style="bold"))]
        lines += [_clipped(Text.assemble((label.ljust(label_width), "dim"), one_line(value))) for label, value in facts]
        return "".join(map(self._draw, lines))

    def render(self, events: Iterable[Event]) -> Iterator[str]:
        for step in steps(events, self._speaker):
            self._speaker = step.speaker or self._speaker
            yield "".join(map(self._draw, self._step_renderables(step)))

    def _step_renderables(self, step: Step) -> Iterator[RenderableType]:
        part = step.part
        row = step.event.row
        focused = self._focus is not None and self._focus in (row.seq, step.result_seq)
        if step.speaker:
            self._previous_kind = ""
            position = f"  #{row.seq}"
            if row.at:
                position += f" · {formatting.local_time(row.at)}"
            if row.copied:
                position += " · copied"
            yield Text()
            yield Text.assemble((step.heading, "bold green" if row.role == "user" else "bold blue"), (position, "dim"))
        divider = formatting.DIVIDER_LABELS.get(row.kind)
        if step.starts_event and divider:
            self._previous_kind = ""
            yield Text()
            yield Rule(Text(f"{divider} · #{row.seq}"), style="yellow")
        if focused and (step.starts_event or step.result_seq == self._focus):
            yield Text(f"▶ #{self._focus}", style="bold yellow")
        if part is None:
            if step.event.content is None:
                raw = f"#{row.seq} {msgspec.json.encode(step.event.payload).decode()}"
                line = (
                    Text(terminal_safe(raw), "dim")
                    if self._full or focused
                    else _clipped(Text(one_line(raw, 400), "dim"))
                )
                yield Padding(line, _INDENT)
            return
        if self._previous_kind and "text" in (self._previous_kind, part.kind):
            yield Text()
        self._previous_kind = part.kind
        for renderable in self._part_renderables(step, part, self._full or focused):
            yield Padding(renderable, _INDENT)

    def _part_renderables(self, step: Step, part: Part, unfolded: bool) -> Iterator[RenderableType]:
        text = part.text
        if part.kind == "text":
            yield terminal_markdown.prose(step.event.row.role, terminal_safe(text))
        elif part.kind == "thinking":
            thought = text.replace("**", "")
            line = Text(
                "∴ " + (terminal_safe(thought).strip() if unfolded else one_line(thought, _MAX_WIDTH)), "dim italic"
            )
            yield line if unfolded else _clipped(line)
        elif part.kind == "notice":
            yield Text("※ " + _folded(terminal_safe(text), unfolded), "dim")
        elif part.kind == "image":
            yield Text(f"[{one_line(part.name, 40) or 'image'}]", "dim")
        elif part.kind == "call":
            yield from self._call_renderables(part, step.result, unfolded)
        elif unfolded:
            yield Text(terminal_safe(text).strip("\n"), "red" if part.failed else "dim")
        else:
            summary = f"↳ result, {formatting.outcome(part, None)}: {one_line(text, _MAX_WIDTH)}"
            yield _clipped(Text(summary.rstrip(": "), "red" if part.failed else "dim"))

    def _call_renderables(self, call: Part, result: Part | None, unfolded: bool) -> Iterator[RenderableType]:
        diff = tools.diff(call)
        failed = bool(result and result.failed)
        name = f"▸ {one_line(call.name, 40)}"
        outcome = formatting.outcome(result, diff)
        subject_width = self._width - terminal.display_width(name + outcome) - 6
        subject = terminal.truncate(
            one_line(tools.subject(call).removeprefix(self._folder), _MAX_WIDTH), max(subject_width, 8)
        )
        yield Text.assemble((name, "magenta"), f" {subject}  ", (outcome, "red" if failed else "dim"))
        if diff and (unfolded or not failed):
            yield Padding(terminal_markdown.code(_folded(terminal_safe(diff), unfolded), "diff"), _INDENT)
        elif unfolded:
            details, language = tools.details(call)
            if details != subject:
                yield Padding(terminal_markdown.code(terminal_safe(details), language), _INDENT)
        if unfolded and result and result.text.strip():
            yield Padding(Text(terminal_safe(result.text).strip("\n"), "dim"), _INDENT)

    def _draw(self, renderable: RenderableType) -> str:
        """Lay out a renderable with Rich. The only escape codes in the result are the styles that are added here."""
        lines = []
        for segments in self._console.render_lines(renderable, pad=False):
            while segments and not segments[-1].text.strip():
                segments.pop()
            texts = [terminal_safe(segment.text) for segment in segments]  # again, since Markdown decodes entities
            texts[-1:] = [text.rstrip() for text in texts[-1:]]
            if self._colour:
                texts = [
                    segment.style.render(text) if segment.style else text
                    for segment, text in zip(segments, texts, strict=True)
                ]
            lines.append("".join(texts) + "\n")
        return "".join(lines) or "\n"


def _clipped(text: Text) -> Text:
    """Make the text end in an ellipsis instead of wrapping."""
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _folded(text: str, unfolded: bool) -> str:
    """Shorten long text to its first lines and a count of the rest, unless `unfolded` is set."""
    lines = text.split("\n")
    if unfolded or len(lines) <= _FOLDED_LINES + 1:
        return text
    return "\n".join([*lines[:_FOLDED_LINES], f"… {count(len(lines) - _FOLDED_LINES, 'more line')}"])
