"""Which sessions read or changed a file, going by their tool calls."""

import os
from collections.abc import Iterator
from functools import cache
from typing import Any, get_args

from msgspec import Struct

from moorage.core import times
from moorage.core.codec import replace_surrogates
from moorage.core.errors import InvalidInput
from moorage.core.model import Filters
from moorage.formats import tools
from moorage.formats.tools import FileAccess
from moorage.indexes import checkouts, projects
from moorage.store import entries, sessions, words
from moorage.store.database import Term, Transaction
from moorage.store.events import Event, EventReader
from moorage.store.sessions import SessionRow

_STRENGTH = {touch: rank for rank, touch in enumerate(get_args(FileAccess))}
_AHEAD = 50  # entries within which a call's result is looked for


class Touched(Struct):
    """The last of a session's strongest calls on the file."""

    session: SessionRow
    action: FileAccess
    seq: int
    at: int
    calls: int = 1

    def as_json(self) -> dict[str, Any]:
        return {"action": self.action, "seq": self.seq, "at": times.iso(self.at), "calls": self.calls}


def find(transaction: Transaction, typed: str, filters: Filters) -> list[Touched]:
    """The latest first. The same file in another worktree of its repository counts."""
    wanted = _resolved(os.getcwd(), replace_surrogates(typed))
    if not (split := words.split(os.path.basename(wanted))) or "\0" in wanted or os.path.isdir(wanted):
        raise InvalidInput(f"{typed!r:.80} does not name a file", hint="For a folder, use --project.")
    names = {wanted, os.path.realpath(wanted)}
    real = os.path.realpath(wanted)
    real = real if os.path.isdir(os.path.dirname(real)) else checkouts.in_main_worktree(real)
    top = projects.top_of(transaction, os.path.dirname(real))
    project, within, tops = projects.of_folder(transaction, top), os.path.relpath(real, top), cache(_possible_tops)
    rows = entries.matching_replies(transaction, [Term(split)], filters)
    owners, reader = sessions.by_keys(transaction, list({row.session for row in rows})), EventReader(transaction)
    found: dict[int, Touched] = {}
    for row in rows:
        session = owners[row.session]
        paths = names.copy()
        if session.cwd and session.project == project:
            paths |= {os.path.join(each, within) for each in tops(session.cwd)}
        for action in _actions(transaction, session, reader.event(session.agent, row), paths):
            new, old = Touched(session, action, row.seq, row.at or session.updated_at), found.get(session.key)
            best = found[session.key] = new if not old or _STRENGTH[action] >= _STRENGTH[old.action] else old
            best.calls = old.calls + 1 if old else 1
    return sorted(found.values(), key=lambda each: (-each.at, each.session.id))


def _possible_tops(cwd: str) -> set[str]:
    """A worktree that was removed has left no sign of where its top was."""
    return {checkouts.top_of(cwd)} if os.path.isdir(cwd) else {cwd, checkouts.by_name(cwd).folder}


def _actions(transaction: Transaction, session: SessionRow, event: Event, paths: set[str]) -> Iterator[FileAccess]:
    for call in (part for part in (event.content.parts if event.content else ()) if part.kind == "call"):
        folder = os.path.join(session.cwd or "", tools.working_folder(call))
        resolved = ((_resolved(folder, path), touch) for path, touch in tools.files(call))
        named = [touch for path, touch in resolved if path in paths or checkouts.in_main_worktree(path) in paths]
        if named and not call.call_id.startswith(tools.HANDOFF_CALL_PREFIX):
            is_done = named[0] == "named" or not _has_failed(transaction, session, event.row.seq, call.call_id)
            yield named[0] if is_done else "named"


def _resolved(folder: str, path: str) -> str:
    return os.path.normpath(os.path.expanduser(path) if path.startswith("~/") else os.path.join(folder, path))


def _has_failed(transaction: Transaction, session: SessionRow, seq: int, call_id: str) -> bool:
    reader = EventReader(transaction)
    rows = entries.after(transaction, session.key, seq, _AHEAD, bookkeeping=False)
    said = (reader.event(session.agent, row).content for row in rows if row.role in ("tool", "user"))
    results = (part for content in said if content for part in content.parts if part.kind == "result")
    return next((part.failed or part.refused for part in results if part.call_id == call_id), False)
