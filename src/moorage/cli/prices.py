import click

from moorage.cli import common, terminal
from moorage.cli.cost import unpriced_advice
from moorage.cli.terminal import Column
from moorage.core import times
from moorage.core.model import STATED, Filters
from moorage.core.text import count
from moorage.query.cost import UNKNOWN, report
from moorage.query.prices import PriceBook
from moorage.query.prices.rates import PICO, Rates
from moorage.store import ledger

_KINDS = {
    "input": "INPUT",
    "output": "OUTPUT",
    "cacheRead": "READ",
    "cacheWrite": "WRITE",
    "cacheWrite1h": "WRITE 1H",
}


@click.group(invoke_without_command=True)
@common.reading_options
@common.json_option
@click.pass_context
def prices(context: click.Context, as_json: bool) -> None:
    """Show today's price of each model in your history, in dollars per million tokens, at the lowest context tier."""
    if context.invoked_subcommand:
        return
    chosen = common.settings()
    book = PriceBook(chosen)
    with common.opened(chosen) as database, database.read() as transaction:
        schedules = book.schedules(each for each in ledger.price_keys(transaction).values() if each.variant != STATED)
        unpriced = report(transaction, book, "model", Filters()).unpriced
    rates = {(model, variant, schedule.at(times.now(), 0)) for (model, _, variant), schedule in schedules.items()}
    listed = [
        {"model": model or UNKNOWN, "variant": variant or None, "source": _source(book, model, now), **_dollars(now)}
        for model, variant, now in sorted(rates, key=str)
    ]
    if as_json:
        terminal.emit({"prices": listed})
    elif listed:
        columns = [Column("MODEL"), *(Column(kind, right=True) for kind in _KINDS.values())]
        rows = [
            [
                f"{each['model']} {each['variant'] or ''}",
                *("-" if each[kind] is None else f"{each[kind]:g}" for kind in _KINDS),
                str(each["source"] or "unpriced"),
            ]
            for each in listed
        ]
        terminal.say(
            *terminal.table([*columns, Column("SOURCE")], rows),
            "",
            "API prices, in dollars per million tokens. READ and WRITE are the cache's.",
        )
        if unpriced:
            terminal.say(unpriced_advice(unpriced, chosen))


@prices.command()
@click.option("--url", help="Fetch the list from here instead of from the genai-prices project.")
@common.json_option
def update(url: str | None, as_json: bool) -> None:
    """Fetch the current price list from the internet. Nothing about your history is sent."""
    from moorage.query.prices import catalog

    models = catalog.update(PriceBook(common.settings()).downloaded, url)
    if as_json:
        terminal.emit({"models": models})
    else:
        terminal.say(f"Fetched prices for {count(models, 'model')}. They apply to old history too.")


def _source(book: PriceBook, model: str, rates: Rates) -> str | None:
    return "config" if book.override(model) else None if rates == Rates() else "list"


def _dollars(rates: Rates) -> dict[str, float | None]:
    per_token = (rates.input, rates.output, rates.cache_read, rates.cache_write, rates.cache_write_1h)
    return {kind: None if rate is None else rate / PICO for kind, rate in zip(_KINDS, per_token, strict=True)}
