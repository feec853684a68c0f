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
    ids = {entry_id for _, entry_id, _, _ in near}
    is_library = session.agent == LIBRARY
    near = [link for link in near if link[2] and (is_library or link[3] in ("user", "assistant"))]
    if floor > 1 and (far := [parent for seq, _, parent, _ in near if seq >= low and parent not in ids]):
        near = entries.children(transaction, session.key, far, floor) + near
    eldest: dict[tuple[str, str | None], int] = {}
    for seq, _, parent, role in near:
        if (first := eldest.setdefault((parent, None if is_library else role), seq)) != seq and seq >= low:
            yield Item("branch", seq, name=f"Branch: instead of #{first}", instead_of=first)
