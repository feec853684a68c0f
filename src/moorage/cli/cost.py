"""The `moorage cost` command."""

import os
import sys

import click
import msgspec
from msgspec.structs import replace

from moorage.cli import common, terminal
from moorage.cli.terminal import Column
from moorage.core.model import Totals
from moorage.core.text import one_line
from moorage.platform.config import Config
from moorage.query.cost import CODE_GROUPS, GROUPS, CostReport, CostRow
from moorage.query.session_names import short_ids
from moorage.render import formatting
from moorage.render.terminal_layout import CYAN, display_width
from moorage.services import usage
from moorage.services.context import Context
from moorage.services.session_refs import find
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow

_FIGURES = ("INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "TOKENS", "API COST")
_LONG_LABELS = ("session", "project", "model", *CODE_GROUPS)
_MIN_BAR_WIDTH = 8
_MAX_BAR_WIDTH = 24
_WIDE_TERMINAL = 100  # columns; a narrower terminal drops the four kinds of tokens to make room for long labels


@click.command("cost")
@click.argument("name", metavar="[SESSION]", required=False, shell_complete=common.complete_session)
@click.option(
    "--by",
    type=click.Choice([*GROUPS, *CODE_GROUPS]),
    help="Choose how the rows are grouped. Branches and commits are those of the current repository.  [default: day]",
)
@click.option("--explain", is_flag=True, help="Split the cost into its causes, and name the largest single items.")
@click.option("--session", "named", metavar="SESSION", help="The same as giving SESSION.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the report as CSV.")
@common.filter_options
@common.reading_options
@common.json_option
def cost_command(
    name: str | None, by: str | None, explain: bool, named: str | None, as_csv: bool, as_json: bool
) -> None:
    """Report the tokens used and their cost at API prices.

    If you have a subscription, this is not what you pay. Each reply is counted once, at the price that applied on its
    date to its kind of cache use and its context size. Days are in local time, and a week is labelled with the date of
    its Monday. With SESSION, only that session and its subagents are counted.
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    if explain and (by or as_csv):
        raise click.UsageError("--explain goes with neither --by nor --csv.")
    if name is not None and named is not None:
        raise click.UsageError("Name one session, not two.")
    name, by = named if name is None else name, by or "day"
    config = common.load_config()
    with common.open_store(config) as database:
        context, filters = Context.of(database, config), common.filters(database)
        with database.read() as transaction:
            abbreviations = short_ids(transaction) if by == "session" or explain else {}
            family = [] if name is None else _with_subagents(transaction, name)
        if family:
            filters = replace(filters, sessions=tuple(row.key for row in family))
        if explain:
            from moorage.cli.explain_views import print_explanation

            unpriced = print_explanation(context, filters, family[0].key if family else None, abbreviations, as_json)
            if unpriced and not as_json:
                terminal.say(unpriced_advice(unpriced, config))
            return
        if by in CODE_GROUPS:
            folders = [os.path.expanduser(common.project_option_value() or "."), os.getcwd()]
            report = usage.cost_in_repository(context, by, filters, folders)
        else:
            report = usage.cost_report(context, by, filters)
    if as_json:
        terminal.print_json(usage.as_result(report, with_titles=by == "commit"))
    elif as_csv:
        _print_csv(report, with_titles=by in ("session", "commit"))
        for shortfall in formatting.shortfalls(report.total):
            terminal.note(shortfall)
    else:
        if by == "commit":
            abbreviations = {row.key: row.key[:8] for row in report.rows if row.title is not None}
        print_report(report, by, abbreviations)
    if report.unpriced and not as_json:
        print_advice = terminal.note if as_csv else terminal.say
        print_advice(unpriced_advice(report.unpriced, config))


def _with_subagents(transaction: Transaction, name: str) -> list[SessionRow]:
    from moorage.query.sessions import with_subagents

    return with_subagents(transaction, find(transaction, name))


def print_report(report: CostReport, by: str, abbreviations: dict[str, str]) -> None:
    if not report.rows:
        terminal.say("No tokens were used.")
        return
    terminal_width = terminal.width()
    is_narrow = terminal_width is not None and terminal_width < _WIDE_TERMINAL and by in _LONG_LABELS
    first_figure = _FIGURES.index("TOKENS") if is_narrow else 0
    columns = [
        Column(by.upper(), shrinks=True, paths=by == "project"),
        *(Column(heading, right=True) for heading in _FIGURES[first_figure:]),
    ]
    rows = [*report.rows, CostRow("Total", report.total)]
    texts = [
        [_label(row, abbreviations), *_figures(row.totals, exact=terminal_width is None)[first_figure:]] for row in rows
    ]
    if terminal_width is not None:
        headings = [column.heading for column in columns]
        table_width = sum(max(map(display_width, cells)) + 2 for cells in zip(headings, *texts, strict=True))
        # With no price at all there is no cost to draw, so the bars stand for tokens.
        sizes = [row.totals.cost_micros if report.total.cost_micros else row.totals.total_tokens for row in report.rows]
        scale = min(max(terminal_width - table_width, _MIN_BAR_WIDTH), _MAX_BAR_WIDTH) / max(*sizes, 1)
        columns.append(Column("", style=CYAN))
        texts = [[*text, _bar(size * scale)] for text, size in zip(texts, [*sizes, 0], strict=True)]
    terminal.say(*terminal.table(columns, texts, has_total=True))
    terminal.say("", "Dollars are API prices, which a subscriber does not pay.")
    terminal.print_wrapped(formatting.shortfalls(report.total))


def unpriced_advice(unpriced: dict[str, int], config: Config) -> str:
    """Return a message that lists the models with no price, and says how to give them one."""
    models = sorted(unpriced, key=lambda model: -unpriced[model])
    model_list = ", ".join(f"{one_line(model)} ({unpriced[model]:,} tokens)" for model in models)
    return (
        f"Unpriced, and left out of the dollars: {model_list}.\n"
        "Run `moorage prices update`, or put dollars per million tokens in\n"
        f"{one_line(terminal.home_relative(str(config.file)))}:\n"
        f"  [prices.{msgspec.json.encode(one_line(models[0])).decode()}]\n"
        + "\n".join(f"  {kind} = …" for kind in ("input", "output", "cache_read", "cache_write", "cache_write_1h"))
    )


def _label(row: CostRow, abbreviations: dict[str, str]) -> str:
    return (
        f"{abbreviations[row.key]} {one_line(row.title or '', 50)}"
        if row.key in abbreviations
        else terminal.home_relative(row.key)
    )


def _figures(totals: Totals, *, exact: bool) -> list[str]:
    counts = (totals.input, totals.output, totals.cache_read, totals.cache_write)
    figures = [f"{number:,}" if exact else formatting.compact(number) for number in counts]
    if totals.uncounted_calls:
        figures = [f"{figure}+" if totals.total_tokens else "?" for figure in figures]
    elif totals.estimated_output:
        figures[1] += "+"
    return [*figures, formatting.tokens(totals, exact=exact), formatting.dollars(totals)]


def _bar(length: float) -> str:
    """Draw a bar of `length` cells, to the nearest eighth. Any length above zero is visible."""
    minimum = 1 if length > 0 else 0
    whole, eighths = divmod(max(round(length * 8), minimum), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def _print_csv(report: CostReport, *, with_titles: bool) -> None:
    import csv

    writer = csv.writer(sys.stdout, lineterminator="\n")
    # The fields about missing tokens come last, so that the other columns keep their positions.
    fields = Totals.__struct_encode_fields__
    split = fields.index("estimatedOutput")
    title_heading = ["title"] if with_titles else []
    writer.writerow(["key", *fields[:split], "apiPriceDollars", *title_heading, *fields[split:]])
    for row in report.rows:
        counts = msgspec.structs.astuple(row.totals)
        dollars = f"{row.totals.cost_micros / 10**6:.6f}"
        title = [_spreadsheet_safe(row.title or "")] if with_titles else []
        writer.writerow([_spreadsheet_safe(row.key), *counts[:split], dollars, *title, *counts[split:]])


def _spreadsheet_safe(text: str) -> str:
    """Escape a cell so that no spreadsheet treats it as a formula, even one that splits on semicolons."""
    pieces = one_line(text).split(";")
    return ";".join("'" + piece if piece.lstrip(' "').startswith(tuple("=+-@＝＋－＠")) else piece for piece in pieces)
