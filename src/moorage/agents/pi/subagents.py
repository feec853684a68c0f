"""Subagents in pi, which extensions run. Their files lie in a folder that is named like their parent's file."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from moorage.agents.base import Record
from moorage.agents.values import digest, identifier, listed, string, table, tokens
from moorage.model import Reply

_IN_A_PARENTS_FOLDER = re.compile(r"(?<=/)\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-\d{3}Z_([^/\n]+)/.+")
_COUNTS = {"input": "input", "output": "output", "cacheRead": "cache_read", "cacheWrite": "cache_write"}


def parent_id(path: str) -> str | None:
    found = _IN_A_PARENTS_FOLDER.search(path)
    return found[1] if found else None


def echo_key(path: str) -> int | None:
    """The key depends only on the path from the parent's folder down, so it outlasts a move."""
    found = _IN_A_PARENTS_FOLDER.search(path.replace("\\", "/"))
    return digest(found[0]) if found else None


def split_off(total: Reply, result: Record) -> Iterator[Reply]:
    """Take each subagent's share out of the usage on a tool result, since its own file may hold those tokens too."""
    for number, child in enumerate(map(table, listed(table(result.get("details")).get("results")))):
        key = echo_key(string(child.get("sessionFile")))
        if key is None:
            continue
        share = replace(total, key=digest(f"{total.key} {number}"), former_key=total.key, echoes=key)
        share.cache_write_1h = 0
        for name, column in _COUNTS.items():
            count = min(tokens(table(child.get("usage")).get(name)), getattr(total, column))
            setattr(share, column, count)
            setattr(total, column, getattr(total, column) - count)
        total.cache_write_1h = min(total.cache_write_1h, total.cache_write)
        provider, _, model = (identifier(child.get("model")) or "").partition("/")
        if model:
            share.provider, share.model = provider, model
        yield share
