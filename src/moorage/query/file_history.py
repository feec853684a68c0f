"""Finding the sessions that read or changed a file, or named it in a shell command."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import PurePath
from typing import Any, get_args

from msgspec import Struct

from moorage.core import portable_paths, times
from moorage.core.codec import replace_surrogates
from moorage.core.errors import InvalidInput
from moorage.core.model import Filters
from moorage.core.portable_paths import comparable
from moorage.core.redaction import mask_name
from moorage.formats import edits, tools
from moorage.formats.tools import FileAccess
from moorage.indexes import checkouts, projects
from moorage.platform import paths
from moorage.query.code.paths import full_path
from moorage.query.code.repository import clones_of
from moorage.store import search_index, sessions, tool_queries, words
from moorage.store.database import Term, Transaction
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow

_STRENGTH = {access: rank for rank, access in enumerate(get_args(FileAccess))}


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
    is_wanted = _same_file(transaction, wanted) if portable_paths.is_absolute(wanted) else _ending_with(wanted)
    return _uses(transaction, wanted, is_wanted, filters, redacts=redacts)


def _can_be_a_file(path: str) -> bool:
    return "\0" not in path and bool(words.split(os.path.basename(path)))


def _not_a_file(path: str) -> InvalidInput:
    return InvalidInput(f"{path!r:.80} does not name a file", hint="For a folder, use --project.")


def _ending_with(ending: str) -> _PathTest:
    return lambda session, path: f"/{path}".endswith(f"/{ending}")


def _same_file(transaction: Transaction, wanted: str) -> _PathTest:
    real = paths.real(wanted) if paths.is_local(wanted) else wanted
    names = {comparable(wanted), comparable(real)}
    real = real if os.path.isdir(os.path.dirname(real)) else checkouts.in_main_worktree(real)
    top = projects.top_of(transaction, os.path.dirname(real))
    clones = clones_of(transaction, top)
    relative_path = portable_paths.relative_to(real, top).lstrip("/")

    @cache
    def names_from(cwd: str) -> set[str]:
        tops = _possible_tops(portable_paths.portable(cwd), relative_path)
        return names | {comparable(full_path(root, relative_path)) for root in tops}

    def is_wanted(session: SessionRow, path: str) -> bool:
        known = names_from(session.cwd) if session.cwd and session.project in clones else names
        return comparable(path) in known or comparable(checkouts.in_main_worktree(path)) in known

    return is_wanted


def _uses(
    transaction: Transaction, wanted: str, is_wanted: _PathTest, filters: Filters, *, redacts: bool
) -> list[FileUse]:
    found = [*_indexed_uses(transaction, wanted, is_wanted, filters, redacts)]
    indexed = {(use.session.key, use.seq) for use in found}
    in_commands = _uses_in_commands(transaction, wanted, is_wanted, filters, redacts)
    found += [use for use in in_commands if (use.session.key, use.seq) not in indexed]
    uses: dict[int, FileUse] = {}
    for new in sorted(found, key=lambda use: use.seq):
        old = uses.get(new.session.key)
        best = new if not old or _STRENGTH[new.action] >= _STRENGTH[old.action] else old
        best.calls = old.calls + 1 if old else 1
        uses[new.session.key] = best
    return sorted(uses.values(), key=lambda use: (-use.at, use.session.id))


def _indexed_uses(
    transaction: Transaction, wanted: str, is_wanted: _PathTest, filters: Filters, redacts: bool
) -> Iterator[FileUse]:
    """Yield a use for each call that read or edited the file. A failed call only names it."""
    calls = tool_queries.of_file_name(transaction, wanted, filters=filters)
    session_rows = sessions.by_keys(transaction, list({call.session for call in calls}))

    @cache
    def is_the_file(key: int, path: str) -> bool:
        session = session_rows[key]
        return is_wanted(session, _resolve_path(session.cwd or "", mask_name(path) if redacts else path))

    uses = {}
    for call in (call for call in calls if is_the_file(call.session, call.path)):
        action: FileAccess = "named" if not call.took_effect else "read" if call.access == "read" else "changed"
        uses[call.session, call.seq, call.position] = FileUse(session_rows[call.session], action, call.seq, call.at)
    yield from uses.values()


def _uses_in_commands(
    transaction: Transaction, wanted: str, is_wanted: _PathTest, filters: Filters, redacts: bool
) -> Iterator[FileUse]:
    """Yield a use for each shell command that names the file. Any word of one may be a path, so none is indexed."""
    rows = search_index.matching_replies(transaction, [Term(words.split(os.path.basename(wanted)))], filters)
    with_commands = tool_queries.entries_with_commands(transaction, [row.key for row in rows])
    rows = [row for row in rows if row.key in with_commands]
    session_rows = sessions.by_keys(transaction, list({row.session for row in rows}))
    reader = EventReader(transaction, redacts=redacts)
    for row in rows:
        session = session_rows[row.session]
        content = reader.event(session.agent, row).content
        for call in (part for part in (content.parts if content else ()) if part.kind == "call"):
            folders = {
                portable_paths.join(session.cwd or "", each)
                for each in (tools.working_folder(call), edits.folder_of(call))
            }
            named = (path for path, access in tools.files(call) if access == "named")
            if any(is_wanted(session, _resolve_path(folder, path)) for path in named for folder in folders):
                yield FileUse(session, "named", row.seq, row.at or session.updated_at)


def _possible_tops(cwd: str, relative_path: str) -> set[str]:
    """Return the folders that could be a worktree's root. If it is not on this machine, that can only be guessed."""
    if os.path.isdir(cwd):
        return {checkouts.top_of(cwd)}
    # The session may have started in one of the folders on the way to the file.
    parents = (f"/{parent.as_posix()}" for parent in PurePath(relative_path).parents)
    above = {cwd.removesuffix(parent) for parent in parents if cwd.endswith(parent)}
    return {cwd, checkouts.by_name(cwd).folder, *above}


def _resolve_path(folder: str, path: str) -> str:
    return full_path(folder, paths.expand_home(path))
