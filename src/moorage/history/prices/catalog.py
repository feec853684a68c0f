"""The price list of genai-prices: the one that it ships, and a newer one if the user has fetched it."""

import json
import warnings
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from genai_prices import types
from genai_prices.data_snapshot import DataSnapshot, get_snapshot
from genai_prices.update_prices import DEFAULT_UPDATE_URL

from moorage.errors import InvalidInput, MoorageError
from moorage.files import make_folder, replace_file
from moorage.history.prices.rates import PICO, Period, Rates, Schedule

_LARGEST_LIST = 64 * 2**20
_EPOCH = date(1970, 1, 1)


class Catalog:
    def __init__(self, downloaded: Path) -> None:
        self._snapshots = [get_snapshot()]
        try:
            self._snapshots.insert(0, _parse(downloaded.read_bytes()))
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            hint = "Run `moorage prices update` again, or delete that file to use the bundled prices."
            raise MoorageError(f"cannot read the price list {downloaded}: {error}", hint=hint) from None

    def schedule(self, model: str, provider: str, variant: str) -> Schedule:
        # The last two know names such as us.anthropic.claude-… and anthropic/claude-….
        providers = [provider or None, None, *(["aws"] if "." in model else []), *(["openrouter"] * ("/" in model))]
        for snapshot in self._snapshots:
            for provider_id in providers:
                try:
                    _, info = snapshot.find_provider_model(model, None, provider_id, None)
                except LookupError:
                    continue
                name, _, value = variant.partition("=")
                return _schedule(info, {name: value} if variant else None)
        return Schedule()


def update(downloaded: Path, url: str | None) -> int:
    """Fetch the current list, and keep it if it can be read. Returns how many models it has."""
    url = url or DEFAULT_UPDATE_URL
    if not url.startswith(("https://", "http://")):
        raise InvalidInput(f"{url!r} is not a web address", hint="It must start with https:// or http://.")
    try:
        with urlopen(Request(url, headers={"User-Agent": "moorage"}), timeout=30) as response:
            data = response.read(_LARGEST_LIST)
        snapshot = _parse(data)
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError):
            error.close()
        raise MoorageError(
            f"could not get prices from {url}: {getattr(error, 'reason', error)}",
            hint="The prices in use are unchanged. Try again later, or set a price in the config file.",
        ) from None
    make_folder(downloaded.parent)
    replace_file(downloaded, [data])
    return sum(len(provider.models) for provider in snapshot.providers)


def _parse(data: bytes) -> DataSnapshot:
    try:
        listed = json.loads(data)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about units that only a newer genai-prices knows; we use none of them
            # genai-prices reads a list only as it downloads one, so this is private; the version is pinned for it.
            providers = types._providers_from_raw(listed["providers"] if isinstance(listed, dict) else listed)
    except (ValueError, KeyError, TypeError, RecursionError):
        providers = []
    if not providers:
        raise ValueError("it is not a price list")
    return DataSnapshot(providers, from_auto_update=True)


def _schedule(info: types.ModelInfo, context: dict[str, str] | None) -> Schedule:
    """Ask the list for its prices at each moment when they can change."""
    conditions = [*(info.prices if isinstance(info.prices, list) else ()), *(info.price_variants or ())]
    days, clock = {_EPOCH}, {0}
    for constraint in (condition.constraint for condition in conditions):
        if isinstance(constraint, types.StartDateConstraint):
            days.add(constraint.start_date)
        elif isinstance(constraint, types.TimeOfDateConstraint):
            clock |= {_millis_of_day(constraint.start_time), _millis_of_day(constraint.end_time)}
    periods = []
    for day in sorted(days):
        midnight = datetime.combine(day, time(), UTC)
        for millis in sorted(clock):
            prices = info.get_prices(midnight + timedelta(milliseconds=millis), context)
            periods.append(Period(int(midnight.timestamp()) * 1000, millis, _tiers(prices)))
    return Schedule(periods)


def _millis_of_day(moment: time) -> int:
    return int(datetime.combine(_EPOCH, moment, moment.tzinfo or UTC).timestamp()) % 86_400 * 1000


def _tiers(prices: types.ModelPrice) -> list[tuple[int, Rates]]:
    listed = {key: price for key, price in vars(prices).items() if price is not None}
    # A cache that has no price of its own is billed as ordinary input.
    fresh = listed.get("input_mtok")
    written = listed.get("cache_write_mtok", fresh)
    per_token = [fresh, listed.get("output_mtok"), listed.get("cache_read_mtok", fresh), written]
    per_token.append(listed.get("cache_write_1h_mtok", written))
    starts = {tier.start for price in per_token if isinstance(price, types.TieredPrices) for tier in price.tiers}
    search = _rate(listed.get("web_searches_kcount"), 0)
    return [
        (above, Rates(*[_rate(price, above + 1) for price in per_token] + [search and search * 1000]))
        for above in sorted({-1, *starts})
    ]


def _rate(price: Decimal | types.TieredPrices | None, context: int) -> int | None:
    if isinstance(price, types.TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if context > tier.start), price.base)
    return None if price is None else round(price * PICO)
