"""Tags: the names by which an adapter finds its sessions, whatever their ids. A tag is deleted with its session."""

from collections.abc import Callable
from hashlib import sha256

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from moorage.core import limits
from moorage.store.database import Transaction, first_row, typed_rows

_END = "\x1f"  # ends each part; it sorts just before a space, and no part contains it
_LONGEST_PART = 100
SESSION = "session"  # the kind of tag that finds a session: SDK, user, this word, then the SDK's names for it


def name(*parts: str) -> str:
    """Build a tag's name from any strings. The name built from its first few parts is a prefix of it."""
    return "".join(_part(part) + _END for part in parts)


def parts(tag: str) -> list[str]:
    """Return the parts of a tag's name, in which a long or unprintable one is a hash."""
    return tag.split(_END)[:-1]


def put(transaction: Transaction, session: int, bodies: dict[str, bytes | None]) -> None:
    rows = [(tag, session, body) for tag, body in bodies.items()]
    conflict = "ON CONFLICT (name, session) DO UPDATE SET body = excluded.body"
    transaction.insert("tags", ("name", "session", "body"), rows, conflict)


class Tag(Struct, frozen=True, order=True, gc=False):
    session: int
    body: bytes
    user: str | None = None  # of the session. Only `ask_for_owned` sets it


def get(transaction: Transaction, tag: str) -> Tag | None:
    """Return the tag of the first session that has it."""
    return first_row(Tag, transaction, "SELECT session, body FROM tags WHERE name = ? ORDER BY session LIMIT 1", tag)


def under(transaction: Transaction, prefix: str) -> list[Tag]:
    """Return each tag whose name starts with `prefix`."""
    sql = "SELECT session, body FROM tags WHERE name >= ? AND name < ? ORDER BY name, session"
    return typed_rows(Tag, transaction, sql, prefix, prefix[:-1] + " ")


def ask_for_owned(transaction: Transaction, prefix: str) -> Callable[[], list[Tag]]:
    """Start to read each tag whose name starts with `prefix`, together with its session's user."""
    sql = "SELECT session, body, owner FROM tags JOIN sessions ON key = session WHERE name >= ? AND name < ?"
    answer = transaction.ask(f"{sql} ORDER BY name, session", prefix, prefix[:-1] + " ")
    return lambda: [Tag(*row) for row in answer()]


def sdk_of(transaction: Transaction, session: int) -> str | None:
    """Return the SDK whose adapter keeps this session, if any does."""
    tag: str | None = transaction.value("SELECT name FROM tags WHERE session = ? LIMIT 1", session)
    return tag and tag.partition(_END)[0]


def as_id(text: str) -> str:
    """Return the id for an SDK's name of a session, with room for an ending such as `~2`."""
    return (
        "".join(character if character.isprintable() else "?" for character in text[: limits.ID_CHARS - 16])
        or "unnamed"
    )


def as_owner(user: str) -> str:
    """Return a user name that the store accepts, and that no other user's would turn into."""
    if as_id(user) == user:
        return user
    return f"{as_id(user)[: limits.ID_CHARS // 2]}~{xxh3_64_hexdigest(user.encode(errors='surrogatepass'))}"


class RenumberedSession(Struct, frozen=True, order=True, gc=False):
    key: int
    user: str | None


def renumbered(transaction: Transaction, session_id: str) -> list[RenumberedSession]:
    """Return each session that an SDK knows by that id, but whose id here is `x~2` or cut short."""
    first = as_id(session_id)
    rows = transaction.rows(
        "SELECT s.key, s.owner, t.name FROM sessions s JOIN tags t ON t.session = s.key"
        " WHERE (s.id > ? AND s.id < ? OR s.id = ?) AND s.id != ? ORDER BY s.key",
        *(f"{first}~", f"{first}~g", first, session_id),
    )
    return list(
        dict.fromkeys(RenumberedSession(key, owner) for key, owner, tag in rows if _is_label_of(tag, session_id))
    )


def _is_label_of(tag: str, session_id: str) -> bool:
    parts = tag.split(_END)
    return parts[2:3] == [SESSION] and parts[-2] == _part(session_id)


def among(transaction: Transaction, session: int, names: list[str]) -> set[str]:
    """Return those of these names that the session has as tags."""
    return {
        row[0] for row in transaction.rows("SELECT name FROM tags WHERE name = ANY(?) AND session = ?", names, session)
    }


def any_on(transaction: Transaction, session: int) -> bool:
    return bool(transaction.value("SELECT 1 FROM tags WHERE session = ? LIMIT 1", session))


def _part(text: str) -> str:
    if len(text) <= _LONGEST_PART and text.isprintable():
        return text
    return "\x01" + sha256(text.encode(errors="surrogatepass")).hexdigest()
