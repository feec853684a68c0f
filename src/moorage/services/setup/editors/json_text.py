"""Editing JSON, which may have comments and trailing commas. Python's decoder says where each value ends."""

import json
import re
from typing import Any, NamedTuple

from pygments.lexers.data import JsonLexer
from pygments.token import Comment, Punctuation

from moorage.services.setup.editors import Keys, Unparsable

EMPTY = "{}\n"
COMMENT_MARKS: tuple[str, ...] = ("//", "/*")

_DECODER = json.JSONDecoder()
_SEPARATORS = re.compile(r"[\s,:]*")
_REST_OF_LINE = re.compile(r"[ \t]*(//.*)?(?=\n)|")


class _Member(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int


def parse(text: str) -> Any:
    try:
        return json.loads(_blanked(text)[1])
    except json.JSONDecodeError as error:
        raise Unparsable(error.lineno) from None


def insert(text: str, keys: Keys, value: Any) -> str:
    with_commas, plain = _blanked(text)
    opening, members, closing = _container(plain, keys[:-1])
    label = f"{json.dumps(keys[-1])}: " if isinstance(keys[-1], str) else ""
    first_indent = re.search(r"^[ \t]+(?=\S)", plain, re.MULTILINE)
    step = first_indent[0] if first_indent else "  "
    lines = "\n" + label + json.dumps(value, indent=step, ensure_ascii=False)
    if not members:
        outer = _indent_at(plain, opening)
        inside = text[opening + 1 : closing].rstrip() + lines.replace("\n", f"\n{outer}{step}")
        return f"{text[: opening + 1]}{inside}\n{outer}{text[closing:]}"
    last = members[-1]
    if "\n" not in plain[opening : members[0].start]:
        return f"{text[: last.end]}, {label}{json.dumps(value, ensure_ascii=False)}{text[last.end :]}"
    lines = lines.replace("\n", "\n" + _indent_at(plain, members[0].start))
    comma = with_commas.find(",", last.end, closing)
    if comma >= 0:  # the file's style is to end with a comma
        position = _past(_REST_OF_LINE, text, comma + 1)
        return f"{text[:position]}{lines},{text[position:]}"
    position = _past(_REST_OF_LINE, text, last.end)  # a comment stays beside the value that it is about
    return f"{text[: last.end]},{text[last.end : position]}{lines}{text[position:]}"


def delete(text: str, keys: Keys) -> str:
    with_commas, plain = _blanked(text)
    opening, members, closing = _container(plain, keys[:-1])
    member = {member.key: member for member in members}[keys[-1]]
    start = len(text[: member.start].rstrip(" \t"))
    if text[start - 1] == "\n" and plain[member.end :].partition("\n")[0].strip() in ("", ","):
        start -= 1
    after = _past(re.compile(r"\s*"), with_commas, member.end)
    if with_commas[after] == ",":
        return text[:start] + text[member.end : after] + text[after + 1 :]
    if len(members) > 1:
        comma = with_commas.rindex(",", 0, member.start)
        return text[:comma] + text[comma + 1 : start] + text[member.end :]
    inside = text[opening + 1 : start] + text[member.end : closing]
    return text[: opening + 1] + (inside if inside.strip() else "") + text[closing:]


def _blanked(text: str) -> tuple[str, str]:
    """Return the text with spaces for its comments, and then also for its trailing commas. No position changes."""
    try:
        json.loads(text)
    except ValueError:
        pass
    else:
        return text, text  # the lexer would be slow on a large file
    pieces: list[str] = []
    trailing_commas: list[int] = []
    comma = None
    for position, kind, piece in JsonLexer().get_tokens_unprocessed(text):  # type: ignore[no-untyped-call]
        pieces.append(re.sub(r"[^\n]", " ", piece) if kind in Comment else piece)
        for offset, character in enumerate(pieces[-1].rstrip()):
            if kind in Punctuation and character in "]}" and comma is not None:
                trailing_commas.append(comma)
            comma = position + offset if kind in Punctuation and character == "," else None
    with_commas = "".join(pieces)
    characters = list(with_commas)
    for comma in trailing_commas:
        characters[comma] = " "
    return with_commas, "".join(characters)


def _container(plain: str, keys: Keys) -> tuple[int, list[_Member], int]:
    """Return the position of an object's or a list's opening bracket, its members, and that of its closing bracket."""
    opening = _past(_SEPARATORS, plain, 0)
    members, closing = _members(plain, opening)
    for key in keys:
        opening = {member.key: member for member in members}[key].value_start
        members, closing = _members(plain, opening)
    return opening, members, closing


def _members(plain: str, opening: int) -> tuple[list[_Member], int]:
    members: list[_Member] = []
    position = _past(_SEPARATORS, plain, opening + 1)
    while plain[position] not in "]}":
        key, start = len(members), position
        if plain[opening] == "{":
            key, position = _DECODER.raw_decode(plain, position)
            position = _past(_SEPARATORS, plain, position)
        end = _DECODER.raw_decode(plain, position)[1]
        members.append(_Member(key, start, position, end))
        position = _past(_SEPARATORS, plain, end)
    return members, position


def _past(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip())]
