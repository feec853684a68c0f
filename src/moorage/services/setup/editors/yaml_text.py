"""Editing YAML. PyYAML says where each value is, and writes the new lines."""

import json
import textwrap
from typing import Any

import yaml
from yaml import CollectionNode, MappingNode, Node

from moorage.services.setup.editors import Keys, Unparsable

EMPTY = ""
COMMENT_MARKS: tuple[str, ...] = ("#",)


def parse(text: str) -> Any:
    try:
        settings = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise Unparsable(mark.line + 1 if mark else None) from None
    return {} if settings is None else settings


def insert(text: str, keys: Keys, value: Any) -> str:
    member = {keys[-1]: value} if isinstance(keys[-1], str) else [value]
    first, parent = _find(text, keys[:-1])
    if isinstance(parent, CollectionNode) and parent.flow_style:
        written = json.dumps(member, ensure_ascii=False)[1:-1]
        position = _end(_members(parent)[-1][1]) if parent.value else parent.start_mark.index + 1
        return text[:position] + (f", {written}" if parent.value else written) + text[position:]
    if parent is None:  # the file has nothing but comments
        position, column = len(text), 0
    elif isinstance(parent, CollectionNode):
        position, column = _next_line(text, _end(parent)), parent.start_mark.column
    else:  # a key with no value
        position, column = _next_line(text, _end(parent)), first.start_mark.column + 2
    lines = textwrap.indent(yaml.safe_dump(member, sort_keys=False, allow_unicode=True, width=2**20), " " * column)
    if text[:position] and not text[:position].endswith("\n"):
        lines = "\n" + lines.removesuffix("\n")
    return text[:position] + lines + text[position:]


def delete(text: str, keys: Keys) -> str:
    parent = _find(text, keys[:-1])[1]
    first, value = _find(text, keys)
    start, end = first.start_mark.index, _end(value)
    if not parent.flow_style:
        end = _next_line(text, end)
        before = text[: text.rfind("\n", 0, start) + 1]
        return before + text[end:] if text[:end].endswith("\n") else before.removesuffix("\n")
    if text[:start].rstrip().endswith(","):
        return text[:start].rstrip()[:-1] + text[end:]
    return text[:start] + text[end:].removeprefix(",")


def _find(text: str, keys: Keys) -> tuple[Any, Any]:
    """Return the node with which a member starts, which is its key if it has one, and the node of its value."""
    value: Any = yaml.compose(text, yaml.SafeLoader)
    first = value
    for key in keys:
        members = _members(value)
        first, value = members[key] if isinstance(key, int) else {one[0].value: one for one in members}[key]
    return first, value


def _members(node: Node) -> list[tuple[Node, Node]]:
    return list(node.value) if isinstance(node, MappingNode) else [(item, item) for item in node.value]


def _end(node: Node) -> int:
    """Return where a value's own text ends. PyYAML's mark for a block is after the comments that follow it."""
    while isinstance(node, CollectionNode) and not node.flow_style:
        node = _members(node)[-1][1]
    return int(node.end_mark.index)


def _next_line(text: str, position: int) -> int:
    return text.find("\n", position - 1) + 1 or len(text)
