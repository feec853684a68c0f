import csv
import sys

import click
import msgspec

from moorage.cli import common, terminal
from moorage.cli.terminal import CYAN, Column
from moorage.core.model import Totals
from moorage.core.text import one_line
from moorage.platform.config import Config
from moorage.query.cost import GROUPS, CostReport, CostRow
from moorage.query.session_names import short_ids
from moorage.render import formatting
from moorage.services import usage
from moorage.services.context import Context

_FIGURES = ("INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "TOKENS", "API COST")
_BAR_WIDTHS = (8, 24)
_ROOMY = 100  # columns; in a narrower terminal, long keys take the place of the four kinds of tokens


@click.command()
@click.option("--by", type=click.Choice(GROUPS), default="day", show_default=True, help="What each row stands for.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, a row for each key.")
@common.filter_options
@common.reading_options
@common.json_option
def cost(by: str, as_csv: bool, as_json: bool) -> None:
    """Add up tokens, and what they cost at API prices, which a subscriber does not pay.

    Each reply counts once, at the price of its date, cache kind and context tier. Days are local, and a week is
    named after its Monday.
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    chosen = common.settings()
    with common.opened(chosen) as database:
        found = usage.cost_report(Context.of(database, chosen), by, common.filters(database))
        with database.read() as transaction:
            short = short_ids(transaction) if by == "session" else {}
    if as_json:
        terminal.emit(usage.as_result(found))
    elif as_csv:
        _print_csv(found, titled=by == "session")
    else:
        print_report(found, by, short)
    for shortfall in formatting.shortfalls(found.total) if as_csv else ():
        terminal.note(shortfall)
    if found.unpriced and not as_json:
        (terminal.note if as_csv else terminal.say)(unpriced_advice(found.unpriced, chosen))


def print_report(found: CostReport, by: str, short: dict[str, str]) -> None:
    if not found.rows:
        terminal.say("No tokens were used.")
        return
    room = terminal.width()
    brief = room is not None and room < _ROOMY and by in ("session", "project", "model")
    columns = [
        Column(by.upper(), shrinks=True, paths=by == "project"),
        *(Column(heading, right=True) for heading in _FIGURES[4 * brief :]),
    ]
    rows = [*found.rows, CostRow("Total", found.total)]
    texts = [[_label(row, short), *_figures(row.totals, exact=room is None)[4 * brief :]] for row in rows]
    if room is not None:
        used = sum(
            max(map(terminal.cells, column)) + 2 for column in zip([c.heading for c in columns], *texts, strict=True)
        )
        # With no price at all there is no cost to draw, so the bars stand for tokens.
        sizes = [row.totals.cost_micros if found.total.cost_micros else row.totals.total_tokens for row in found.rows]
        scale = min(max(room - used, _BAR_WIDTHS[0]), _BAR_WIDTHS[1]) / max(*sizes, 1)
        columns.append(Column("", style=CYAN))
        texts = [[*text, _bar(size * scale)] for text, size in zip(texts, [*sizes, 0], strict=True)]
    terminal.say(*terminal.table(columns, texts, total=True))
    terminal.say("", "Dollars are API prices, which a subscriber does not pay.")
    terminal.explain(formatting.shortfalls(found.total))


def unpriced_advice(unpriced: dict[str, int], chosen: Config) -> str:
    models = sorted(unpriced, key=lambda model: -unpriced[model])
    listed = ", ".join(f"{one_line(model)} ({unpriced[model]:,} tokens)" for model in models)
    return (
        f"Unpriced, and left out of the dollars: {listed}.\n"
        "Run `moorage prices update`, or put dollars per million tokens in\n"
        f"{one_line(terminal.home_relative(str(chosen.file)))}:\n"
        f"  [prices.{msgspec.json.encode(one_line(models[0])).decode()}]\n"
        + "\n".join(f"  {kind} = …" for kind in ("input", "output", "cache_read", "cache_write", "cache_write_1h"))
    )


def _label(row: CostRow, short: dict[str, str]) -> str:
    return f"{short[row.key]} {one_line(row.title or '', 50)}" if row.key in short else terminal.home_relative(row.key)


def _figures(totals: Totals, *, exact: bool) -> list[str]:
    counts = (totals.input, totals.output, totals.cache_read, totals.cache_write)
    figures = [f"{number:,}" if exact else formatting.compact(number) for number in counts]
    figures[1] += "+" * formatting.is_undercounted(totals)
    return [*figures, formatting.tokens(totals, exact=exact), formatting.dollars(totals)]


def _bar(length: float) -> str:
    whole, eighths = divmod(max(round(length * 8), int(length > 0)), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def _print_csv(found: CostReport, *, titled: bool) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    # What the counts lack comes last, so that the other columns keep their places.
    fields = Totals.__struct_encode_fields__
    split = fields.index("estimatedOutput")
    writer.writerow(["key", *fields[:split], "apiPriceDollars", *["title"] * titled, *fields[split:]])
    for row in found.rows:
        counts, dollars = msgspec.structs.astuple(row.totals), f"{row.totals.cost_micros / 10**6:.6f}"
        title = [_as_text(row.title or "")] * titled
        writer.writerow([_as_text(row.key), *counts[:split], dollars, *title, *counts[split:]])


def _as_text(key: str) -> str:
    """A cell that no spreadsheet takes for a formula, even one that splits on semicolons."""
    pieces = one_line(key).split(";")
    return ";".join("'" + piece if piece.lstrip(' "').startswith(tuple("=+-@＝＋－＠")) else piece for piece in pieces)
