import time
from collections.abc import Iterator
from itertools import chain

import click

from moorage.cli import common, terminal
from moorage.cli.pager import page
from moorage.core.errors import NotFound
from moorage.query.session_names import SessionRef, find
from moorage.services import results
from moorage.services.context import Context
from moorage.services.sessions import as_result, summarise
from moorage.services.show import calls_result, event_result, list_calls, one_call
from moorage.store import entries, sessions
from moorage.store.database import Database
from moorage.store.events import Event, Selection, read, read_paged, select
from moorage.store.sessions import SessionRow

_FOLLOW_FROM = 10
_POLL_SECONDS = 0.25


@click.command()
@common.session_argument
@click.option("--last", type=click.IntRange(0, 2**31), metavar="N", help="Only the last N entries.")
@click.option("--around", type=common.POSITIVE, metavar="SEQ", help="Only that entry, in full, and ten on each side.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing entries as they come; with --json, one a line.")
@click.option("--full", is_flag=True, help="Unfold thinking, and tool calls with their output.")
@click.option("--all", "bookkeeping", is_flag=True, help="Include the agent's bookkeeping lines.")
@click.option("--calls", "list_calls", is_flag=True, help="List the calls that the proxy recorded.")
@click.option(
    "--request", type=common.POSITIVE, metavar="N", help="Print that call's request; with --json, its reply too."
)
@click.option("--no-pager", is_flag=True, help="Print straight to the terminal.")
@common.reading_options
@common.json_option
def show(
    name: str,
    last: int | None,
    around: int | None,
    follow: bool,
    full: bool,
    bookkeeping: bool,
    list_calls: bool,
    request: int | None,
    no_pager: bool,
    as_json: bool,
) -> None:
    """Read a conversation. SESSION is its id, the start of its id, or its title."""
    if around is not None and (last is not None or follow):
        raise click.UsageError("--around goes with neither --last nor --follow.")
    selection = Selection(_FOLLOW_FROM if follow and last is None else last, around, bookkeeping=bookkeeping)
    chosen = common.settings()
    with common.opened(chosen) as database:
        if list_calls or request:
            return _show_calls(Context.of(database, chosen), SessionRef(name), request, as_json)
        with database.read() as transaction:
            session = find(transaction, name)
            [summary] = summarise(Context.of(database, chosen), transaction, [session])
            children = sessions.subagents(transaction, session)
            total = entries.count(transaction, session.key, bookkeeping=bookkeeping)
            oldest = entries.oldest(transaction, session.key, bookkeeping=bookkeeping)
            rows = select(transaction, session, selection)
        events = read_paged(database, session.agent, rows, whole_outputs=full and not as_json)
        batches = chain([events], _new(database, session, bookkeeping, common.catches_up(chosen)) if follow else ())
        if as_json and follow:
            for event in chain.from_iterable(batches):
                terminal.emit(event_result(event, with_payload=bookkeeping), indent=-1)
        elif as_json:
            listed = [event_result(event, with_payload=bookkeeping) for event in events]
            terminal.emit(results.Events(as_result(summary), listed, total, oldest))
        else:
            from moorage.cli.conversation_view import Renderer

            renderer = Renderer(session.cwd, full=full, focus=around)
            body = chain.from_iterable(map(renderer.render, batches))
            page(chain([renderer.heading(summary, children)], body), enabled=not (no_pager or follow))
    return None


def _show_calls(context: Context, ref: SessionRef, number: int | None, as_json: bool) -> None:
    from moorage.cli.calls import print_calls

    if number is None:
        listed = list_calls(context, ref)
        return terminal.emit(calls_result(listed)) if as_json else print_calls(listed)
    call = one_call(context, ref, number)
    if call.request is None and not as_json:
        why = "it repeats erased history" if call.dialect else "it only passed through"
        raise NotFound(f"the request of call {number} was not kept, because {why}")
    return terminal.emit(call if as_json else call.request)


def _new(database: Database, session: SessionRow, bookkeeping: bool, syncing: bool) -> Iterator[Iterator[Event]]:
    """Each batch of entries that arrives from now on."""
    seq = session.last_seq
    while True:
        time.sleep(_POLL_SECONDS)
        if syncing:
            common.report_problems(common.run_sync(database))
        with database.read() as transaction:
            events = list(read(transaction, session, Selection(after=seq, bookkeeping=bookkeeping)))
        if events:
            seq = events[-1].row.seq
            yield iter(events)
