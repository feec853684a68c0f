"""Rendering Markdown and code in the terminal's own colours, so that they read well in light and dark themes."""

import io
from typing import ClassVar

from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from moorage.render import formatting, markdown_parser

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "*": "bold"}
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none"})
_PARSER = markdown_parser.parser()


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # rich would cut a long path short
            yield table


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Padding(code(str(self.text), self.lexer_name), (0, 0, 0, 2))


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text(self.text.plain, style="bold underline" if self.tag in ("h1", "h2") else "bold")


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }

    def __init__(self, tokens: list[Token]) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = tokens  # rich's own parser drops whatever looks like an HTML tag


def console(width: int) -> Console:
    return Console(file=io.StringIO(), width=width, theme=_THEME, highlight=False, markup=False)


def prose(role: str | None, text: str) -> RenderableType:
    is_plain = formatting.is_plain_text(role, text) or len(text) > formatting.MAX_FORMATTED_CHARS
    return Text(text.strip("\n")) if is_plain else parsed(_PARSER.parse(text))


def parsed(tokens: list[Token]) -> RenderableType:
    return _Markdown(tokens)


def code(text: str, language: str) -> RenderableType:
    text = text.rstrip()
    if language == "diff":
        return Text("\n").join(Text(line, _DIFF_STYLES.get(line[:1], "dim")) for line in text.split("\n"))
    if len(text) > formatting.MAX_FORMATTED_CHARS:
        return Text(text)
    return Syntax(text, language, theme="ansi_light", background_color="default", word_wrap=True)
