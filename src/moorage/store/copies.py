"""Deciding whose a copied line or reply is.

Sessions that share a prompt or a provider's reply id form a family. A family is put in one order, which depends only
on what its sessions hold and never on when they were synced, and the first to hold a line owns it:

1. A session comes after any ancestor that it names.
2. Otherwise their lines are compared in turn, and at the first difference the earlier line wins. So the session
   whose own lines begin first wins, and a pure prefix wins over all that continue it.
"""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from moorage.model import Reply
from moorage.store.database import Transaction
from moorage.store.ledger import COUNTS

_Rows = list[list[int]]


class _Member(Struct):
    key: int
    id: str
    agent: str
    scope: str
    parent_id: str | None
    lines: _Rows = []  # time and fingerprint of each line of the conversation


def settle(transaction: Transaction, new_entries: range, replies: Sequence[tuple[int, Reply]]) -> None:
    """Bring ownership up to date after those entries and replies were added."""
    span = (new_entries.start, new_entries.stop)
    links = transaction.rows(
        "SELECT DISTINCT e.session, o.session FROM entries e CROSS JOIN entries o"
        " WHERE e.key >= ? AND e.key < ? AND e.role = 'user'"
        " AND o.role = 'user' AND o.fingerprint = e.fingerprint AND o.session != e.session",
        *span,
    )
    links += transaction.rows(
        "SELECT DISTINCT l.session, o.session FROM ledger l CROSS JOIN ledger o WHERE l.reply = ANY(?)"
        " AND l.universal = 1 AND o.universal = 1 AND o.reply = l.reply AND o.session > l.session",
        [reply.key for _, reply in replies if reply.universal],
    )
    for one, other in links:
        _join_families(transaction, one, other)
    # In a family that exists already, only more shared lines, or a prefix that has grown, can change the order.
    changed = transaction.rows(
        "SELECT DISTINCT s.key FROM entries e CROSS JOIN sessions s"
        " WHERE e.key >= ? AND e.key < ? AND s.key = e.session AND s.family IS NOT NULL"
        " AND (s.is_prefix = 1 OR EXISTS (SELECT 1 FROM sessions kin CROSS JOIN entries o WHERE kin.family = s.family"
        " AND kin.key != s.key AND o.session = kin.key AND o.fingerprint = e.fingerprint))",
        *span,
    )
    changed += transaction.rows(
        "SELECT DISTINCT s.key FROM sessions s CROSS JOIN sessions kin CROSS JOIN ledger l CROSS JOIN ledger o"
        " WHERE s.key = ANY(?) AND kin.family = s.family AND kin.key != s.key AND l.session = s.key"
        " AND l.universal = 0 AND l.copied = 0 AND o.session = kin.key AND o.reply = l.reply AND o.copied = 0",
        list({session for session, reply in replies if not reply.universal}),
    )
    touched = [row[0] for row in links + changed]
    for (family,) in transaction.rows("SELECT DISTINCT family FROM sessions WHERE key = ANY(?)", touched):
        _settle_family(transaction, family)


def _join_families(transaction: Transaction, one: int, other: int) -> None:
    rows = transaction.rows("SELECT coalesce(family, key) FROM sessions WHERE key IN (?, ?)", one, other)
    families = [row[0] for row in rows]
    if families[0] != families[1]:
        transaction.run(
            "UPDATE sessions SET family = ? WHERE family = ? OR key IN (?, ?)", min(families), max(families), one, other
        )


