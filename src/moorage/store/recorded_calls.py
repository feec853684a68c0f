"""Writing one call that the proxy saw, in the caller's one transaction: its session, request, entries and bill."""

import os
from typing import Any
from uuid import uuid4

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from moorage.core import limits, times
from moorage.core.model import PROXY, Checkout, Facts, Reply, SessionName
from moorage.core.text import one_line
from moorage.store import (
    copies,
    entry_writer,
    erased_totals,
    feed,
    ledger,
    library_sessions,
    proxy_overlap,
    reply_matches,
    request_bodies,
    sync_commits,
    tombstones,
)
from moorage.store.database import Transaction
from moorage.store.payloads import BlobReferences
from moorage.store.reply_matches import Sighting
from moorage.store.sync_batch import PROSE
from moorage.store.sync_commits import SyncedSession
from moorage.store.words import fold

_ERRAND = 2  # in `calls.is_aside`
_ERRAND_SPAN = 30_000


class Said(Struct):
    """One message of a request or a reply."""

    payload: Any
    role: str | None  # None for instructions
    gist: int | None  # the same however a client repeats it; None if a client may leave it out
    is_prose: bool
    text: str
    node: int = 0  # stands for it with all that came before
    parent: int = 0
    pair: int = 0  # stands for it with the one before, in this launch


class Call(Struct, kw_only=True):
    at: int
    launch: str
    name: SessionName | None
    parent_id: str | None
    cwd: str | None
    checkout: Checkout | None
    method: str
    path: str
    status: int | None
    error: str | None
    first_byte_ms: int | None
    duration_ms: int
    dialect: str | None = None  # None for a request that only passed through
    request: dict[str, Any] | None = None
    field: str = ""  # that holds its messages
    model: str | None = None
    stop: str | None = None
    reply: Reply | None = None
    reply_id: int | None = None
    gist: int | None = None  # of its reply's text
    billed_as: int | None = None  # the key of its reply in the ledger
    is_matched: bool = False  # a transcript or the library has been billed for it already
    alias: int | None = None  # the request's id, by which a transcript may know the reply
    follows: int | None = None  # the reply that the provider is to go on from
    is_kept_upstream: bool = False  # it names a conversation that the provider keeps
    asked: list[Said] = []
    answered: list[Said] = []
    is_toolless: bool = False
    is_aside: bool = False
    is_auxiliary: bool = False  # all of its session is


def add(transaction: Transaction, machine: str, call: Call) -> str | None:
    """Returns the id of its session, if it has one."""
    transaction.lock("import")
    launch = _digest(call.launch)
    if call.dialect is None:
        _add_row(transaction, _owner_of_other(transaction, call, launch), launch, call)
        return None
    followed = _followed(transaction, call, launch)
    _chain(call, launch, followed[0][1] if followed else 0)
    if transaction.value("SELECT 1 FROM calls WHERE reply = ?", call.reply_id):
        if _is_recorded_already(transaction, call, launch):
            return None
        call.reply_id = call.alias = None  # some servers give every reply the same id
        if call.reply:
            call.reply.key, call.reply.universal = _digest(os.urandom(16).hex()), False
    _find_its_bill(transaction, call)
    name, known_to = (call.name, 0) if call.name else _by_history(transaction, call, followed)
    if (erased_to := _erased_to(transaction, call, name)) is not None:
        if tombstones.last_erased_at(transaction) >= call.at:  # while it was under way, so it goes with the rest
            _bill(
                transaction,
                library_sessions.internal(transaction, erased_totals.ERASED, "calls", agent=name.agent),
                call,
            )
            return None
        call.request, known_to = None, erased_to
    session = sync_commits.load_sessions(transaction, [name], machine)[name]
    seq_before, blob_refs = session.last_seq, BlobReferences()
    key = _add_row(transaction, session.key, launch, call, blob_refs)
    transaction.execute("UPDATE calls SET session = ? WHERE session = 0 AND launch = ?", session.key, launch)
    _add_entries(transaction, session, key, call, known_to, blob_refs)
    blob_refs.apply(transaction)
    is_subagent = call.parent_id is not None
    session.learn(
        Facts(call.cwd, call.checkout, parent_id=call.parent_id, parent_kind="subagent" if is_subagent else None), 0
    )
    session.created_at, session.updated_at = session.created_at or call.at, max(session.updated_at or 0, call.at)
    session.last_seq += session.last_seq == seq_before  # so that even a call with no entry shows in the feed
    sync_commits.save_sessions(transaction, [session])
    _place_errands(transaction, launch, call.at)
    _bill(transaction, session.key, call)
    feed.add(transaction, "commit", session.key, session.id, None, seq_before + 1, session.last_seq, times.now())
    return session.id


