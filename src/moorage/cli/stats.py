import click

from moorage.cli import common, terminal
from moorage.cli.terminal import Column
from moorage.core.text import count, one_line
from moorage.query.prices import PriceBook
from moorage.query.session_names import short_ids
from moorage.query.stats import Tally, gather
from moorage.render import formatting

_OF_CALLS = ("CALLS", "FAILED")
_FIGURES = ("API COST", "CACHE HITS", *_OF_CALLS, "COMPACTIONS")


@click.command()
@click.option("-n", "--limit", type=common.POSITIVE, default=10, metavar="N", help="Rows in each table.  [default: 10]")
@common.filter_options
@common.reading_options
@common.json_option
def stats(limit: int, as_json: bool) -> None:
    """Count tool calls and their failures, cache hits and compactions, by project and model.

    It also lists the costliest sessions. It reads every tool call, so --since makes it quicker.
    """
    chosen = common.settings()
    with common.opened(chosen) as database, database.read() as transaction, terminal.counting("Reading") as shown:
        found = gather(transaction, PriceBook(chosen), common.filters(database), limit, shown)
        short = short_ids(transaction)
    if as_json:
        return terminal.emit(found.as_json())
    if not found.projects:
        return terminal.say("No tokens were used, and no tool was called.")
    costliest = {f"{short[row.id]} {one_line(row.title or '', 50)}": tally for row, tally in found.sessions}
    for heading, group in {
        "PROJECT": found.projects,
        "MODEL": found.models,
        "SESSION": costliest,
        "TOOL": found.tools,
    }.items():
        names = _OF_CALLS if heading == "TOOL" else _FIGURES
        columns = [
            Column(heading, shrinks=True, paths=heading == "PROJECT"),
            *(Column(name, right=True) for name in names),
        ]
        rows = [[terminal.home_relative(key), *map(_figures(tally).__getitem__, names)] for key, tally in group.items()]
        more = [f"and {count(len(rows) - limit, 'more row')}"] * (len(rows) > limit)
        terminal.say(*[*terminal.table(columns, rows[:limit]), *more, ""] * bool(rows))
    figures = ", ".join(f"{name.lower()} {figure}" for name, figure in _figures(found.total).items())
    terminal.say(f"In all: {figures.replace('api', 'API', 1)}.")
    return terminal.explain(formatting.shortfalls(found.total.totals))


def _figures(tally: Tally) -> dict[str, str]:
    spent = formatting.dollars(tally.summaries) if tally.summaries.total_tokens else "not recorded"
    figures = (
        formatting.dollars(tally.totals),
        _percent(tally.cache_hit_rate),
        f"{tally.calls:,}",
        _percent(tally.failure_rate),
        f"{tally.compactions:,} ({spent})" if tally.compactions or tally.summaries.total_tokens else "0",
    )
    return dict(zip(_FIGURES, figures, strict=True))


def _percent(share: float | None) -> str:
    return "-" if share is None else "<1%" if 0 < share < 0.005 else f"{share:.0%}"
