"""Deciding whose a copied line or reply is.

Sessions form a family by sharing a prompt or a provider's reply id, or by one naming another as its origin.
A family is put in one order, which depends only on what its sessions hold and never on when they were synced, and
the first to hold a line owns it:

1. A session comes after any ancestor that it names.
2. Otherwise their lines are compared in turn, and at the first difference the earlier line wins. So the session
   whose own lines begin first wins, and a pure prefix wins over all that continue it.

What is left of an erased session is its replies and no lines, so it comes first, and none of them is billed again.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import msgspec
from msgspec import Struct

from moorage.core.model import Reply
from moorage.store.database import Transaction, upsert
from moorage.store.ledger import GROWING
from moorage.store.sync_batch import HANDED_OVER

_Rows = list[list[int]]


class _Member(Struct):
    key: int
    id: str
    agent: str
    scope: str
    parent_id: str | None
    lines: _Rows = []  # time and fingerprint of each line of the conversation


def settle(
    transaction: Transaction, sessions: list[int], new_entries: range, replies: Sequence[tuple[int, Reply]]
) -> None:
    """Bring ownership up to date after those sessions got those entries and replies."""
    span = (new_entries.start, new_entries.stop)
    # Each is linked to the first and last session that hold the same thing; those are linked to all the rest.
    prompt = "FROM entries o WHERE o.role = 'user' AND o.fingerprint = e.fingerprint"
    found = transaction.rows(
        f"SELECT DISTINCT e.session, (SELECT min(o.session) {prompt}), (SELECT max(o.session) {prompt})"
        " FROM entries e WHERE e.key >= ? AND e.key < ? AND e.role = 'user' AND e.fingerprint IS NOT NULL",
        *span,
    )
    reply = "FROM ledger o WHERE o.reply = l.reply"
    found += transaction.rows(
        f"SELECT DISTINCT l.session, (SELECT min(o.session) {reply}), (SELECT max(o.session) {reply})"
        " FROM ledger l WHERE l.session = ANY(?) AND l.reply = ANY(?)",
        sessions,
        list({reply.key for _, reply in replies if reply.universal}),
    )
    links = {(own, other) for own, *others in found for other in others if other != own}
    for side in ("c", "p"):
        links.update(
            transaction.rows(
                "SELECT c.key, p.key FROM sessions c JOIN sessions p ON p.id = c.parent_id AND p.agent = c.agent"
                " LEFT JOIN session_sharing cs ON cs.session = c.key LEFT JOIN session_sharing ps ON ps.session = p.key"
                f" WHERE {side}.key = ANY(?) AND c.parent_kind != 'subagent' AND cs.base_id IS NULL"
                " AND coalesce(cs.family, c.key) != coalesce(ps.family, p.key)",
                sessions,
            )
        )
    for one, other in sorted(links):
        _join_families(transaction, one, other)
    linked = {session for link in links for session in link}
    # In a family that exists already, only more shared lines, or a prefix that has grown, can change the order.
    changed = transaction.rows(
        "SELECT s.session FROM session_sharing s WHERE s.session = ANY(?) AND s.family IS NOT NULL AND (s.is_prefix = 1"
        " OR EXISTS (SELECT 1 FROM entries e CROSS JOIN session_sharing kin CROSS JOIN entries o"
        " WHERE e.key >= ? AND e.key < ? AND e.session + 0 = s.session AND kin.family = s.family"
        " AND kin.session != s.session AND o.session = kin.session AND o.fingerprint = e.fingerprint)"
        " OR EXISTS (SELECT 1 FROM ledger l CROSS JOIN ledger o CROSS JOIN session_sharing kin WHERE l.reply = ANY(?)"
        " AND l.session + 0 = s.session AND o.reply = l.reply AND o.session != s.session AND kin.session = o.session"
        " AND kin.family = s.family))",
        [session for session in sessions if session not in linked],
        *span,
        list({reply.key for _, reply in replies if not reply.universal}),
    )
    touched = [*linked, *(row[0] for row in changed)]
    for (family,) in transaction.rows("SELECT DISTINCT family FROM session_sharing WHERE session = ANY(?)", touched):
        settle_family(transaction, family)
    settle_handoffs(transaction, sessions)


def settle_handoffs(transaction: Transaction, sessions: list[int]) -> None:
    """Mark what a handoff wrote as copied, in those sessions and in the ones that go on from them."""
    pairs = "SELECT c.key FROM sessions c JOIN sessions p ON p.id = c.parent_id AND p.pusher = c.pusher"
    pairs += " WHERE c.parent_kind = 'continuation' AND"
    handoffs = transaction.rows(f"{pairs} c.key = ANY(?) UNION {pairs} p.key = ANY(?)", sessions, sessions)
    if handoffs:
        sql = f"UPDATE entries SET copied = 1 WHERE session = ANY(?) AND flags & {HANDED_OVER} > 0 AND copied = 0"
        transaction.execute(sql, [key for (key,) in handoffs])


def release_handoffs(transaction: Transaction, erased_ids: list[str]) -> None:
    """Make the turns that were handed over from erased sessions their new session's own."""
    heirs = "SELECT key FROM sessions WHERE parent_id = ANY(?) AND parent_kind = 'continuation'"
    transaction.execute(
        f"UPDATE entries SET copied = 0 WHERE session IN ({heirs}) AND flags & {HANDED_OVER} > 0", erased_ids
    )


