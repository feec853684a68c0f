"""The rules that decide which session owns a record or reply that several sessions contain.

Sessions form a family when they share a prompt or a provider's reply id, or when one names another as its origin.
A family is put in an order that depends only on what its sessions contain, never on when they were synced. The first
session that contains a record owns it:

1. A session comes after any ancestor that it names.
2. Otherwise their records are compared one by one, and at the first difference the earlier record wins. So the session
   whose own records begin first wins, and a pure prefix wins over all that continue it.

An erased session leaves its replies and no records, so it comes first, and none of those replies is billed again.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import msgspec
from msgspec import Struct

from moorage.core.model import Reply
from moorage.store.database import Transaction, upsert
from moorage.store.ledger import MAX_MERGED_COLUMNS
from moorage.store.sync_batch import HANDED_OVER

_Rows = list[list[int]]


class _Member(Struct):
    key: int
    id: str
    agent: str
    scope: str
    parent_id: str | None
    records: _Rows = []  # the time and fingerprint of each record of the conversation


def settle(
    transaction: Transaction, sessions: list[int], new_entries: range, replies: Sequence[tuple[int, Reply]]
) -> None:
    """Update ownership after these sessions received these entries and replies."""
    span = (new_entries.start, new_entries.stop)
    # Link each session to the first and last session with the same prompt or reply. Those are linked to the rest.
    prompt = "FROM entries o WHERE o.role = 'user' AND o.fingerprint = e.fingerprint"
    matches = transaction.rows(
        f"SELECT DISTINCT e.session, (SELECT min(o.session) {prompt}), (SELECT max(o.session) {prompt})"
        " FROM entries e WHERE e.key >= ? AND e.key < ? AND e.role = 'user' AND e.fingerprint IS NOT NULL",
        *span,
    )
    reply = "FROM ledger o WHERE o.reply = l.reply"
    matches += transaction.rows(
        f"SELECT DISTINCT l.session, (SELECT min(o.session) {reply}), (SELECT max(o.session) {reply})"
        " FROM ledger l WHERE l.session = ANY(?) AND l.reply = ANY(?)",
        sessions,
        list({reply.key for _, reply in replies if reply.universal}),
    )
    links = {(own, other) for own, *others in matches for other in others if other != own}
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
    # In an existing family, only more shared records, or a prefix that has grown, can change the order.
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
    """Mark the entries that a handoff wrote as copied, in these sessions and in those that continue them."""
    pairs = "SELECT c.key FROM sessions c JOIN sessions p ON p.id = c.parent_id AND p.pusher = c.pusher"
    pairs += " WHERE c.parent_kind = 'continuation' AND"
    handoffs = transaction.rows(f"{pairs} c.key = ANY(?) UNION {pairs} p.key = ANY(?)", sessions, sessions)
    if handoffs:
        sql = f"UPDATE entries SET copied = 1 WHERE session = ANY(?) AND flags & {HANDED_OVER} > 0 AND copied = 0"
        transaction.execute(sql, [key for (key,) in handoffs])


def release_handoffs(transaction: Transaction, erased_ids: list[str]) -> None:
    """Let each session own the turns that were handed over to it from a session that is now erased."""
    continuations = "SELECT key FROM sessions WHERE parent_id = ANY(?) AND parent_kind = 'continuation'"
    transaction.execute(
        f"UPDATE entries SET copied = 0 WHERE session IN ({continuations}) AND flags & {HANDED_OVER} > 0", erased_ids
    )


def family_of(transaction: Transaction, sessions: list[int]) -> list[int]:
    """Return these sessions, and all that share records or replies with them."""
    families = "SELECT family FROM session_sharing WHERE session = ANY(?)"
    members = transaction.rows(f"SELECT session FROM session_sharing WHERE family IN ({families})", sessions)
    return list({*sessions, *(key for (key,) in members)})


def _join_families(transaction: Transaction, one: int, other: int) -> None:
    sql = "SELECT family FROM session_sharing WHERE session = ?"
    surviving, merged = sorted(transaction.value(sql, key) or key for key in (one, other))
    if surviving != merged:
        transaction.execute("UPDATE session_sharing SET family = ? WHERE family = ?", surviving, merged)
        upsert(transaction, "session_sharing", ("session", "family"), [(one, surviving), (other, surviving)])


def settle_family(transaction: Transaction, family: int) -> None:
    """Put a family in order, and update which member owns each of its records and replies."""
    sql = "SELECT key, id, agent, scope, parent_id FROM session_sharing JOIN sessions ON key = session WHERE family = ?"
    rows = transaction.rows(sql, family)
    members = [_Member(*row) for row in rows]
    columns = ("coalesce(at, 0)", "fingerprint", "copied", "CAST(role IS NOT NULL AS INTEGER)")
    entries = {
        m.key: _fetch_integers(transaction, columns, "entries WHERE session = ? AND call IS NULL", m.key, "seq")
        for m in members
    }
    for member in members:
        member.records = [entry[:2] for entry in entries[member.key] if entry[3]]
    by_records = sorted(members, key=lambda m: (m.records, m.id, m.agent, m.scope))
    # In this order, a session's continuations come right after it, and an identical session may come right before.
    prefixes = {one.key for one, other in pairwise(by_records) if _starts_with(other, one)}
    prefixes |= {other.key for one, other in pairwise(by_records) if one.records == other.records}
    owners: dict[int, _Member] = {}
    members = _in_order(by_records)
    shown = {fingerprint for member in members for _, fingerprint in member.records}
    for member in members:
        origin, kind = _origin(member, owners)
        transaction.execute(
            "UPDATE session_sharing SET origin = ?, origin_kind = ?, is_prefix = ? WHERE session = ?",
            *(origin, kind, int(member.key in prefixes), member.key),
        )
        wrong = [
            fingerprint
            for _, fingerprint, copied, is_shown in entries[member.key]
            if is_shown or fingerprint not in shown  # a session that hides a record must not own it
            if copied != (owners.setdefault(fingerprint, member) is not member)
        ]
        if wrong:
            sql = "UPDATE entries SET copied = 1 - copied WHERE session = ? AND fingerprint = ANY(?)"
            transaction.execute(sql, member.key, wrong)
    _settle_replies(transaction, [member.key for member in members])
    settle_handoffs(transaction, [member.key for member in members])


def _fetch_integers(
    transaction: Transaction, columns: Sequence[str], source: str, parameter: object, order: str
) -> _Rows:
    """Fetch rows of integers as one value. Fetched one by one, each row would compete with the parser for the GIL."""
    row = " || ',' || ".join(columns)
    listed = transaction.value(f"SELECT string_agg('[' || {row} || ']', ',' ORDER BY {order}) FROM {source}", parameter)
    return msgspec.json.decode(f"[{listed or ''}]", type=_Rows)


def _in_order(by_records: list[_Member]) -> list[_Member]:
    """Sort a family so that each session comes after the ancestors that it names."""
    position = {member.key: index for index, member in enumerate(by_records)}
    by_name = {(member.agent, member.id): member for member in reversed(by_records)}

    def rank(member: _Member) -> tuple[int, int, int]:
        lineage = [member.key]
        ancestor = member
        while True:
            parent = by_name.get((ancestor.agent, ancestor.parent_id or ""))
            if parent is None or parent.key in lineage:
                break
            lineage.append(parent.key)
            ancestor = parent
        return max(position[key] for key in lineage), len(lineage), position[member.key]

    return sorted(by_records, key=rank)


def _origin(member: _Member, owners: dict[int, _Member]) -> tuple[int | None, str | None]:
    """Return the session that this one last branched from, and whether it is a fork or a continuation of it."""
    origin = next((owners[fingerprint] for _, fingerprint in reversed(member.records) if fingerprint in owners), None)
    if origin is None:
        return None, None
    return origin.key, "continuation" if _starts_with(member, origin) else "fork"


def _starts_with(member: _Member, prefix: _Member) -> bool:
    return member.records[: len(prefix.records)] == prefix.records


def _settle_replies(transaction: Transaction, order: list[int]) -> None:
    """Bill each shared reply to one session, with the largest counts that any of them saw."""
    position = {session: index for index, session in enumerate(order)}
    columns = ("reply", "session", "echo", "copied", *MAX_MERGED_COLUMNS)
    rows = _fetch_integers(transaction, columns, "ledger WHERE session = ANY(?)", order, "session")
    session_counts = Counter(row[0] for row in rows)
    shared: dict[int, _Rows] = {}
    for row in rows:
        if session_counts[row[0]] > 1:
            shared.setdefault(row[0], []).append(row)
    changes: dict[tuple[int, int], list[int]] = {}
    for reply, reports in shared.items():
        reports.sort(key=lambda row: (row[2], position[row[1]]))
        largest = [max(counts) for counts in zip(*(row[4:] for row in reports), strict=True)]
        for index, (_, session, _, copied, *counts) in enumerate(reports):
            if copied != min(index, 1):
                changes.setdefault((session, min(index, 1)), []).append(reply)
            if counts != largest:
                assignments = ", ".join(f"{column} = ?" for column in MAX_MERGED_COLUMNS)
                transaction.execute(
                    f"UPDATE ledger SET {assignments} WHERE session = ? AND reply = ?", *largest, session, reply
                )
    for (session, copied), keys in changes.items():
        transaction.execute("UPDATE ledger SET copied = ? WHERE session = ? AND reply = ANY(?)", copied, session, keys)
