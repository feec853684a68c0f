import click

from moorage.cli import common, terminal
from moorage.cli.terminal import CYAN, DIM, YELLOW, Column
from moorage.core.model import Filters
from moorage.core.text import count, one_line
from moorage.query import file_history
from moorage.query.prices import PriceBook
from moorage.query.sessions import Summary, short_ids
from moorage.render import formatting
from moorage.services.active_sessions import summarise
from moorage.store import sessions as kept
from moorage.store.database import Transaction

_LIMIT = 30
_COLUMNS = (
    Column("ID", style=YELLOW),
    Column("AGENT"),
    Column("AGE", right=True, style=DIM),
    Column("TOKENS", right=True),
    Column("API COST", right=True),
    Column("PROJECT", style=CYAN, shrinks=True),
    Column("TITLE", shrinks=True),
)


@click.command()
@click.option("--all", "everything", is_flag=True, help="List every session, subagents and empty ones included.")
@click.option("-n", "--limit", type=common.POSITIVE, metavar="N", help=f"List at most N.  [default: {_LIMIT}]")
@click.option("--file", "path", type=click.Path(), help="Only those whose tool calls read, changed or named that file.")
@common.filter_options
@common.reading_options
@common.json_option
def sessions(everything: bool, limit: int | None, path: str | None, as_json: bool) -> None:
    """List sessions, newest first. A session's tokens and cost are its own, without its subagents'.

    With --since or --until, it lists those that were active in that period, with their tokens and cost in it.
    """
    chosen = common.settings()
    limit = limit or (None if everything else _LIMIT)
    with common.opened(chosen) as database, database.read() as transaction:
        filters = common.filters(transaction)
        if path is not None:
            _print_touches(
                transaction, PriceBook(chosen), file_history.find(transaction, path, filters), limit, as_json
            )
        elif as_json:
            rows = kept.newest(transaction, filters, everything=everything, limit=limit)
            summaries = summarise(transaction, PriceBook(chosen), rows, filters=filters)
            terminal.emit({"sessions": [each.as_json() for each in summaries]})
        else:
            print_sessions(transaction, PriceBook(chosen), filters, everything=everything, limit=limit)


def print_sessions(
    transaction: Transaction, prices: PriceBook, filters: Filters, *, everything: bool, limit: int | None
) -> None:
    rows = kept.newest(transaction, filters, everything=everything, limit=limit)
    if rows:
        short, summaries = short_ids(transaction), summarise(transaction, prices, rows, filters=filters)
        terminal.say(*terminal.table(_COLUMNS, [_row(each, short) for each in summaries]))
        if summaries[0].lifetime:
            terminal.note("Tokens and cost are those of that period.")
        if any(formatting.is_undercounted(each.totals) for each in summaries):
            terminal.note("A + marks figures that are known to be too low. `moorage cost` estimates by how much.")
    more = kept.count(transaction, filters, everything=True) - len(rows)
    if more:
        terminal.note(f"{count(more, 'more session')}{'' if everything else ' with --all'}.")
    elif not rows and kept.any_kept(transaction):
        terminal.note("No session matches those filters.")


def _print_touches(
    transaction: Transaction, prices: PriceBook, found: list[file_history.Touched], limit: int | None, as_json: bool
) -> None:
    pairs = list(zip(summarise(transaction, prices, [each.session for each in found[:limit]]), found, strict=False))
    if as_json:
        terminal.emit({"sessions": [summary.as_json() | {"file": touch.as_json()} for summary, touch in pairs]})
    elif not found:
        terminal.note("No tool call names that file. `moorage search NAME` finds one in any folder.")
    else:
        short = short_ids(transaction)
        rows = [
            [
                short[each.row.id],
                each.row.agent,
                formatting.age(touch.at),
                touch.action,
                str(touch.seq),
                _row(each, short)[-1],
            ]
            for each, touch in pairs
        ]
        terminal.say(
            *terminal.table([*_COLUMNS[:3], Column("FILE WAS"), Column("ENTRY", right=True), _COLUMNS[-1]], rows)
        )
        more = f"{count(len(found) - len(rows), 'more session')} with --all. " * (len(found) > len(rows))
        terminal.note(one_line(f"{more}To jump there: moorage show {rows[0][0]} --around {rows[0][4]}"))


def _row(summary: Summary, short: dict[str, str]) -> list[str]:
    row, label = summary.row, summary.project_label or ""
    link = f"({row.machine} is stale) " * summary.is_stale + f"{row.user}: " * bool(row.user)
    link += f"↳ {row.parent_kind}: " if row.parent_id else ""
    return [
        short[row.id],
        row.agent,
        formatting.age(row.updated_at),
        formatting.tokens(summary.totals),
        formatting.dollars(summary.totals),
        label if "/" in label else terminal.fit(label, max((terminal.width() or 999) // 7, 12)),
        link + one_line(row.title or "(untitled)", 80),
    ]
