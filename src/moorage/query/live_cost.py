"""The current cost of sessions, found without writing: the ledger plus what their files have gained since a sync."""

import os
from contextlib import suppress

import msgspec
from msgspec import Struct

from moorage.agents.base.parser import FileRole
from moorage.core.model import Reply, SessionName, Totals
from moorage.ingest.parse import Cursor, JsonLinesParser
from moorage.query import cost
from moorage.query.prices.book import PriceBook
from moorage.query.prices.totals import price
from moorage.store import ledger, machines, sessions, sources
from moorage.store.database import Transaction

_READ_BYTES = 2**20


class LiveSession(Struct, frozen=True):
    """A session whose cost is asked for, with the path of its transcript if that is known."""

    agent: str
    id: str
    transcript: str | None


class LiveCost(Struct):
    totals: Totals
    title: str | None = None  # of the first session that has one


def current_costs(transaction: Transaction, prices: PriceBook, groups: list[list[LiveSession]]) -> list[LiveCost]:
    """Return the cost of each group of sessions, including their subagents."""
    wanted = [session for group in groups for session in group]
    rows = sessions.with_descendants(transaction, [session.id for session in wanted])
    # A session with a user's scope only shares its id with the one that an agent on this machine is writing.
    rows = [row for row in rows if row.user_scope is None]
    synced_totals = cost.by_session(transaction, prices, [row.key for row in rows])
    by_name: dict[tuple[str, str | None], list[sessions.SessionRow]] = {}
    children: dict[tuple[str, str | None], list[sessions.SessionRow]] = {}
    for row in rows:
        by_name.setdefault((row.agent, row.id), []).append(row)
        if row.parent_kind == "subagent":
            children.setdefault((row.agent, row.parent_id), []).append(row)
    generations = sources.transcripts_by_path(transaction, machines.own_name(transaction), list(synced_totals))
    results = []
    for group in groups:
        family = [row for session in group for row in by_name.get((session.agent, session.id), ())]
        spent = LiveCost(Totals(), next((row.title for row in family if row.title), None))
        for row in family:
            family += [child for child in children.get((row.agent, row.id), ()) if child not in family]
            spent.totals += synced_totals[row.key]
        for session in group:
            if replies := _unsynced_replies(session, generations):
                spent.totals += _price_replies(prices, ledger.unbilled_replies(transaction, replies))
        results.append(spent)
    return results


def _unsynced_replies(session: LiveSession, generations: dict[str, sources.Generation]) -> list[Reply]:
    """Parse the part of a transcript that has not been synced yet, and return its replies."""
    path = session.transcript
    if not path or not path.endswith(".jsonl"):
        return []
    stored = generations.get(path)
    size, saved_cursor = (stored.size, stored.cursor) if stored else (0, b"{}")
    with suppress(OSError, ValueError):
        if os.stat(path).st_size > size:
            cursor = msgspec.json.decode(saved_cursor, type=Cursor)
            parser = JsonLinesParser(
                FileRole(SessionName(session.agent, session.id), None), cursor, lambda *damage: None
            )
            with open(path, "rb") as file:
                file.seek(cursor.position.offset)
                while data := file.read(_READ_BYTES):
                    parser.feed(data)
                    parser.entries.clear()
            return parser.replies()
    return []


def _price_replies(prices: PriceBook, replies: list[Reply]) -> Totals:
    schedules = prices.schedules({ledger.PriceKey.of(reply) for reply in replies})
    return price(
        (
            schedules[ledger.PriceKey.of(reply)].at(reply.at or 0, reply.input + reply.cache_read + reply.cache_write),
            ledger.figures(reply),
        )
        for reply in replies
    )
