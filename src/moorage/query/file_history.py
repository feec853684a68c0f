"""Finding the sessions that read or changed a file, from their tool calls."""

import os
from collections.abc import Callable, Iterator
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
from moorage.store import entries, search_index, sessions, words
from moorage.store.database import Term, Transaction
from moorage.store.events import Event, EventReader
from moorage.store.sessions import SessionRow

_STRENGTH = {access: rank for rank, access in enumerate(get_args(FileAccess))}
_RESULT_LOOKAHEAD = 50  # entries within which a call's result is looked for


class FileUse(Struct):
    """A session's use of a file: the last of its calls with the strongest kind of access, and a count of all."""

    session: SessionRow
    action: FileAccess
    seq: int
    at: int
    calls: int = 1

    def as_json(self) -> dict[str, Any]:
        return {"action": self.action, "seq": self.seq, "at": times.iso(self.at), "calls": self.calls}


# Tells whether a full path, as a session's call named it, is the file that is looked for.
_PathTest = Callable[[SessionRow, str], bool]


def find(transaction: Transaction, path: str, filters: Filters) -> list[FileUse]:
    """Return the sessions that used a file, the latest first. The same file in another worktree counts too."""
    wanted = _resolve_path(os.getcwd(), replace_surrogates(path))
    if not _can_be_a_file(wanted) or os.path.isdir(wanted):
        raise _not_a_file(path)
    return _uses(transaction, wanted, _same_file(transaction, wanted), filters, redacts=False)


def find_anywhere(transaction: Transaction, path: str, filters: Filters, *, redacts: bool = False) -> list[FileUse]:
    """Do as `find` does, but take a relative path, such as `db/pool.py`, for the end of a path in any folder.

    With `redacts`, the calls are read with their credentials masked, so that a path cannot be used to guess one.
    """
    wanted = _resolve_path("", replace_surrogates(path))
    if not _can_be_a_file(wanted) or path.endswith("/"):
        raise _not_a_file(path)
    is_wanted = _same_file(transaction, wanted) if os.path.isabs(wanted) else _ending_with(wanted)
    return _uses(transaction, wanted, is_wanted, filters, redacts=redacts)


def _can_be_a_file(path: str) -> bool:
    return "\0" not in path and bool(words.split(os.path.basename(path)))


def _not_a_file(path: str) -> InvalidInput:
    return InvalidInput(f"{path!r:.80} does not name a file", hint="For a folder, use --project.")


def _ending_with(ending: str) -> _PathTest:
    return lambda session, path: f"/{path}".endswith(f"/{ending}")


def _same_file(transaction: Transaction, wanted: str) -> _PathTest:
    real = os.path.realpath(wanted)
    names = {wanted, real}
    real = real if os.path.isdir(os.path.dirname(real)) else checkouts.in_main_worktree(real)
    top = projects.top_of(transaction, os.path.dirname(real))
    project = projects.of_folder(transaction, top)
    relative_path = os.path.relpath(real, top)

    @cache
    def names_from(cwd: str) -> set[str]:
        return names | {os.path.join(root, relative_path) for root in _possible_tops(cwd)}

    def is_wanted(session: SessionRow, path: str) -> bool:
        paths = names_from(session.cwd) if session.cwd and session.project == project else names
        return path in paths or checkouts.in_main_worktree(path) in paths

    return is_wanted


def _uses(
    transaction: Transaction, wanted: str, is_wanted: _PathTest, filters: Filters, *, redacts: bool
) -> list[FileUse]:
    rows = search_index.matching_replies(transaction, [Term(words.split(os.path.basename(wanted)))], filters)
    session_rows = sessions.by_keys(transaction, list({row.session for row in rows}))
    reader = EventReader(transaction, redacts=redacts)
    uses: dict[int, FileUse] = {}
    for row in rows:
        session = session_rows[row.session]
        for action in _actions(transaction, session, reader.event(session.agent, row), is_wanted):
            new = FileUse(session, action, row.seq, row.at or session.updated_at)
            old = uses.get(session.key)
            best = new if not old or _STRENGTH[action] >= _STRENGTH[old.action] else old
            best.calls = old.calls + 1 if old else 1
            uses[session.key] = best
    return sorted(uses.values(), key=lambda use: (-use.at, use.session.id))


def _possible_tops(cwd: str) -> set[str]:
    """Return the folders that could be a worktree's root. Once it is removed, the root can only be guessed."""
    return {checkouts.top_of(cwd)} if os.path.isdir(cwd) else {cwd, checkouts.by_name(cwd).folder}


def _actions(transaction: Transaction, session: SessionRow, event: Event, is_wanted: _PathTest) -> Iterator[FileAccess]:
    """Yield the access that each call in an event made to the wanted file. A failed call only names the file."""
    for call in (part for part in (event.content.parts if event.content else ()) if part.kind == "call"):
        folder = os.path.join(session.cwd or "", tools.working_folder(call))
        resolved = ((_resolve_path(folder, path), access) for path, access in tools.files(call))
        accesses = [access for path, access in resolved if is_wanted(session, path)]
        if accesses and not call.call_id.startswith(tools.HANDOFF_CALL_PREFIX):
            succeeded = accesses[0] == "named" or not _has_failed(transaction, session, event.row.seq, call.call_id)
            yield accesses[0] if succeeded else "named"


def _resolve_path(folder: str, path: str) -> str:
    return os.path.normpath(os.path.expanduser(path) if path.startswith("~/") else os.path.join(folder, path))


def _has_failed(transaction: Transaction, session: SessionRow, seq: int, call_id: str) -> bool:
    reader = EventReader(transaction)
    rows = entries.after(transaction, session.key, seq, _RESULT_LOOKAHEAD, bookkeeping=False)
    contents = (reader.event(session.agent, row).content for row in rows if row.role in ("tool", "user"))
    results = (part for content in contents if content for part in content.parts if part.kind == "result")
    return next((part.failed or part.refused for part in results if part.call_id == call_id), False)
