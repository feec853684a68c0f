"""Drawing one item of a timeline as lines of a given width."""

from collections.abc import Iterator
from functools import lru_cache

from rich.cells import cell_len, chop_cells
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

from moorage.core import times
from moorage.core.text import one_line, terminal_safe
from moorage.render import formatting
from moorage.render.timeline.model import Item
from moorage.tui.base_screen import fit_to_width

Segments = list[Segment]

_MAX_FORMATTED_LENGTH = 30_000  # characters; formatting more would delay key presses
_INDENT = 2
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "*": "bold"}


def is_foldable(item: Item) -> bool:
    return item.kind in ("call", "result", "thinking") or (item.kind in formatting.DIVIDER_LABELS and bool(item.text))


def lines(item: Item, width: int, *, is_open: bool, previous: Item | None) -> list[Segments]:
    """Draw an item. `previous` is the item above it, which decides whether a blank line comes first."""
    drawn: list[Segments] = []
    if (
        item.speaker
        or item.kind in (*formatting.DIVIDER_LABELS, "branch")
        or (previous and previous.kind == "usage" and item.kind != "usage")
    ):
        drawn.append([])
    if item.speaker:
        at = times.from_record(item.at)
        position = f"  #{item.seq}" + (f" · {formatting.local_time(at)}" if at else "")
        colour = "bold green" if item.role == "user" else "bold blue"
        drawn.append(_single_line(Text.assemble((one_line(item.speaker), colour), (position, "dim")), width))
    drawn += _body(item, max(width, 10), is_open)
    if item.cut and (is_open or not is_foldable(item)):
        drawn.append(_single_line(Text("  … there is more: w shows it", "dim italic"), width))
    return drawn


def plain(text: str, width: int, style: str = "", indent: int = 0) -> Iterator[Segments]:
    """Draw unformatted text. Lines break at the edge, not between words, so this is fast at any length."""
    for line in terminal_safe(text).expandtabs(4).split("\n"):
        line_style = Style.parse((_DIFF_STYLES.get(line[:1], "dim") if style == "diff" else style) or "none")
        room = max(width - indent, 2)
        for piece in chop_cells(line, room) if len(line) * 2 > room else [line]:
            yield [Segment(" " * indent + piece, line_style)]


def code(text: str, language: str, width: int, indent: int = 0) -> Iterator[Segments]:
    from moorage.render import terminal_markdown

    if language == "diff" or len(text) > _MAX_FORMATTED_LENGTH:
        return plain(text, width, "diff" if language == "diff" else "", indent)
    return _rendered(terminal_markdown.code(terminal_safe(text), language), width, indent)


def _body(item: Item, width: int, is_open: bool) -> Iterator[Segments]:
    arrow = "▾" if is_open else "▸"
    if item.kind == "text":
        yield from _prose(item, width)
    elif item.kind == "thinking":
        yield _single_line(Text(f"{arrow} {'Thinking' if is_open else one_line(item.subject)}", "dim italic"), width)
        if is_open:
            yield from _rendered(Text(terminal_safe(item.text).replace("**", ""), "dim italic"), width, _INDENT)
    elif item.kind in ("call", "result"):
        yield _headline(item, arrow, "red" if item.failed else "magenta", width)
        if is_open and item.input and item.input != item.subject[: width // 2]:
            yield from code(item.input, item.language, width, _INDENT)
        if is_open and item.text:
            yield from plain(item.text, width, "red" if item.failed else "dim", _INDENT)
    elif item.kind == "subagent":
        yield _headline(item, "↳", "cyan", width)
    elif item.kind == "usage":
        yield _single_line(Text(f"└ {one_line(item.text)}", "dim"), width)
    elif item.kind == "image":
        yield _single_line(Text(f"[{one_line(item.name) or 'image'}; `moorage web` shows it]", "dim"), width)
    elif item.kind == "notice":
        yield from _rendered(Text(f"※ {terminal_safe(item.text)}", "dim"), width)
    else:
        label = f"{arrow if is_foldable(item) else '─'} {one_line(item.name)} "
        yield _single_line(Text(label + "─" * (width - cell_len(label)), "yellow"), width)
        if is_open and item.text:
            yield from _prose(item, width, _INDENT)


def _prose(item: Item, width: int, indent: int = 0) -> Iterator[Segments]:
    from moorage.render import terminal_markdown

    if len(item.text) > _MAX_FORMATTED_LENGTH:
        return plain(item.text, width, indent=indent)
    return _rendered(terminal_markdown.prose(item.role, terminal_safe(item.text)), width, indent)


def _headline(item: Item, sign: str, colour: str, width: int) -> Segments:
    name, outcome = f"{sign} {one_line(item.name)} ", f"  {one_line(item.outcome)}"
    subject = Text(one_line(item.subject))
    subject.truncate(max(width - cell_len(name + outcome), 8), overflow="ellipsis")
    return _single_line(Text.assemble((name, colour), subject, (outcome, "red" if item.failed else "dim")), width)


def _single_line(text: Text, width: int) -> Segments:
    return list(Text.assemble(fit_to_width(text, width)).render(_console()))


def _rendered(renderable: RenderableType, width: int, indent: int = 0) -> Iterator[Segments]:
    console = _console()
    for line in console.render_lines(renderable, console.options.update_width(width - indent), pad=False):
        # Sanitize again, because Markdown decodes entities, which can yield control characters.
        yield [Segment(" " * indent), *(Segment(terminal_safe(segment.text), segment.style) for segment in line)]


@lru_cache
def _console() -> Console:
    from moorage.render import terminal_markdown

    return terminal_markdown.console(80)