def _find_its_bill(transaction: Transaction, call: Call) -> None:
    """Settle the key of the call's reply, which is that of a transcript or the library if one has told of it first."""
    if (reply := call.reply) is None:
        return
    if call.alias and reply.universal:
        reply.key = proxy_overlap.add_alias(transaction, call.alias, reply.key)
    call.billed_as = reply.key
    if not ledger.unknown(transaction, [reply]):
        return
    context = reply.input + reply.cache_read + reply.cache_write
    sighting = Sighting(call.at, call.duration_ms, call.model, context, reply.output, call.gist)
    if reply.uncounted:
        sighting.context = sighting.output = None
    if found := reply_matches.find_reply(transaction, sighting):
        call.billed_as, call.is_matched = found[1].key, True
        reply_matches.complete(transaction, *found, reply)


def _is_recorded_already(transaction: Transaction, call: Call, launch: int) -> bool:
    """By another proxy that it went through: the same reply to the same history, at the same time."""
    tip = next((said.node for said in reversed(call.answered) if said.gist), 0)
    sql = "SELECT 1 FROM calls WHERE reply = ? AND launch != ? AND coalesce(tip, 0) = ? AND at <= ?"
    began, ended = call.at, call.at + call.duration_ms
    return bool(transaction.value(f"{sql} AND at + duration_ms >= ?", call.reply_id, launch, tip, ended, began))


def _followed(transaction: Transaction, call: Call, launch: int) -> list[tuple[Any, ...]]:
    """The session and tip of the call that this one goes on from, if the provider keeps the history."""
    if call.name and call.is_kept_upstream:
        sql = "SELECT session, tip FROM calls WHERE session = ? AND tip IS NOT NULL ORDER BY key DESC LIMIT 1"
        return transaction.rows(sql, _key_of(transaction, call.name))
    sql = "SELECT session, tip FROM calls WHERE reply = ? AND tip IS NOT NULL ORDER BY launch = ? DESC LIMIT 1"
    return transaction.rows(sql, call.follows, launch)


def _key_of(transaction: Transaction, name: SessionName) -> int | None:
    sql = "SELECT key FROM sessions WHERE id = ? AND agent = ? AND scope = ?"
    key: int | None = transaction.value(sql, name.id, name.agent, name.scope)
    return key


def _chain(call: Call, launch: int, node: int) -> None:
    before = None
    for said in (*call.asked, *call.answered):
        said.parent, said.node = node, _digest(f"{node} {said.gist or said.text}")
        if said.gist is not None:
            said.pair, node, before = _digest(f"{launch} {before} {said.gist}"), said.node, said.gist


def _by_history(transaction: Transaction, call: Call, followed: list[tuple[Any, ...]]) -> tuple[SessionName, int]:
    """The session that an unnamed call goes on with, and how many of its messages that has in another chain."""
    pairs = {said.pair: at + 1 for at, said in enumerate(call.asked) if said.pair}
    nodes = {said.node for said in call.asked}  # two conversations can have one pair, such as "Go on" and "Done"
    sql = "SELECT session, pair, tip FROM calls WHERE pair = ANY(?) ORDER BY key"
    repeated = transaction.rows(sql, list(pairs))
    session, known_to = followed[0][0] if followed else None, 0
    if session is None and repeated:
        session, pair, tip = max(reversed(repeated), key=lambda row: (row[2] in nodes, pairs[row[1]]))
        known_to = 0 if tip in nodes else pairs[pair]  # its start has been dropped or edited
    if transcript := proxy_overlap.transcript_with(transaction, call.billed_as):
        if session and transaction.value("SELECT agent FROM sessions WHERE key = ?", session) == PROXY:
            proxy_overlap.merge(transaction, session, transcript)
            session = transcript
        session = session or transcript
    sql = "SELECT max(session) FROM calls WHERE root = ?"
    if session := session or transaction.value(sql, _root(call)):
        [name] = transaction.rows("SELECT agent, id, scope FROM sessions WHERE key = ?", session)
        return SessionName(*name), known_to
    return SessionName(PROXY, str(uuid4())), 0


def _root(call: Call) -> int | None:
    return next((said.pair for said in call.asked if said.gist), None)


def _erased_to(transaction: Transaction, call: Call, name: SessionName) -> int | None:
    """If its history holds erased turns, how many of its messages to leave out: all but the latest turn's."""
    if not tombstones.serial(transaction):
        return None
    was_erased = bool(tombstones.last_seqs(transaction, [name])) or tombstones.is_whole(transaction, name) is False
    signs = [*(each for said in call.asked for each in (said.pair, said.node) if each), *filter(None, [call.follows])]
    marked = tombstones.among(transaction, name, signs)
    if not (marked or (was_erased and not tombstones.is_whole(transaction, name))):
        return None
    earlier = (at + 1 for at, said in enumerate(call.asked) if said.role == "assistant" or said.node in marked)
    return max(earlier, default=0)


