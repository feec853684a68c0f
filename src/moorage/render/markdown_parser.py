"""The Markdown parser that all views share, adjusted to how agents and people write in a chat."""

from collections.abc import Callable

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


def parser(highlight: Callable[[str, str, str], str] | None = None) -> MarkdownIt:
    """Return a parser that leaves HTML as text, and shows an image from the web as a link to it."""
    markdown = _Parser("commonmark", {"html": False, "highlight": highlight})
    markdown.core.ruler.push("as_typed", _keep_literal)
    return markdown.enable(["table", "strikethrough"]).disable("image")


def _keep_literal(state: StateCore) -> None:
    """Keep line breaks and double underscores. In a chat a newline is intended, and __init__.py is a file name."""
    for token in (child for block in state.tokens for child in block.children or ()):
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.markup == "__":
            token.type, token.tag, token.nesting, token.content = "text", "", 0, "__"
