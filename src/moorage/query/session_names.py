"""Finding the session that a name means. The CLI, the HTTP API and the MCP server all resolve names here."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from moorage.core.codec import replace_surrogates
from moorage.core.errors import Conflict, MoorageError, NotFound
from moorage.core.model import Filters
from moorage.core.text import one_line
from moorage.store import sessions
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow

# What a name may be, besides an exact id. Each level includes those before it.
#   prefix: a full name such as agent/scope/id, or the start of an id
#   title:  a whole title
#   guess:  the start of a title or of an id, in any case
Matching = Literal["id", "prefix", "title", "guess"]

_CANDIDATES_SHOWN = 10
_SHORTEST_ID = 8


class SessionRef(Struct, frozen=True):
    """A session's name as a user gave it, with whatever narrows down the sessions that it can mean."""

    name: str
    matching: Matching = "guess"
    agent: str | None = None
    scope: str | None = None
    user: str | None = None  # "" stands for nobody
    projects: tuple[str, ...] | None = None


def candidates(transaction: Transaction, ref: SessionRef) -> list[SessionRow]:
    """Return the sessions that fit a name best."""
    name = replace_surrogates(ref.name)
    with_id = [row for row in sessions.by_id(transaction, name) if _is_allowed(row, ref)]
    name = name.strip()
    if with_id or ref.matching == "id" or not name:
        return with_id
    title = None if ref.matching == "prefix" else one_line(name)
    rows = [row for row in sessions.possibly_called(transaction, name, title) if _is_allowed(row, ref)]
    matches = [row for row in rows if full_name(row) == name]
    matches = matches or [row for row in rows if row.id.startswith(name) or (title and row.title == title)]
    if matches or ref.matching != "guess":
        return matches
    everything = sessions.newest(transaction, Filters(), everything=True, limit=None)
    rows = [row for row in everything if _is_allowed(row, ref)]
    folded = one_line(name).casefold()
    return (
        [row for row in rows if (row.title or "").casefold() == folded]
        or [row for row in rows if (row.title or "").casefold().startswith(folded.rstrip("…"))]
        or [row for row in rows if row.id.lower().startswith(name.lower().removeprefix("agent-"))]
    )


def find(transaction: Transaction, ref: SessionRef | str) -> SessionRow:
    """Return the one session that a name means, or raise an error that says how to name it."""
    ref = SessionRef(ref) if isinstance(ref, str) else ref
    found = candidates(transaction, ref)
    if len(found) == 1:
        return found[0]
    name = one_line(ref.name, 80)
    if ref.matching == "id" and found:
        raise Conflict(f"{len(found)} sessions have that id", hint="Choose one by its agent, scope, user or project.")
    if ref.matching == "id":
        raise NotFound(f"there is no session {name!r}", hint="The API takes exact ids.")
    if not found:
        hint = "`moorage sessions --all` lists them; name one by its id, the start of its id, or its title."
        raise NotFound(f"no session is called {name!r}", hint=hint)
    raise MoorageError(f"{name!r} could be any of {len(found)} sessions:\n{_listing(found)}", hint="Name one of them.")


def named_exactly(transaction: Transaction, name: str) -> list[SessionRow]:
    """Return the sessions that have that whole id or title."""
    return [row for row in candidates(transaction, SessionRef(name, "title")) if name in (row.id, row.title)]


def full_name(row: SessionRow) -> str:
    """Return a name that tells a session from others with the same id."""
    return "/".join(filter(None, (row.agent, row.scope, row.id)))


def short_ids(transaction: Transaction, wanted: Iterable[str] | None = None) -> dict[str, str]:
    """Return for each id, or each of `wanted`, a prefix that is enough to name it.

    Ids that contain a time share long prefixes.
    """
    if wanted is not None:
        return {one: _abbreviated([one, *sessions.neighbouring_ids(transaction, one)])[one] for one in set(wanted)}
    return _abbreviated(sessions.ids(transaction))


def _abbreviated(unsorted_ids: list[str]) -> dict[str, str]:
    ids = ["", *sorted(set(unsorted_ids)), ""]
    shared = [_common_length(*pair) for pair in pairwise(ids)]
    return {
        session_id: session_id[: max(_SHORTEST_ID, before + 1, after + 1)]
        for session_id, (before, after) in zip(ids[1:-1], pairwise(shared), strict=True)
    }


def _is_allowed(row: SessionRow, ref: SessionRef) -> bool:
    return (
        ref.agent in (None, row.agent)
        and ref.scope in (None, row.scope)
        and ref.user in (None, row.user or "")
        and (ref.projects is None or row.project in ref.projects)
    )


def _listing(rows: list[SessionRow]) -> str:
    has_equal_ids = len({row.id for row in rows}) < len(rows)
    lines = [
        f"  {one_line(full_name(row) if has_equal_ids else row.id)}  {row.agent}  {one_line(row.title or '', 60)}"
        for row in rows[:_CANDIDATES_SHOWN]
    ]
    if len(rows) > _CANDIDATES_SHOWN:
        lines.append(f"  and {len(rows) - _CANDIDATES_SHOWN} more")
    return "\n".join(lines)


def _common_length(one: str, other: str) -> int:
    """Return how many first characters two ids share, or 0 if they are too few to matter."""
    if one[:_SHORTEST_ID] != other[:_SHORTEST_ID]:
        return 0
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
