"""Each model call's tokens, cost and latency, placed after what it said."""

from bisect import bisect_right
from collections.abc import Iterator

from msgspec.structs import asdict

from moorage.core.text import one_line
from moorage.query.prices import PriceBook, price
from moorage.render import formatting
from moorage.render.timeline.items import Billed, Item
from moorage.store import calls, ledger
from moorage.store.database import Transaction
from moorage.store.entries import EntryRow


def usage(transaction: Transaction, prices: PriceBook, session: int, rows: list[EntryRow], high: int) -> Iterator[Item]:
    replies, price_keys = ledger.at_entries(transaction, session, rows[0].seq, high), ledger.price_keys(transaction)
    schedules = prices.schedules(price_keys[reply.price_key] for reply in replies)
    measured = calls.latencies(transaction, session, [reply.key for reply in replies])
    seqs = [row.seq for row in rows]
    places = [bisect_right(seqs, reply.seq) - 1 for reply in replies]
    taken = set(places)
    for place, reply in zip(places, replies, strict=True):
        # Claude Code bills a reply at its first line, and Codex after its last.
        while place + 1 < len(rows) and place + 1 not in taken and _both_reply(rows[place], rows[place + 1]):
            place += 1
        price_key = price_keys[reply.price_key]
        totals = price([(schedules[price_key].at(reply.at, reply.context), reply.figures)])
        billed = Billed(**asdict(totals), model=price_key.model, copied=bool(reply.copied))
        if latency := measured.get(reply.key):
            billed.first_byte_ms, billed.duration_ms, billed.measured = latency.first_byte_ms, latency.duration_ms, True
        else:
            billed.duration_ms = _time_taken(rows, place)
        if billed.total_tokens or billed.cost_micros or billed.uncounted_calls:
            yield Item("usage", seqs[place], text=_in_words(billed), usage=billed)


def _both_reply(one: EntryRow, other: EntryRow) -> bool:
    return one.role == other.role == "assistant"


def _time_taken(rows: list[EntryRow], place: int) -> int | None:
    """From what the model was last given to the last that it said."""
    last = next((at for at in range(place, -1, -1) if rows[at].role != "tool"), 0)
    given = next((row for row in reversed(rows[:last]) if row.role != "assistant"), None)
    if rows[last].role == "assistant" and given and given.at and (ended := rows[last].at) and ended > given.at:
        return ended - given.at
    return None


def _in_words(billed: Billed) -> str:
    given = billed.input + billed.cache_read + billed.cache_write
    cached = f" ({billed.cache_read * 100 // given}% cached)" if billed.cache_read and given > 0 else ""
    likely = f" (an estimated {formatting.compact(billed.estimated_output)} more)" if billed.estimated_output else ""
    pieces = [f"{formatting.compact(given)} in{cached}", f"{formatting.compact(billed.output)} out{likely}"]
    if billed.uncounted_calls:
        pieces = ["no usage was given"]
    pieces.append("billed in the original" if billed.copied else formatting.dollars(billed, fine=True))
    if billed.duration_ms is not None:
        pieces.append("≈" * (not billed.measured) + formatting.seconds(billed.duration_ms))
    if billed.first_byte_ms is not None:
        pieces.append(f"first byte {formatting.seconds(billed.first_byte_ms)}")
    return " · ".join(filter(None, [*pieces, one_line(billed.model, 60)]))