def _join_families(transaction: Transaction, one: int, other: int) -> None:
    sql = "SELECT family FROM session_sharing WHERE session = ?"
    kept, merged = sorted(transaction.value(sql, key) or key for key in (one, other))
    if kept != merged:
        transaction.execute("UPDATE session_sharing SET family = ? WHERE family = ?", kept, merged)
        upsert(transaction, "session_sharing", ("session", "family"), [(one, kept), (other, kept)])


def settle_family(transaction: Transaction, family: int) -> None:
    sql = "SELECT key, id, agent, scope, parent_id FROM session_sharing JOIN sessions ON key = session WHERE family = ?"
    rows = transaction.rows(sql, family)
    members = [_Member(*row) for row in rows]
    columns = ("coalesce(at, 0)", "fingerprint", "copied", "CAST(role IS NOT NULL AS INTEGER)")
    entries = {
        m.key: _integers(transaction, columns, "entries WHERE session = ? AND call IS NULL", m.key, "seq")
        for m in members
    }
    for member in members:
        member.lines = [entry[:2] for entry in entries[member.key] if entry[3]]
    by_lines = sorted(members, key=lambda m: (m.lines, m.id, m.agent, m.scope))
    # In that order, whatever continues a session comes right after it, and its twin may come right before.
    prefixes = {one.key for one, other in pairwise(by_lines) if _begins(other, one)}
    prefixes |= {other.key for one, other in pairwise(by_lines) if one.lines == other.lines}
    owners: dict[int, _Member] = {}
    members = _in_order(by_lines)
    shown = {fingerprint for member in members for _, fingerprint in member.lines}
    for member in members:
        origin, kind = _origin(member, owners)
        transaction.execute(
            "UPDATE session_sharing SET origin = ?, origin_kind = ?, is_prefix = ? WHERE session = ?",
            *(origin, kind, int(member.key in prefixes), member.key),
        )
        wrong = [
            fingerprint
            for _, fingerprint, copied, is_shown in entries[member.key]
            if is_shown or fingerprint not in shown  # a session that hides a line must not own it
            if copied != (owners.setdefault(fingerprint, member) is not member)
        ]
        if wrong:
            sql = "UPDATE entries SET copied = 1 - copied WHERE session = ? AND fingerprint = ANY(?)"
            transaction.execute(sql, member.key, wrong)
    _settle_replies(transaction, [member.key for member in members])
    settle_handoffs(transaction, [member.key for member in members])


def _integers(transaction: Transaction, columns: Sequence[str], source: str, parameter: object, order: str) -> _Rows:
    """Rows of integers, fetched as one value: row by row, each would have to win the GIL back from the parser."""
    row = " || ',' || ".join(columns)
    listed = transaction.value(f"SELECT string_agg('[' || {row} || ']', ',' ORDER BY {order}) FROM {source}", parameter)
    return msgspec.json.decode(f"[{listed or ''}]", type=_Rows)


def _in_order(by_lines: list[_Member]) -> list[_Member]:
    position = {member.key: index for index, member in enumerate(by_lines)}
    named = {(member.agent, member.id): member for member in reversed(by_lines)}

    def rank(member: _Member) -> tuple[int, int, int]:
        lineage = [member.key]
        ancestor = member
        while (parent := named.get((ancestor.agent, ancestor.parent_id or ""))) and parent.key not in lineage:
            lineage.append(parent.key)
            ancestor = parent
        return max(position[key] for key in lineage), len(lineage), position[member.key]

    return sorted(by_lines, key=rank)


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
    columns = ("reply", "session", "echo", "copied", *GROWING)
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
                assignments = ", ".join(f"{column} = ?" for column in GROWING)
                transaction.execute(
                    f"UPDATE ledger SET {assignments} WHERE session = ? AND reply = ?", *largest, session, reply
                )
    for (session, copied), keys in changes.items():
        transaction.execute("UPDATE ledger SET copied = ? WHERE session = ? AND reply = ANY(?)", copied, session, keys)
