"""The `moorage sessions` command."""

from typing import TYPE_CHECKING

import click
import msgspec

from moorage.cli import common, terminal
from moorage.cli.terminal import Column
from moorage.core.codec import replace_surrogates
from moorage.core.model import Filters
from moorage.core.text import count, one_line
from moorage.query import cost, pull_requests
from moorage.query.session_names import short_ids
from moorage.query.sessions import Summary
from moorage.render import formatting
from moorage.render.terminal_layout import CYAN, DIM, YELLOW, truncate
from moorage.services.context import Context
from moorage.services.sessions import Size, as_result, largest_sessions, list_sessions, size_of, summarise
from moorage.store import git_branches, sessions
from moorage.store.database import Transaction

if TYPE_CHECKING:
    from moorage.query.file_history import FileUse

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


@click.command("sessions")
@click.option("--all", "everything", is_flag=True, help="List every session, including subagents and empty sessions.")
@click.option("-n", "--limit", type=common.POSITIVE, metavar="N", help=f"List at most N sessions.  [default: {_LIMIT}]")
@click.option(
    "--file",
    "path",
    type=common.PathType(),
    help="List only sessions whose tool calls read, changed or mentioned this file.",
)
@click.option(
    "--commit", "revision", metavar="REV", help="List the sessions behind a commit, or a range such as main..HEAD."
)
@click.option("--branch", metavar="NAME", help="List only sessions that worked on this git branch.")
@click.option(
    "--sort", type=click.Choice(["recent", "cost", "tokens"]), help="Choose what comes first.  [default: recent]"
)
@common.filter_options
@common.reading_options
@common.json_option
def sessions_command(
    everything: bool,
    limit: int | None,
    path: str | None,
    revision: str | None,
    branch: str | None,
    sort: str | None,
    as_json: bool,
) -> None:
    """List sessions, newest first.

    Each session's tokens and cost do not include those of its subagents. With --since or --until, only the sessions
    that were active in that period are listed, with their tokens and cost for that period.
    """
    if revision is not None and (path is not None or sort):
        raise click.UsageError("--commit lists the likeliest session first, and goes with neither --file nor --sort.")
    config = common.load_config()
    limit = limit or (None if everything else _LIMIT)
    size: Size | None = "cost" if sort == "cost" else "tokens" if sort == "tokens" else None
    with common.open_store(config) as database:
        context = Context.of(database, config)
        filters = common.filters(database)
        if branch is not None:
            with database.read() as transaction:
                filters = git_branches.narrowed(transaction, filters, replace_surrogates(branch))
        if revision is not None:
            from moorage.cli.commit_views import print_sessions_behind

            print_sessions_behind(context, revision, filters, limit, as_json)
        elif path is not None:
            from moorage.query import file_history

            common.index_library_entries(database)
            with database.read() as transaction:
                uses = file_history.find(transaction, path, filters)
                if size:
                    totals = cost.by_session(transaction, context.prices, [use.session.key for use in uses])
                    uses.sort(key=lambda use: size_of(totals[use.session.key], size), reverse=True)
                _print_touches(context, transaction, uses, limit, as_json)
        elif as_json:
            summaries = _listed(context, filters, everything, limit, size)
            terminal.print_json({"sessions": list(map(as_result, summaries))})
        else:
            print_sessions(context, filters, everything=everything, limit=limit, size=size)


def _listed(
    context: Context, filters: Filters, everything: bool, limit: int | None, size: Size | None
) -> list[Summary]:
    if size:
        return largest_sessions(context, filters, size, everything=everything, limit=limit)
    return list_sessions(context, filters, everything=everything, limit=limit).summaries


def print_sessions(
    context: Context, filters: Filters, *, everything: bool, limit: int | None, size: Size | None = None
) -> None:
    summaries = _listed(context, filters, everything, limit, size)
    with context.database.read() as transaction:
        abbreviations = short_ids(transaction, [summary.row.id for summary in summaries])
        unlisted = sessions.count(transaction, filters, everything=True) - len(summaries)
        has_any = sessions.any_stored(transaction)
    if summaries:
        terminal.say(*terminal.table(_COLUMNS, [_row(summary, abbreviations) for summary in summaries]))
        if summaries[0].lifetime:
            terminal.note("Tokens and cost are those of that period.")
        if any(formatting.is_undercounted(summary.totals) for summary in summaries):
            terminal.note("A + marks figures that are known to be too low. `moorage cost` says what is missing.")
    if unlisted > 0:
        terminal.note(f"{count(unlisted, 'more session')}{'' if everything else ' with --all'}.")
    elif not summaries and has_any:
        terminal.note("No session matches those filters.")


def _print_touches(
    context: Context, transaction: Transaction, touches: "list[FileUse]", limit: int | None, as_json: bool
) -> None:
    """Print the sessions that used a file, for --file."""
    summaries = summarise(context, transaction, [touch.session for touch in touches[:limit]])
    pairs = list(zip(summaries, touches, strict=False))
    if as_json:
        results = [msgspec.to_builtins(as_result(summary)) | {"file": touch.as_json()} for summary, touch in pairs]
        terminal.print_json({"sessions": results})
    elif not touches:
        terminal.note("No tool call names that file. `moorage search NAME` finds one in any folder.")
    else:
        abbreviations = short_ids(transaction, [summary.row.id for summary in summaries])
        rows = [
            [
                abbreviations[summary.row.id],
                summary.row.agent,
                formatting.age(touch.at),
                touch.action,
                str(touch.seq),
                _row(summary, abbreviations)[-1],
            ]
            for summary, touch in pairs
        ]
        columns = [*_COLUMNS[:3], Column("FILE WAS"), Column("ENTRY", right=True), _COLUMNS[-1]]
        terminal.say(*terminal.table(columns, rows))
        unlisted = len(touches) - len(rows)
        more = f"{count(unlisted, 'more session')} with --all. " if unlisted > 0 else ""
        terminal.note(one_line(f"{more}To jump there: moorage show {rows[0][0]} --around {rows[0][4]}"))


def _row(summary: Summary, abbreviations: dict[str, str]) -> list[str]:
    row = summary.row
    label = summary.project_label or ""
    title_prefix = ""
    if summary.is_stale:
        title_prefix += f"({row.machine} is stale) "
    if row.is_prompts_only:
        title_prefix += "(prompts only) "
    if row.user:
        title_prefix += f"{row.user}: "
    if summary.pull_requests:
        title_prefix += f"(PR {', '.join(map(pull_requests.label, summary.pull_requests[:3]))}) "
    if row.parent_id:
        title_prefix += f"↳ {row.parent_kind}: "
    return [
        abbreviations.get(row.id, row.id),
        row.agent,
        formatting.age(row.updated_at),
        formatting.tokens(summary.totals),
        formatting.dollars(summary.totals),
        label if "/" in label else truncate(label, max((terminal.width() or 999) // 7, 12)),
        title_prefix + one_line(row.title or "(untitled)", 80),
    ]
