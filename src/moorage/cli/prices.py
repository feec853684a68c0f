"""The `moorage prices` command."""

import click

from moorage.cli import common, terminal
from moorage.cli.cost import unpriced_advice
from moorage.cli.terminal import Column
from moorage.core import times
from moorage.core.model import STATED, Filters
from moorage.core.text import count
from moorage.query.cost import UNKNOWN, report
from moorage.query.prices.book import PriceBook
from moorage.query.prices.rates import PICO, Rates
from moorage.store import ledger

_KINDS = {
    "input": "INPUT",
    "output": "OUTPUT",
    "cacheRead": "READ",
    "cacheWrite": "WRITE",
    "cacheWrite1h": "WRITE 1H",
}


@click.group("prices", invoke_without_command=True)
@common.reading_options
@common.json_option
@click.pass_context
def prices_command(context: click.Context, as_json: bool) -> None:
    """Show the current price of each model in your history.

    Prices are in dollars per million tokens. If a model's price depends on the size of the context, the price for the
    smallest size is shown.
    """
    if context.invoked_subcommand:
        return
    config = common.load_config()
    book = PriceBook(config)
    with common.open_store(config) as database, database.read() as transaction:
        schedules = book.schedules(key for key in ledger.price_keys(transaction).values() if key.variant != STATED)
        unpriced = report(transaction, book, "model", Filters()).unpriced
    rates = {(model, variant, schedule.at(times.now(), 0)) for (model, _, variant), schedule in schedules.items()}
    price_list = [
        {
            "model": model or UNKNOWN,
            "variant": variant or None,
            "source": _source(book, model, current),
            **_dollars(current),
        }
        for model, variant, current in sorted(rates, key=str)
    ]
    if as_json:
        terminal.print_json({"prices": price_list})
    elif price_list:
        columns = [Column("MODEL"), *(Column(kind, right=True) for kind in _KINDS.values())]
        rows = [
            [
                f"{price['model']} {price['variant'] or ''}",
                *("-" if price[kind] is None else f"{price[kind]:g}" for kind in _KINDS),
                str(price["source"] or "unpriced"),
            ]
            for price in price_list
        ]
        terminal.say(
            *terminal.table([*columns, Column("SOURCE")], rows),
            "",
            "API prices, in dollars per million tokens. READ and WRITE are the cache's.",
        )
        if unpriced:
            terminal.say(unpriced_advice(unpriced, config))


@prices_command.command()
@click.option("--url", help="Download the price list from this URL instead of from the genai-prices project.")
@common.json_option
def update(url: str | None, as_json: bool) -> None:
    """Download the current price list.

    This uses the internet, but sends nothing about your history.
    """
    from moorage.query.prices import catalog

    models = catalog.update(PriceBook(common.load_config()).downloaded, url)
    if as_json:
        terminal.print_json({"models": models})
    else:
        terminal.say(f"Fetched prices for {count(models, 'model')}. They apply to old history too.")


def _source(book: PriceBook, model: str, rates: Rates) -> str | None:
    """Return where a model's price comes from, or None if it has no price."""
    if book.override(model):
        return "config"
    return None if rates == Rates() else "list"


def _dollars(rates: Rates) -> dict[str, float | None]:
    per_token = (rates.input, rates.output, rates.cache_read, rates.cache_write, rates.cache_write_1h)
    return {kind: None if rate is None else rate / PICO for kind, rate in zip(_KINDS, per_token, strict=True)}
