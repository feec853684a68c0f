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
    replies, tariffs = ledger.at_entries(transaction, session, rows[0].seq, high), ledger.tariffs(transaction)
    schedules = prices.schedules(tariffs[reply[4]] for reply in replies)
    measured = calls.latencies(transaction, session, [reply[1] for reply in replies])
    seqs = [row.seq for row in rows]
    places = [bisect_right(seqs, reply[0]) - 1 for reply in replies]
    taken = set(places)
    for place, (_, key, at, copied, tariff, *counts) in zip(places, replies, strict=True):
        # Claude Code bills a reply at its first line, and Codex after its last.
        while place + 1 < len(rows) and place + 1 not in taken and _both_reply(rows[place], rows[place + 1]):
            place += 1
        rates = schedules[tariffs[tariff]].at(at, counts[0] + counts[2] + counts[3])
        billed = Billed(**asdict(price([(rates, counts)])), model=tariffs[tariff][0], copied=bool(copied))
        billed.first_byte_ms, billed.duration_ms = measured.get(key) or (None, _time_taken(rows, place))
        billed.measured = key in measured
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