def _settle_family(transaction: Transaction, family: int) -> None:
    rows = transaction.rows("SELECT key, id, agent, scope, parent_id FROM sessions WHERE family = ?", family)
    members = [_Member(*row) for row in rows]
    for member in members:
        conversation = "entries WHERE session = ? AND role IS NOT NULL"
        member.lines = _integers(transaction, ("coalesce(at, 0)", "fingerprint"), conversation, member.key, "seq")
    members = _in_order(members)
    owners: dict[int, _Member] = {}
    for position, member in enumerate(members):
        earlier = [other.key for other in members[:position]]
        shared = (
            "CAST(EXISTS (SELECT 1 FROM entries o WHERE o.session = ANY(?)"
            " AND o.fingerprint = entries.fingerprint) AS INTEGER)"
        )
        transaction.run(
            f"UPDATE entries SET copied = 1 - copied WHERE session = ? AND copied != {shared}", member.key, earlier
        )
        origin, kind = _origin(member, owners)
        is_prefix = any(other is not member and _begins(other, member) for other in members)
        transaction.run(
            "UPDATE sessions SET origin = ?, origin_kind = ?, is_prefix = ? WHERE key = ?",
            *(origin, kind, int(is_prefix), member.key),
        )
        for _, fingerprint in member.lines:
            owners.setdefault(fingerprint, member)
    _settle_replies(transaction, [member.key for member in members])


def _integers(transaction: Transaction, columns: Sequence[str], source: str, parameter: object, order: str) -> _Rows:
    """Rows of integers, fetched as one value: row by row, each would have to win the GIL back from the parser."""
    row = " || ',' || ".join(columns)
    listed = transaction.value(f"SELECT string_agg('[' || {row} || ']', ',' ORDER BY {order}) FROM {source}", parameter)
    return msgspec.json.decode(f"[{listed or ''}]", type=_Rows)


def _in_order(members: list[_Member]) -> list[_Member]:
    by_lines = sorted(members, key=lambda m: (m.lines, m.id, m.agent, m.scope))
    position = {member.key: index for index, member in enumerate(by_lines)}
    named = {(member.agent, member.id): member for member in reversed(by_lines)}

    def rank(member: _Member) -> tuple[int, int, int]:
        lineage = [member.key]
        ancestor = member
        while (parent := named.get((ancestor.agent, ancestor.parent_id or ""))) and parent.key not in lineage:
            lineage.append(parent.key)
            ancestor = parent
        return max(position[key] for key in lineage), len(lineage), position[member.key]

    return sorted(members, key=rank)


def _origin(member: _Member, owners: dict[int, _Member]) -> tuple[int | None, str | None]:
    """The session that this one branched off last, and whether it goes on from that session's very end."""
    origin = next((owners[line] for _, line in reversed(member.lines) if line in owners), None)
    if origin is None:
        return None, None
    return origin.key, "continuation" if _begins(member, origin) else "fork"


def _begins(member: _Member, start: _Member) -> bool:
    return member.lines[: len(start.lines)] == start.lines


def _settle_replies(transaction: Transaction, order: list[int]) -> None:
    """Count each shared reply in one session, with the largest counts that any of them saw."""
    position = {session: index for index, session in enumerate(order)}
    columns = ("reply", "session", "echo", "copied", *COUNTS)
    rows = _integers(transaction, columns, "ledger WHERE session = ANY(?)", order, "session")
    holders = Counter(row[0] for row in rows)
    shared: dict[int, _Rows] = {}
    for row in rows:
        if holders[row[0]] > 1:
            shared.setdefault(row[0], []).append(row)
    changes: dict[tuple[int, int], list[int]] = {}
    for reply, sightings in shared.items():
        sightings.sort(key=lambda row: (row[2], position[row[1]]))
        largest = [max(counts) for counts in zip(*(row[4:] for row in sightings), strict=True)]
        for index, (_, session, _, copied, *counts) in enumerate(sightings):
            if copied != min(index, 1):
                changes.setdefault((session, min(index, 1)), []).append(reply)
            if counts != largest:
                assignments = ", ".join(f"{column} = ?" for column in COUNTS)
                transaction.run(
                    f"UPDATE ledger SET {assignments} WHERE session = ? AND reply = ?", *largest, session, reply
                )
    for (session, copied), keys in changes.items():
        transaction.run("UPDATE ledger SET copied = ? WHERE session = ? AND reply = ANY(?)", copied, session, keys)
