"""The Markdown parser that all views share, adjusted to how agents and people write in a chat."""

import re
from collections.abc import Callable

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

_CELL_BORDER = re.compile(r"(?<!\\)\|")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


def parser(highlight: Callable[[str, str, str], str] | None = None) -> MarkdownIt:
    """Return a parser that leaves HTML as text, and shows an image from the web as a link to it."""
    markdown = _Parser("commonmark", {"html": False, "highlight": highlight})
    markdown.core.ruler.after("block", "whole", _keep_whole)
    markdown.core.ruler.push("as_typed", _keep_literal)
    return markdown.enable(["table", "strikethrough"]).disable("image")


def _keep_whole(state: StateCore) -> None:
    """Show as it was typed whatever the parser would drop text from: deep nesting, and a row with too many cells."""
    if any(token.level >= state.md.options["maxNesting"] - 2 for token in state.tokens):
        state.tokens[:] = [Token("code_block", "code", 0, content=state.src, block=True)]
    for start in [place for place, token in enumerate(state.tokens) if token.type == "table_open"][::-1]:
        lines = state.src.split("\n")[slice(*state.tokens[start].map or (0, 0))]
        cells = [len(_CELL_BORDER.split(line.strip(" >").strip("|"))) for line in lines]
        if max(cells) > cells[1]:
            end = next(at for at in range(start, len(state.tokens)) if state.tokens[at].type == "table_close")
            state.tokens[start : end + 1] = [Token("code_block", "code", 0, content="\n".join(lines), block=True)]


def _keep_literal(state: StateCore) -> None:
    """Keep line breaks and double underscores. In a chat a newline is intended, and __init__.py is a file name."""
    for token in (child for block in state.tokens for child in block.children or ()):
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.markup == "__":
            token.type, token.tag, token.nesting, token.content = "text", "", 0, "__"
