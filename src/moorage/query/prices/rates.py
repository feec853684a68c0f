"""One model's prices over time, in whole picodollars so that sums are exact."""

from msgspec import Struct

PICO = 10**6  # picodollars in a microdollar; also picodollars a token for each dollar per million tokens
_DAY = 86_400_000


class Rates(Struct, frozen=True, array_like=True):
    """Prices in picodollars for each token or search. None means that the price is not known."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_1h: int | None = None
    web_search: int | None = None


class Period(Struct):
    """The prices that apply from a date and a time of day."""

    since: int  # milliseconds since the epoch
    time_of_day: int  # milliseconds after midnight, UTC
    tiers: list[tuple[int, Rates]]  # ascending; each applies to a context above that many tokens


class Schedule(Struct):
    periods: list[Period] = []  # in order of date, then of time of day; the last that has begun applies

    @classmethod
    def flat(cls, rates: Rates) -> "Schedule":
        return cls([Period(0, 0, [(-1, rates)])])

    def tier(self, time: int, context: int) -> tuple[int, Rates]:
        """Return the tier that applies at a time to a context of that many tokens, as its threshold and rates."""
        for period in reversed(self.periods):
            if period.since <= time and period.time_of_day <= time % _DAY:
                for tier in reversed(period.tiers):
                    if max(context, 0) > tier[0]:
                        return tier
        return -1, Rates()

    def at(self, time: int, context: int) -> Rates:
        return self.tier(time, context)[1]
