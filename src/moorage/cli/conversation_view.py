"""Drawing a conversation in the terminal."""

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

_WIDEST = 120
_FOLDED_LINES = 12
_SUBAGENTS_LISTED = 8


class Renderer:
    def __init__(self, folder: str | None, *, full: bool, focus: int | None) -> None:
        self._folder = f"{folder}/" if folder else ""
        self._full = full
        self._focus = focus
        self._speaker: str | None = None
        self._previous = "text"  # the kind of part drawn last; text has a blank line on each side
        self._colour = terminal.has_colour()
        self._width = min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST)
        self._console = terminal_markdown.console(self._width)

    def heading(self, summary: Summary, subagents: list[SessionRow]) -> str:
        facts = formatting.facts(summary)
        facts += [("Subagent", f"{row.id}  {row.title or ''}") for row in subagents[:_SUBAGENTS_LISTED]]
        if (more := len(subagents) - _SUBAGENTS_LISTED) > 0:
            facts.append(("", f"and {more} more"))
        room = max(len(label) for label, _ in facts) + 2
        lines = [_clipped(Text(one_line(summary.row.title or "(untitled)"), style="bold"))]
        lines += [_clipped(Text.assemble((label.ljust(room), "dim"), one_line(value))) for label, value in facts]
        return "".join(map(self._draw, lines))

    def render(self, events: Iterable[Event]) -> Iterator[str]:
        for step in steps(events, self._speaker):
            self._speaker = step.speaker or self._speaker
            yield "".join(map(self._draw, self._pieces(step)))

    def _pieces(self, step: Step) -> Iterator[RenderableType]:
        part, row = step.part, step.event.row
        focused = self._focus is not None and self._focus in (row.seq, step.result_seq)
        if step.speaker:
            self._previous = ""
            place = (
                f"  #{row.seq}" + (f" · {formatting.local_time(row.at)}" if row.at else "") + " · copied" * row.copied
            )
            yield Text()
            yield Text.assemble((step.heading, "bold green" if row.role == "user" else "bold blue"), (place, "dim"))
        if step.starts_event and (mark := formatting.DIVIDER_LABELS.get(row.kind)):
            self._previous = ""
            yield Text()
            yield Rule(Text(f"{mark} · #{row.seq}"), style="yellow")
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
                yield Padding(line, (0, 0, 0, 2))
            return
        if self._previous and "text" in (self._previous, part.kind):
            yield Text()
        self._previous = part.kind
        for piece in self._part(step, part, self._full or focused):
            yield Padding(piece, (0, 0, 0, 2))

    def _part(self, step: Step, part: Part, unfolded: bool) -> Iterator[RenderableType]:
        text = part.text
        if part.kind == "text":
            yield terminal_markdown.prose(step.event.row.role, terminal_safe(text))
        elif part.kind == "thinking":
            thought = text.replace("**", "")
            line = Text(
                "∴ " + (terminal_safe(thought).strip() if unfolded else one_line(thought, _WIDEST)), "dim italic"
            )
            yield line if unfolded else _clipped(line)
        elif part.kind == "notice":
            yield Text("※ " + _folded(terminal_safe(text), unfolded), "dim")
        elif part.kind == "image":
            yield Text(f"[{one_line(part.name, 40) or 'image'}]", "dim")
        elif part.kind == "call":
            yield from self._call(part, step.result, unfolded)
        elif unfolded:
            yield Text(terminal_safe(text).strip("\n"), "red" if part.failed else "dim")
        else:
            about = f"↳ result, {formatting.outcome(part, None)}: {one_line(text, _WIDEST)}"
            yield _clipped(Text(about.rstrip(": "), "red" if part.failed else "dim"))

    def _call(self, call: Part, result: Part | None, unfolded: bool) -> Iterator[RenderableType]:
        change, failed = tools.diff(call), bool(result and result.failed)
        name, outcome = f"▸ {one_line(call.name, 40)}", formatting.outcome(result, change)
        room = self._width - terminal.cells(name + outcome) - 6
        subject = terminal.fit(one_line(tools.subject(call).removeprefix(self._folder), _WIDEST), max(room, 8))
        yield Text.assemble((name, "magenta"), f" {subject}  ", (outcome, "red" if failed else "dim"))
        if change and (unfolded or not failed):
            yield Padding(terminal_markdown.code(_folded(terminal_safe(change), unfolded), "diff"), (0, 0, 0, 2))
        elif unfolded and (details := tools.details(call))[0] != subject:
            yield Padding(terminal_markdown.code(terminal_safe(details[0]), details[1]), (0, 0, 0, 2))
        if unfolded and result and result.text.strip():
            yield Padding(Text(terminal_safe(result.text).strip("\n"), "dim"), (0, 0, 0, 2))

    def _draw(self, renderable: RenderableType) -> str:
        """Rich lays the text out, but the only escapes in the result are those written here."""
        lines = []
        for segments in self._console.render_lines(renderable, pad=False):
            while segments and not segments[-1].text.strip():
                segments.pop()
            texts = [terminal_safe(segment.text) for segment in segments]  # again, since Markdown decodes entities
            texts[-1:] = [text.rstrip() for text in texts[-1:]]
            if self._colour:
                texts = [s.style.render(text) if s.style else text for s, text in zip(segments, texts, strict=True)]
            lines.append("".join(texts) + "\n")
        return "".join(lines) or "\n"


def _clipped(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _folded(text: str, unfolded: bool) -> str:
    lines = text.split("\n")
    if unfolded or len(lines) <= _FOLDED_LINES + 1:
        return text
    return "\n".join([*lines[:_FOLDED_LINES], f"… {count(len(lines) - _FOLDED_LINES, 'more line')}"])
