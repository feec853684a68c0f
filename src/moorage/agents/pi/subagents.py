"""Subagents in pi, which extensions run. Their files lie in a folder that is named like their parent's file."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from moorage.core.model import Reply
from moorage.formats.values import Record, as_dict, as_list, as_string, digest, identifier, tokens

_IN_A_PARENTS_FOLDER = re.compile(r"(?<=/)\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-\d{3}Z_([^/\n]+)/(.+)")
_BESIDE_ITS_PARENT = re.compile(r"\d{3}Z_([^/\n]+)\.jsonl$")
_COUNTS = {"input": "input", "output": "output", "cacheRead": "cache_read", "cacheWrite": "cache_write"}


def parent_id(path: str) -> str | None:
    match = _IN_A_PARENTS_FOLDER.search(path)
    return match[1] if match else None


def echo_key(path: str) -> int | None:
    """Return the echo key of a subagent's file. It depends only on ids and the relative path, so it survives a move."""
    path = path.replace("\\", "/")
    if inside := _IN_A_PARENTS_FOLDER.search(path):
        return digest(f"pi {inside[1]}/{inside[2]}")
    beside = _BESIDE_ITS_PARENT.search(path)
    return digest(f"pi {beside[1]}") if beside else None


def split_usage(total: Reply, result: Record, session_id: str) -> Iterator[Reply]:
    """Take each subagent's share out of the usage on a tool result, since its own file may hold those tokens too."""
    details = as_dict(result.get("details"))
    children = list(enumerate(map(as_dict, as_list(details.get("results")))))
    # A child that states no usage of its own gets what the others leave.
    for number, child in sorted(children, key=lambda pair: "usage" not in pair[1]):
        key = echo_key(as_string(child.get("sessionFile")))
        run_id = identifier(details.get("runId"))
        if key is None and run_id:
            key = digest(f"pi {session_id}/{run_id}/run-{child.get('index', number)}/session.jsonl")
        if key is None:
            continue
        share = replace(total, key=digest(f"{total.key} {number}"), former_key=total.key, echoes=key)
        share.cache_write_1h = 0
        for name, column in _COUNTS.items():
            remaining = getattr(total, column)
            count = min(tokens(as_dict(child["usage"]).get(name)), remaining) if "usage" in child else remaining
            setattr(share, column, count)
            setattr(total, column, remaining - count)
        total.cache_write_1h = min(total.cache_write_1h, total.cache_write)
        provider, _, model = (identifier(child.get("model")) or "").partition("/")
        if model:
            share.provider, share.model = provider, model
        yield share
