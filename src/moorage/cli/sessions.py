import click
import msgspec

from moorage.cli import common, terminal
from moorage.cli.terminal import CYAN, DIM, YELLOW, Column
from moorage.core.model import Filters
from moorage.core.text import count, one_line
from moorage.query import file_history
from moorage.query.session_names import short_ids
from moorage.query.sessions import Summary
from moorage.render import formatting
from moorage.services.context import Context
from moorage.services.sessions import as_result, list_sessions, summarise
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
    with common.opened(chosen) as database:
        context, filters = Context.of(database, chosen), common.filters(database)
        if path is not None:
            with database.read() as transaction:
                _print_touches(context, transaction, file_history.find(transaction, path, filters), limit, as_json)
        elif as_json:
            listed = list_sessions(context, filters, everything=everything, limit=limit)
            terminal.emit({"sessions": list(map(as_result, listed.summaries))})
        else:
            print_sessions(context, filters, everything=everything, limit=limit)


def print_sessions(context: Context, filters: Filters, *, everything: bool, limit: int | None) -> None:
    summaries = list_sessions(context, filters, everything=everything, limit=limit).summaries
    with context.database.read() as transaction:
        short = short_ids(transaction)
        more = kept.count(transaction, filters, everything=True) - len(summaries)
        has_any = kept.any_stored(transaction)
    if summaries:
        terminal.say(*terminal.table(_COLUMNS, [_row(each, short) for each in summaries]))
        if summaries[0].lifetime:
            terminal.note("Tokens and cost are those of that period.")
        if any(formatting.is_undercounted(each.totals) for each in summaries):
            terminal.note("A + marks figures that are known to be too low. `moorage cost` estimates by how much.")
    if more > 0:
        terminal.note(f"{count(more, 'more session')}{'' if everything else ' with --all'}.")
    elif not summaries and has_any:
        terminal.note("No session matches those filters.")


def _print_touches(
    context: Context, transaction: Transaction, found: list[file_history.Touched], limit: int | None, as_json: bool
) -> None:
    pairs = list(zip(summarise(context, transaction, [each.session for each in found[:limit]]), found, strict=False))
    if as_json:
        terminal.emit(
            {
                "sessions": [
                    msgspec.to_builtins(as_result(summary)) | {"file": touch.as_json()} for summary, touch in pairs
                ]
            }
        )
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
        short.get(row.id, row.id),
        row.agent,
        formatting.age(row.updated_at),
        formatting.tokens(summary.totals),
        formatting.dollars(summary.totals),
        label if "/" in label else terminal.fit(label, max((terminal.width() or 999) // 7, 12)),
        link + one_line(row.title or "(untitled)", 80),
    ]
