"""The wire formats of the providers' APIs, which are called dialects. Each has a module that parses its responses."""

import re
from urllib.parse import unquote

from moorage.formats.dialects import anthropic, chat, gemini, responses
from moorage.formats.dialects.base import Dialect

DIALECTS = (anthropic.DIALECT, responses.DIALECT, chat.DIALECT, gemini.DIALECT)


def dialect_for_path(path: str) -> tuple[Dialect, str | None] | None:
    """Return the dialect of a POST to this path, and the model if the path names one."""
    for dialect in DIALECTS:
        if match := re.search(f"{dialect.path}/?$", unquote(path)):
            return dialect, match.groupdict().get("model")
    return None
