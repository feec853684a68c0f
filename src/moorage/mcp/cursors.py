"""The cursors with which an answer says where the next one starts."""

import re

from moorage.core.errors import InvalidInput

_POSITION = re.compile(r"([0-9]{1,18})(?:\+([0-9]{1,10}))?")
_STRETCH = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")


def parse_cursor(cursor: str | None) -> tuple[int, int]:
    """Parse a cursor into a row number or seq, and a character offset within that entry."""
    return _parse(_POSITION, cursor or "0")


def parse_stretch(cursor: str) -> tuple[int, int]:
    """Parse a digest's cursor into the first and last seq of the turns that were left out."""
    return _parse(_STRETCH, cursor)


def more_note(cursor: str, other_arguments: str = "") -> str:
    return f'There is more: call again with {other_arguments}cursor="{cursor}".'


def _parse(pattern: re.Pattern[str], cursor: str) -> tuple[int, int]:
    match = pattern.fullmatch(cursor)
    if not match:
        raise InvalidInput("that is not a cursor", hint="Pass the one that the last answer ended with.")
    return int(match[1]), int(match[2] or 0)
