"""What sessions have cost up to this moment, without writing: the ledger, and what their files have gained since."""

import os
from contextlib import suppress

import msgspec
from msgspec import Struct

from moorage.agents.base.parser import FileRole
from moorage.core.model import Reply, SessionName, Totals
from moorage.ingest.parse import Cursor, JsonLinesParser
from moorage.query import cost
from moorage.query.prices import PriceBook, price
from moorage.store import ledger, machines, sessions, sources
from moorage.store.database import Transaction

_BLOCK = 2**20


class Wanted(Struct, frozen=True):
    agent: str
    id: str
    transcript: str | None


class Spent(Struct):
    totals: Totals
    title: str | None = None  # of the first session that has one


def so_far(transaction: Transaction, prices: PriceBook, groups: list[list[Wanted]]) -> list[Spent]:
    """For each group of sessions, their cost with their subagents'."""
    wanted = [each for group in groups for each in group]
    rows = sessions.with_descendants(transaction, [each.id for each in wanted])
    kept = cost.by_session(transaction, prices, [row.key for row in rows])
    own: dict[tuple[str, str | None], list[sessions.SessionRow]] = {}
    children: dict[tuple[str, str | None], list[sessions.SessionRow]] = {}
    for row in rows:
        own.setdefault((row.agent, row.id), []).append(row)
        if row.parent_kind == "subagent":
            children.setdefault((row.agent, row.parent_id), []).append(row)
    read = sources.transcripts_by_path(transaction, machines.own_name(transaction), list(kept))
    results = []
    for group in groups:
        family = [row for each in group for row in own.get((each.agent, each.id), ())]
        spent = Spent(Totals(), next((row.title for row in family if row.title), None))
        for row in family:
            family += [child for child in children.get((row.agent, row.id), ()) if child not in family]
            spent.totals += kept[row.key]
        for each in group:
            if replies := _since_last_sync(each, read):
                spent.totals += _priced(prices, ledger.unbilled_replies(transaction, replies))
        results.append(spent)
    return results


def _since_last_sync(wanted: Wanted, read: dict[str, sources.Generation]) -> list[Reply]:
    if not (path := wanted.transcript) or not path.endswith(".jsonl"):
        return []
    stored = read.get(path)
    size, saved = (stored.size, stored.cursor) if stored else (0, b"{}")
    with suppress(OSError, ValueError):
        if os.stat(path).st_size > size:
            cursor = msgspec.json.decode(saved, type=Cursor)
            parser = JsonLinesParser(FileRole(SessionName(wanted.agent, wanted.id), None), cursor, lambda *damage: None)
            with open(path, "rb") as file:
                file.seek(cursor.position.offset)
                while data := file.read(_BLOCK):
                    parser.feed(data)
                    parser.entries.clear()
            return parser.replies()
    return []


def _priced(prices: PriceBook, replies: list[Reply]) -> Totals:
    schedules = prices.schedules({ledger.PriceKey.of(reply) for reply in replies})
    return price(
        (
            schedules[ledger.PriceKey.of(r)].at(r.at or 0, r.input + r.cache_read + r.cache_write),
            ledger.figures(r),
        )
        for r in replies
    )
