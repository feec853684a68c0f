"""A module for each wire dialect."""

import re
from urllib.parse import unquote

from moorage.formats.dialects import anthropic, chat, gemini, responses
from moorage.formats.dialects.base import Dialect

DIALECTS = (anthropic.DIALECT, responses.DIALECT, chat.DIALECT, gemini.DIALECT)


def of(path: str) -> tuple[Dialect, str | None] | None:
    """The dialect of a POST to that path, and the model if the path names one."""
    for dialect in DIALECTS:
        if found := re.search(f"{dialect.path}/?$", unquote(path)):
            return dialect, found.groupdict().get("model")
    return None
