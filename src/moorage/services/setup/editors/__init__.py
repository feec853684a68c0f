"""Adding one value to the text of a settings file, or removing one, while the rest of the text stays as it is.

There is a module for each format. `services/setup/settings_text.py` checks the result of every edit.
"""

from collections.abc import Sequence
from typing import Any, Protocol

Keys = Sequence[str | int]  # the way to a value. A number is a position in a list


class Unparsable(ValueError):
    """The text is not valid. Parsers' own messages quote the text, which can hold secrets, so this has only a line."""

    def __init__(self, line: int | None = None) -> None:
        super().__init__(f"cannot be parsed at line {line}" if line else "cannot be parsed")


class Editor(Protocol):
    EMPTY: str  # the text of a file with no settings
    COMMENT_MARKS: tuple[str, ...]

    def parse(self, text: str) -> Any: ...

    def insert(self, text: str, keys: Keys, value: Any) -> str:
        """Add a value at the end of an existing table or list, to which all but the last key lead."""

    def delete(self, text: str, keys: Keys) -> str: ...
