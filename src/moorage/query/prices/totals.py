"""Multiplying token counts by their rates."""

from collections.abc import Iterable, Sequence

from moorage.core.model import Totals
from moorage.query.prices.rates import PICO, Rates


def price(sums: Iterable[tuple[Rates, Sequence[int]]]) -> Totals:
    """Add up token counts, given in the ledger's column order, each at its own rates. The cost is rounded once."""
    totals = Totals()
    picodollars = estimated = 0
    for rates, (fresh, output, read, written, written_1h, searches, stated, estimated_output, uncounted) in sums:
        if estimated_output or uncounted:
            totals.estimated_output += estimated_output
            totals.uncounted_calls += uncounted
            estimated += estimated_output * (rates.output or 0)
        totals.input += fresh
        totals.output += output
        totals.cache_read += read
        totals.cache_write += written
        totals.total_tokens += fresh + output + read + written
        picodollars += searches * (rates.web_search or 0) + stated * PICO
        for tokens, rate in (
            (fresh, rates.input),
            (output, rates.output),
            (read, rates.cache_read),
            (written - written_1h, rates.cache_write),
            (written_1h, rates.cache_write_1h),
        ):
            if rate is None:
                totals.unpriced_tokens += tokens
            else:
                picodollars += tokens * rate
    totals.cost_micros = (picodollars + PICO // 2) // PICO
    if estimated:
        totals.estimated_cost_micros = (estimated + PICO // 2) // PICO
    return totals
