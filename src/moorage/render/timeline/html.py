"""Rendering a timeline item as HTML, for the web page and the export. All text is escaped, and page.css styles it."""

import re
from functools import cache, lru_cache
from html import escape

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from msgspec.structs import replace
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from moorage.core.text import one_line, terminal_safe
from moorage.render import formatting, markdown_parser
from moorage.render.timeline.model import Item

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\r\n]+")
_FORMATTER: "HtmlFormatter[str]" = HtmlFormatter(nowrap=True)
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "gap", "*": "gap"}
_FOLDS_FROM, _SCROLLS_FROM = 8, 30  # lines


def body(item: Item) -> str:
    if item.kind == "text":
        if formatting.is_plain_text(item.role, item.text):
            return f'<div class="typed">{escape(item.text)}</div>'
        return _prose(item.text)
    if item.kind == "thinking":
        return f"<details><summary><span>{escape(item.subject)}</span></summary>{_prose(item.text)}</details>"
    if item.kind == "image":
        if item.name in _IMAGE_TYPES and _BASE64.fullmatch(item.data):
            return f'<img alt="An image in the conversation" src="data:{item.name};base64,{item.data}">'
        return '<p class="note">(an image)</p>'
    if item.kind in ("call", "result"):
        return _tool(item)
    if item.kind in formatting.DIVIDER_LABELS and item.text:
        return f'<details><summary class="mark">{item.name}</summary>{_prose(item.text)}</details>'
    if item.kind in formatting.DIVIDER_LABELS:
        return f'<p class="mark">{item.name}</p>'
    lines = item.text.count("\n") + 1
    if lines > _FOLDS_FROM:
        return _tool(replace(item, name="Output", subject=one_line(item.text, 100), outcome=f"{lines:,} lines"))
    return f'<p class="note">{escape(item.text)}</p>' if item.text else ""


def _tool(item: Item) -> str:
    attributes = ' class="failed"' if item.failed else ""
    if item.open:
        attributes += " open"
    summary = f"<b>{escape(item.name or 'Tool')}</b><code>{escape(item.subject)}</code>"
    summary += f"<small>{escape(item.outcome)}</small>"
    contents = _code(item.input, item.language) + _code(item.text, "")
    return f"<details{attributes}><summary>{summary}</summary>{contents}</details>"


def _prose(text: str) -> str:
    if len(text) > formatting.MAX_FORMATTED_CHARS:
        return f'<div class="typed">{escape(text)}</div>'
    return terminal_safe(_markdown().render(text))  # again, since Markdown decodes entities


def _code(text: str, language: str, _attributes: str = "") -> str:
    text = text.strip("\n")
    if not text:
        return ""
    if language == "diff":
        lines = text.split("\n")
        markup = "".join(
            f'<span class="line {_DIFF_CLASSES.get(line[:1], "")}">{escape(line)}\n</span>' for line in lines
        )
    else:
        lexer = _lexer(language) if len(text) <= formatting.MAX_FORMATTED_CHARS else None
        markup = highlight(text, lexer, _FORMATTER) if lexer else escape(text)
    attributes = 'class="code long" tabindex="0"' if text.count("\n") >= _SCROLLS_FROM else 'class="code"'
    return f"<pre {attributes}>{markup}</pre>"


@lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language) if language else None
    except ClassNotFound:
        return None


@cache
def _markdown() -> MarkdownIt:
    parser = markdown_parser.parser(_code)
    parser.core.ruler.push("inert", _make_inert)
    return parser


def _make_inert(state: StateCore) -> None:
    """Replace each link with its text and URL, and each inline style, which the page's policy forbids, with a class."""
    for block in state.tokens:
        if style := block.attrs.pop("style", None):
            block.attrs["class"] = str(style).rpartition(":")[2]
        if block.type == "table_open":
            block.attrs["tabindex"] = "0"  # so that the keyboard can scroll it
        children, target = [], ""
        for token in block.children or ():
            if token.type == "link_open":
                target = "" if token.markup == "autolink" else f" ({token.attrs['href']})"
            elif token.type == "link_close":
                children.append(Token("text", "", 0, content=target))
            else:
                children.append(token)
        block.children = children if block.children else None
