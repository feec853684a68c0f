"""Where a conversation was taken back, and went on another way."""

from collections.abc import Iterator

from moorage.render.timeline.items import Item
from moorage.store import entries
from moorage.store.database import Transaction
from moorage.store.library_sessions import LIBRARY
from moorage.store.sessions import SessionRow

_NEAR = 500  # seqs; a parent is looked for further back only if it is not among these


def marks(transaction: Transaction, session: SessionRow, low: int, high: int) -> Iterator[Item]:
    """One before each entry that has an elder sibling. An agent's calls and results are siblings as a rule."""
    floor = low - _NEAR
    near = entries.links(transaction, session.key, floor, high)
    ids = {link.id for link in near}
    is_library = session.agent == LIBRARY
    near = [link for link in near if is_library or link.role in ("user", "assistant")]
    far = [link.parent_id for link in near if link.parent_id and link.seq >= low and link.parent_id not in ids]
    if floor > 1 and far:
        near = entries.children(transaction, session.key, far, floor) + near
    eldest: dict[tuple[str, str | None], int] = {}
    for link in near:
        if link.parent_id:
            first = eldest.setdefault((link.parent_id, None if is_library else link.role), link.seq)
            if first != link.seq and link.seq >= low:
                yield Item("branch", link.seq, name=f"Branch: instead of #{first}", instead_of=first)
