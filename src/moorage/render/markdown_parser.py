"""Markdown as agents mean it, for every view."""

from collections.abc import Callable

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


def parser(highlight: Callable[[str, str, str], str] | None = None) -> MarkdownIt:
    """What looks like HTML stays text, and a picture from the web is shown as a link to it."""
    found = _Parser("commonmark", {"html": False, "highlight": highlight})
    found.core.ruler.push("as_typed", _as_typed)
    return found.enable(["table", "strikethrough"]).disable("image")


def is_as_typed(role: str | None, text: str) -> bool:
    """A person's prompt is no Markdown, unless it fences code."""
    return role == "user" and "```" not in text


def _as_typed(state: StateCore) -> None:
    """In a chat a new line is meant as one, and __init__.py is a file's name."""
    for token in (child for block in state.tokens for child in block.children or ()):
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.markup == "__":
            token.type, token.tag, token.nesting, token.content = "text", "", 0, "__"
