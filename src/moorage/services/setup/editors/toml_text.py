"""Editing TOML, with tomlkit."""

from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from moorage.services.setup.editors import Keys, Unparsable

EMPTY = ""
COMMENT_MARKS: tuple[str, ...] = ("#",)


def parse(text: str) -> Any:
    try:
        return tomlkit.parse(text).unwrap()
    except TOMLKitError as error:
        raise Unparsable(getattr(error, "line", None)) from None


def insert(text: str, keys: Keys, value: Any) -> str:
    document = tomlkit.parse(text)
    parent = _at(document, keys[:-1])
    if isinstance(parent, InlineTable | list):
        parent[keys[-1]] = value  # type: ignore[index]
        return document.as_string()
    # A table can go anywhere. At the end, it comes between no comment and the table that the comment is about.
    table = _table_text(keys, value)
    return f"{text}\n{table}" if text else table


def delete(text: str, keys: Keys) -> str:
    document = tomlkit.parse(text)
    # To tomlkit, the comments after a table are part of it. So the table's own text is cut out, if it is unchanged.
    with suppress(ValueError):
        table = _table_text(keys, _at(parse(text), keys))
        start = text.index(table)
        return text[:start].removesuffix("\n") + text[start + len(table) :]
    del _at(document, keys[:-1])[keys[-1]]
    return document.as_string()


def _at(document: Any, keys: Keys) -> Any:
    for key in keys:
        document = document[key]
    return document


def _table_text(keys: Keys, value: Any) -> str:
    for key in reversed(keys):
        value = {key: value}
    return tomlkit.dumps(value)
