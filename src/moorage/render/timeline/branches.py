"""Finding the points where a conversation was rewound and continued differently."""

from collections.abc import Iterator

from moorage.render.timeline.model import Item
from moorage.store import entries
from moorage.store.database import Transaction
from moorage.store.library_sessions import LIBRARY
from moorage.store.sessions import SessionRow

_LOOKBACK_SEQS = 500  # a parent is searched for further back only if it is not within this many seqs


def branch_items(transaction: Transaction, session: SessionRow, low: int, high: int) -> Iterator[Item]:
    """Yield a branch item for each entry from `low` to `high` that has an earlier sibling.

    In an agent's transcript, calls and results are normally siblings, so only messages with the same role count.
    """
    floor = low - _LOOKBACK_SEQS
    links = entries.links(transaction, session.key, floor, high)
    ids = {link.id for link in links}
    is_library = session.agent == LIBRARY
    links = [link for link in links if is_library or link.role in ("user", "assistant")]
    distant_parents = [
        link.parent_id for link in links if link.parent_id and link.seq >= low and link.parent_id not in ids
    ]
    if floor > 1 and distant_parents:
        links = entries.children(transaction, session.key, distant_parents, floor) + links
    first_children: dict[tuple[str, str | None], int] = {}
    for link in links:
        if link.parent_id:
            first = first_children.setdefault((link.parent_id, None if is_library else link.role), link.seq)
            if first != link.seq and link.seq >= low:
                yield Item("branch", link.seq, name=f"Branch: instead of #{first}", instead_of=first)
