"""What tokens cost: the user's overrides first, then the price list."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec
from msgspec import Struct

from moorage.config import Config, PriceOverride
from moorage.files import make_folder, replace_file
from moorage.history.prices.rates import PICO, Rates, Schedule
from moorage.model import STATED, Totals
from moorage.store.ledger import Tariff


class _Memo(Struct):
    """Schedules that were looked up before. Loading the price list takes longer than all the rest of `cost`."""

    stamp: str
    schedules: dict[str, Schedule] = {}


class PriceBook:
    def __init__(self, config: Config) -> None:
        self.downloaded = config.home / "prices.json"
        self._overrides = {model.lower(): rates for model, rates in config.settings.prices.items()}
        self._memo_file = config.home / "prices-memo.json"
        self._memo: _Memo | None = None

    def schedules(self, wanted: Iterable[Tariff]) -> dict[Tariff, Schedule]:
        """A schedule for each; that of a model with no price is empty."""
        memo = self._memo = self._memo or self._load_memo()
        found, missing = {}, []
        for tariff in wanted:
            if tariff[2] == STATED:
                found[tariff] = Schedule.flat(Rates(0, 0, 0, 0, 0, 0))
            elif override := self.override(tariff[0]):
                found[tariff] = _flat(override)
            elif (schedule := memo.schedules.get("\n".join(tariff))) is not None:
                found[tariff] = schedule
            else:
                missing.append(tariff)
        if missing:
            from moorage.history.prices.catalog import Catalog

            catalog = Catalog(self.downloaded)
            for tariff in missing:
                found[tariff] = memo.schedules["\n".join(tariff)] = catalog.schedule(*tariff)
            with suppress(OSError):  # without the memo, the next call is only slower
                make_folder(self._memo_file.parent)
                replace_file(self._memo_file, [msgspec.json.encode(memo)])
        return found

    def override(self, model: str) -> PriceOverride | None:
        return self._overrides.get(model.lower() or "unknown")

    def _load_memo(self) -> _Memo:
        spec = find_spec("genai_prices")
        bundled = Path(spec.origin or "").with_name("data.py") if spec else Path()
        stamp = " ".join(map(_file_stamp, (bundled, self.downloaded, Path(__file__).with_name("catalog.py"))))
        with suppress(OSError, ValueError):
            memo = msgspec.json.decode(self._memo_file.read_bytes(), type=_Memo)
            if memo.stamp == stamp:
                return memo
        return _Memo(stamp)


def price(sums: Iterable[tuple[Rates, Sequence[int]]]) -> Totals:
    """Total some counts, in the ledger's order, each at its rates. The cost is rounded once."""
    totals, picodollars = Totals(), 0
    for rates, (fresh, output, read, written, hour, searches, stated) in sums:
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
            (written - hour, rates.cache_write),
            (hour, rates.cache_write_1h),
        ):
            if rate is None:
                totals.unpriced_tokens += tokens
            else:
                picodollars += tokens * rate
    totals.cost_micros = (picodollars + PICO // 2) // PICO
    return totals


def _flat(override: PriceOverride) -> Schedule:
    dollars = msgspec.structs.astuple(override)
    return Schedule.flat(Rates(*(None if rate is None else round(rate * PICO) for rate in dollars)))


def _file_stamp(path: Path) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return "none"
    return f"{status.st_size}:{status.st_mtime_ns}"