def _owner_of_other(transaction: Transaction, call: Call, launch: int) -> int:
    """It starts no session. With none to go to, it waits for the launch's first."""
    if call.name and (session := _key_of(transaction, call.name)):
        return session
    return int(transaction.value("SELECT session FROM calls WHERE launch = ? ORDER BY at DESC LIMIT 1", launch) or 0)


def _add_row(
    transaction: Transaction, session: int, launch: int, call: Call, blob_refs: BlobReferences | None = None
) -> int:
    row: dict[str, Any] = {
        "session": session,
        "launch": launch,
        "is_aside": call.is_aside + call.is_auxiliary,
        "reply": call.reply_id,
        "billed_as": call.billed_as,
        "is_matched": int(call.is_matched),
        "gist": call.gist,
    }
    for column in (
        "at",
        "method",
        "path",
        "status",
        "error",
        "first_byte_ms",
        "duration_ms",
        "dialect",
        "model",
        "stop",
    ):
        row[column] = getattr(call, column)
    if blob_refs:
        packed = request_bodies.envelope(call.request, call.field, [said.payload for said in call.answered])
        row |= {"blobs": blob_refs.add(packed), "body": packed.body, "root": _root(call)}
        if call.request and isinstance(messages := call.request.get(call.field), list):
            row["link"] = request_bodies.add_messages(transaction, session, messages, blob_refs)
    if last := next((said for said in reversed(call.answered) if said.gist), None):
        row |= {"pair": last.pair, "tip": last.node}
    if call.reply and not call.reply.uncounted:
        row |= {column: getattr(call.reply, column) for column in ("input", "output", "cache_read", "cache_write")}
    sql = f"INSERT INTO calls ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) RETURNING key"
    return int(transaction.value(sql, *row.values()))


def _add_entries(
    transaction: Transaction, session: SyncedSession, key: int, call: Call, known_to: int, blob_refs: BlobReferences
) -> None:
    written_to = proxy_overlap.transcript_time(transaction, session.key)
    if call.is_aside or (written_to is not None and (call.is_toolless or call.error or written_to > call.at)):
        return
    if written_to is not None and proxy_overlap.transcript_with(transaction, call.billed_as):
        return
    # An agent's transcript has the prompt before the call is made.
    wanted = [
        said for said in (*call.asked[known_to:] * (written_to is None), *call.answered) if said.role and said.text
    ]
    sql = "SELECT id FROM entries WHERE session = ? AND fingerprint IS NULL AND id = ANY(?)"
    known = {row[0] for row in transaction.rows(sql, session.key, [_id(said.node) for said in wanted])}
    for said in (said for said in wanted if _id(said.node) not in known):
        packed, _ = request_bodies.piece(said.payload)
        session.last_seq, session.event_count = session.last_seq + 1, session.event_count + 1
        is_answer = any(said is each for each in call.answered)
        at = call.at + call.duration_ms if is_answer else call.at
        if is_answer and call.reply:
            call.reply.entry = call.reply.entry or session.last_seq
        values = {
            "session": session.key,
            "seq": session.last_seq,
            "id": _id(said.node),
            "parent_id": _id(said.parent) if said.parent else None,
            "kind": "message",
            "role": said.role,
            "at": at,
            "flags": PROSE if said.is_prose else 0,
            "call": key,
            "blobs": blob_refs.add(packed),
            "body": packed.body,
        }
        entry_writer.add_recorded(transaction, values, said.is_prose, fold(said.text))
        # An agent's own additions to a prompt are in tags.
        if said.role == "user" and (typed := said.text.rpartition(">\n")[2].strip()) and not typed.endswith(">"):
            session.prompt = session.prompt or one_line(typed, limits.TITLE_CHARS)


def _place_errands(transaction: Transaction, launch: int, at: int) -> None:
    """Each becomes a subagent of the session whose call began nearest to it, so that it is erased with that one."""
    rows = transaction.rows(
        "SELECT c.at, c.is_aside, s.key, s.id FROM calls c JOIN sessions s ON s.key = c.session"
        " WHERE c.launch = ? AND c.dialect IS NOT NULL AND c.at BETWEEN ? AND ?",
        *(launch, at - _ERRAND_SPAN, at + _ERRAND_SPAN),
    )
    for began, _, errand, _ in (row for row in rows if row[1] == _ERRAND):
        if turns := [(abs(other - began), name) for other, is_aside, _, name in rows if not is_aside]:
            sql = "UPDATE sessions SET parent_id = ?, parent_kind = 'subagent' WHERE key = ?"
            transaction.execute(sql, min(turns)[1], errand)


def _bill(transaction: Transaction, session: int, call: Call) -> None:
    if call.reply and not call.is_matched:
        replies = [(session, reply) for reply in call.reply.with_advisors()]
        entry_writer.add_replies(transaction, replies)
        copies.settle(transaction, [session], range(0), replies)


def _id(node: int) -> str:
    return f"{node:016x}"


def _digest(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) >> 1
