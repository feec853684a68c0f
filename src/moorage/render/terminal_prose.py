"""Laying out Markdown and code as lines for `moorage show`. The dashboard draws with `terminal_markdown.py`."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from moorage.core.text import terminal_safe
from moorage.render import formatting
from moorage.render.terminal_layout import (
    BLUE,
    BOLD,
    CYAN,
    DIM,
    GREEN,
    ITALIC,
    MAGENTA,
    RED,
    STRUCK,
    UNDERLINE,
    Layout,
    Span,
    indented,
)

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token
    from rich.console import RenderableType

_DIFF_STYLES = {"+": GREEN, "-": RED, "@": CYAN, "*": BOLD}
_INLINE_STYLES = {"strong": BOLD, "em": ITALIC, "s": STRUCK}
# What may be markup in a paragraph. An underscore within a word is none.
_INLINE_MARKUP = re.compile(r"[\n\\`*~\[<&]|_(?<![a-zA-Z0-9]_)")
_PARAGRAPH_START = re.compile(r"[^\s#>+=_\d|-]|\d+[^\d.)]")


def prose(layout: Layout, role: str | None, text: str) -> list[str]:
    if formatting.is_plain_text(role, text) or len(text) > formatting.MAX_FORMATTED_CHARS:
        return layout.wrapped(text.strip("\n"))
    if _PARAGRAPH_START.match(text) and not _INLINE_MARKUP.search(text):  # many replies are one plain sentence
        return layout.wrapped(text)
    references: dict[str, object] = {}
    return _Blocks(_parsers()[0].parse(text, references), references).until_close(layout, "", is_spaced=True)


def code(layout: Layout, text: str, language: str) -> list[str]:
    text = text.rstrip()
    if language == "diff" and layout.has_colour:
        styled = ((line, _DIFF_STYLES.get(line[:1], DIM)) for line in text.split("\n"))
        return [piece for line, style in styled for piece in layout.wrapped(line, style)]
    if language == "diff" or len(text) > formatting.MAX_FORMATTED_CHARS:
        return layout.wrapped(text)
    if not layout.has_colour:
        return layout.wrapped(text.expandtabs(4))
    from moorage.render import terminal_markdown

    return _drawn_by_rich(layout, terminal_markdown.code(text, language))


@cache
def _parsers() -> "tuple[MarkdownIt, MarkdownIt]":
    """Return a parser of blocks alone, and one for a paragraph's markup, which most paragraphs do not need."""
    from moorage.render.markdown_parser import parser

    return parser().disable("inline"), parser()


class _Blocks:
    """Reads a document's tokens in order."""

    def __init__(self, tokens: "list[Token]", references: dict[str, object]) -> None:
        self._tokens = iter(tokens)
        self._references = references  # the addresses of the links that the document defines

    def until_close(self, layout: Layout, style: str, *, is_spaced: bool) -> list[str]:
        """Lay out the blocks up to the end of the one that holds them."""
        lines: list[str] = []
        for token in self._tokens:
            if token.nesting < 0:
                break
            if lines and is_spaced:
                lines.append("")
            lines += self._block(token, layout, style)
        return lines

    def _block(self, token: "Token", layout: Layout, style: str) -> list[str]:
        if token.type == "paragraph_open":
            return self._paragraph(layout, style)
        if token.type == "heading_open":
            return self._paragraph(layout, f"{BOLD};{UNDERLINE}" if token.tag in ("h1", "h2") else BOLD)
        if token.type in ("fence", "code_block"):
            return indented(code(layout.narrowed(2), token.content, token.info.partition(" ")[0] or "text"), "  ")
        if token.type == "blockquote_open":
            quoted = self.until_close(layout.narrowed(2), MAGENTA, is_spaced=True)
            return indented(quoted, layout.paint("▌", MAGENTA) + " ")
        if token.type in ("bullet_list_open", "ordered_list_open"):
            return self._list(token, layout, style)
        if token.type == "table_open":
            return self._table(token, layout)
        return [layout.paint("-" * layout.width, DIM)]  # all that is left is a rule

    def _paragraph(self, layout: Layout, style: str) -> list[str]:
        text, _ = next(self._tokens).content, next(self._tokens)
        if not _INLINE_MARKUP.search(text):
            return layout.wrapped(text, style)
        return layout.wrapped_spans(list(_spans(self._inline(text), style)))

    def _inline(self, text: str) -> "list[Token]":
        return _parsers()[1].parseInline(text, self._references)[0].children or []

    def _list(self, opening: "Token", layout: Layout, style: str) -> list[str]:
        lines = []
        for number, item in enumerate(self._tokens, int(opening.attrs.get("start", 1))):
            if item.nesting < 0:
                break
            mark = f"{number:2}" if opening.tag == "ol" else " •"
            body = self.until_close(layout.narrowed(len(mark) + 1), style, is_spaced=False)
            painted = layout.paint(mark, CYAN if opening.tag == "ol" else BOLD)
            lines += indented(body or [""], f"{painted} ", " " * (len(mark) + 1))
        return lines

    def _table(self, opening: "Token", layout: Layout) -> list[str]:
        from moorage.render import terminal_markdown

        tokens = [opening]
        while tokens[-1].type != "table_close":
            token = next(self._tokens)
            tokens.append(token)
            if token.type == "inline":
                token.children = self._inline(token.content)
        return list(filter(None, _drawn_by_rich(layout, terminal_markdown.parsed(tokens))))


def _spans(tokens: "list[Token]", style: str) -> Iterator[Span]:
    styles, addresses = [style], []
    for token in tokens:
        if token.type == "link_open":
            addresses.append(str(token.attrs["href"]))
            styles.append(BLUE)
        elif token.nesting > 0:
            styles.append(";".join(filter(None, (styles[-1], _INLINE_STYLES[token.tag]))))
        elif token.nesting < 0:
            styles.pop()
            if token.type == "link_close":
                yield from ((" (", styles[-1]), (addresses.pop(), f"{UNDERLINE};{BLUE}"), (")", styles[-1]))
        elif token.type == "hardbreak":
            yield "\n", ""
        else:  # made safe again, since Markdown decodes entities
            yield terminal_safe(token.content), CYAN if token.type == "code_inline" else styles[-1]


def _drawn_by_rich(layout: Layout, renderable: "RenderableType") -> list[str]:
    from moorage.render import terminal_markdown

    lines = []
    for segments in terminal_markdown.console(layout.width).render_lines(renderable, pad=False):
        while segments and not segments[-1].text.strip():
            segments.pop()
        texts = [terminal_safe(segment.text) for segment in segments]
        texts[-1:] = [text.rstrip() for text in texts[-1:]]
        styled = zip(segments, texts, strict=True)
        lines.append(
            "".join(one.style.render(text) if one.style and layout.has_colour else text for one, text in styled)
        )
    return lines
