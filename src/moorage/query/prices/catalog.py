"""The price list of genai-prices: the bundled one, and a newer one if the user has fetched it."""

import json
import re
import warnings
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from genai_prices import types
from genai_prices.data_snapshot import DataSnapshot, get_snapshot
from genai_prices.update_prices import DEFAULT_UPDATE_URL
from pydantic import ConfigDict, TypeAdapter

from moorage.core.errors import InvalidInput, MoorageError
from moorage.platform.files import make_folder, replace_file
from moorage.query.prices.rates import PICO, Period, Rates, Schedule

_LARGEST_LIST = 64 * 2**20
_EPOCH = date(1970, 1, 1)
# LiteLLM puts one of these in front of a model's name. Each stands for a provider in the price list.
_ROUTES = {
    **{name: name for name in ("anthropic", "openai", "azure", "openrouter", "deepseek", "groq", "mistral")},
    "gemini": "google",
    "vertex_ai": "google",
    "bedrock": "aws",
    "xai": "x-ai",
    "litellm": "",
}
_US_ONLY = Decimal("1.1")  # what Anthropic multiplies every token's price by for `inference_geo: "us"`


_DEFERRED = ConfigDict(defer_build=True, arbitrary_types_allowed=True)
_PROVIDERS = TypeAdapter(list[types.Provider], config=_DEFERRED)
_PRICES = TypeAdapter(dict[str, Decimal | types.TieredPrices | None], config=_DEFERRED)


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
        """Return a model's prices over time, or an empty schedule if it is not listed."""
        context = dict(pair.partition("=")[::2] for pair in variant.split(";") if "=" in pair)
        factor = _US_ONLY if context.pop("geo", None) == "us" else Decimal(1)
        info = self._find(model, provider)
        # OpenCode names fast mode after the model. The list would match that name to the ordinary model.
        if model.endswith("-fast") and not (info and "fast" in info.id):
            info = self._find(model.removesuffix("-fast"), provider)
            context = {"speed": "fast"} if "claude" in model else {"service_tier": "priority"}
        if (
            info
            and context
            and not any(_applies(listed_variant, context) for listed_variant in info.price_variants or ())
        ):
            info = self._find_fast_mode(info) if context == {"speed": "fast"} else None
            context = {}
        return _schedule(info, context, factor) if info else Schedule()

    def _find(self, model: str, provider: str) -> types.ModelInfo | None:
        providers = [provider or None, None]
        if "." in model:  # such as us.anthropic.claude-…
            providers.append("aws")
        if "/" in model:  # such as anthropic/claude-…
            providers.append("openrouter")
        for snapshot in self._snapshots:
            for provider_id in providers:
                with suppress(LookupError):
                    return snapshot.find_provider_model(model, None, provider_id, None)[1]
        route, _, name = model.partition("/")
        return self._find(name, _ROUTES[route]) if name and route in _ROUTES else None

    def _find_fast_mode(self, info: types.ModelInfo) -> types.ModelInfo | None:
        """Find a model's fast mode under a gateway's name for it, which is the only place some are listed."""
        fast = self._find("anthropic/" + re.sub(r"(?<=\d)-(?=\d)", ".", info.id) + "-fast", "openrouter")
        return fast if fast and "fast" in fast.id else None


def update(downloaded: Path, url: str | None) -> int:
    """Fetch the current price list, and save it if it can be parsed. Return how many models it has."""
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
        document = json.loads(data)
        document = document["providers"] if isinstance(document, dict) else document
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about units that only a newer genai-prices knows; we use none of them
            providers = _PROVIDERS.validate_python([_prepare_provider(provider) for provider in document])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        providers = []
    if not providers:
        raise ValueError("it is not a price list")
    return DataSnapshot(providers, from_auto_update=True)


def _prepare_provider(provider: dict[str, Any]) -> dict[str, Any]:
    """Prepare a provider for validation. Its extractors read providers' answers, which Moorage does itself."""
    return provider | {"extractors": None, "models": list(map(_with_prices, provider["models"]))}


def _with_prices(priced: dict[str, Any]) -> dict[str, Any]:
    """Build the price objects of a model, a dated price or a variant."""
    prices = priced["prices"]
    if isinstance(prices, list):
        built = priced | {"prices": list(map(_with_prices, prices))}
    else:
        built = priced | {"prices": types.ModelPrice(**_PRICES.validate_python(prices))}
    if variants := priced.get("price_variants"):
        built["price_variants"] = list(map(_with_prices, variants))
    return built


def _applies(variant: types.PriceVariant, context: dict[str, str]) -> bool:
    return all(context.get(name) == value for name, value in variant.when.items())


def _schedule(info: types.ModelInfo, context: dict[str, str], factor: Decimal) -> Schedule:
    """Build a schedule by asking the list for its prices at each moment when they can change."""
    conditions = [*(info.prices if isinstance(info.prices, list) else ()), *(info.price_variants or ())]
    days = {_EPOCH}
    times_of_day = {0}
    for constraint in (condition.constraint for condition in conditions):
        if isinstance(constraint, types.StartDateConstraint):
            days.add(constraint.start_date)
        elif isinstance(constraint, types.TimeOfDateConstraint):
            times_of_day |= {_millis_of_day(constraint.start_time), _millis_of_day(constraint.end_time)}
    # A variant's first date is when it was added to the list, not when it began to cost more.
    constraints = [variant.constraint for variant in info.price_variants or () if _applies(variant, context)]
    start_dates = [limit.start_date for limit in constraints if isinstance(limit, types.StartDateConstraint)]
    listed_from = min(start_dates) if start_dates and len(start_dates) == len(constraints) else _EPOCH
    periods = []
    for day in sorted(days):
        midnight = datetime.combine(day, time(), UTC)
        for millis in sorted(times_of_day):
            moment = midnight + timedelta(milliseconds=millis)
            if day < listed_from:
                later = datetime.combine(listed_from, moment.timetz())
                tiers = _tiers(info.get_prices(later, context), factor * _price_ratio(info, later, moment))
            else:
                tiers = _tiers(info.get_prices(moment, context), factor)
            periods.append(Period(int(midnight.timestamp()) * 1000, millis, tiers))
    return Schedule(periods)


def _price_ratio(info: types.ModelInfo, one: datetime, other: datetime) -> Decimal:
    """Return the factor between a model's ordinary prices at those two times."""
    before, after = (_rate(vars(info.get_prices(moment)).get("output_mtok"), 0) for moment in (one, other))
    return Decimal(after) / before if before and after else Decimal(1)


def _millis_of_day(moment: time) -> int:
    return int(datetime.combine(_EPOCH, moment, moment.tzinfo or UTC).timestamp()) % 86_400 * 1000


def _tiers(prices: types.ModelPrice, factor: Decimal) -> list[tuple[int, Rates]]:
    """Return the rates of each tier, with the context size above which they apply."""
    listed = {key: price for key, price in vars(prices).items() if price is not None}
    # A cache that has no price of its own is billed as ordinary input.
    fresh = listed.get("input_mtok")
    written = listed.get("cache_write_mtok", fresh)
    per_token = [fresh, listed.get("output_mtok"), listed.get("cache_read_mtok", fresh), written]
    per_token.append(listed.get("cache_write_1h_mtok", written))
    starts = {tier.start for price in per_token if isinstance(price, types.TieredPrices) for tier in price.tiers}
    search = _rate(listed.get("web_searches_kcount"), 0)
    return [
        (above, Rates(*[_rate(price, above + 1, factor) for price in per_token] + [search and search * 1000]))
        for above in sorted({-1, *starts})
    ]


def _rate(price: Decimal | types.TieredPrices | None, context: int, factor: Decimal = Decimal(1)) -> int | None:
    if isinstance(price, types.TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if context > tier.start), price.base)
    return None if price is None else round(price * factor * PICO)
