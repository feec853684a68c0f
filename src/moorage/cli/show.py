"""The `moorage show` command."""

import time
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import click
import msgspec

from moorage.cli import common, terminal
from moorage.cli.pager import page
from moorage.core import times
from moorage.core.errors import NotFound
from moorage.core.text import count, one_line
from moorage.platform import paths
from moorage.query.session_names import SessionRef, find
from moorage.services import show_results
from moorage.services.context import Context
from moorage.services.session_refs import resolve_in
from moorage.services.sessions import as_result, summarise
from moorage.services.show import calls_result, event_result, list_calls, one_call, session_digest
from moorage.store import entries, sessions
from moorage.store.database import Database
from moorage.store.events import Event, Selection, read, read_paged
from moorage.store.sessions import SessionRow

if TYPE_CHECKING:
    from moorage.services.code_results import Changes

_ENTRIES_BEFORE_FOLLOWING = 10
_POLL_SECONDS = 0.25


@click.command("show")
@common.session_argument
@click.option(
    "--brief",
    is_flag=True,
    help="Show only the prompts, the final answers, the files and the commands, shortened to about two pages. "
    "With --full, nothing is shortened.",
)
@click.option(
    "--since", metavar="DATE", help="Show only the entries from this date on, such as 2026-03-01, 2h, 7d or today."
)
@click.option("--last", type=click.IntRange(0, 2**31), metavar="N", help="Show only the last N entries.")
@click.option(
    "--around",
    type=common.POSITIVE,
    metavar="SEQ",
    help="Show only the entry with this number, in full, and the ten entries on each side of it.",
)
@click.option(
    "-f",
    "--follow",
    is_flag=True,
    help="Keep printing new entries as they arrive. With --json, each entry is printed on its own line.",
)
@click.option("--full", is_flag=True, help="Show the model's thinking, tool calls and tool output in full.")
@click.option(
    "--all",
    "bookkeeping",
    is_flag=True,
    help="Include the agent's bookkeeping entries, which are not part of the conversation.",
)
@click.option(
    "--diff",
    "show_diff",
    is_flag=True,
    help="Print only the net change that the session and its subagents made to files.",
)
@click.option("--calls", "show_calls", is_flag=True, help="List the session's model calls that the proxy recorded.")
@click.option(
    "--request",
    type=common.POSITIVE,
    metavar="N",
    help="Print the request of recorded call N. With --json, print its reply too.",
)
@click.option("--no-pager", is_flag=True, help="Print directly to the terminal, without a pager.")
@common.reading_options
@common.json_option
def show_command(
    name: str,
    brief: bool,
    since: str | None,
    last: int | None,
    around: int | None,
    follow: bool,
    full: bool,
    bookkeeping: bool,
    show_diff: bool,
    show_calls: bool,
    request: int | None,
    no_pager: bool,
    as_json: bool,
) -> None:
    """Print a session's conversation.

    SESSION is a session's id, the start of its id, or its title. A whole session is followed by its commits and the
    files that it changed.
    """
    if around is not None and (last is not None or follow):
        raise click.UsageError("--around goes with neither --last nor --follow.")
    if since is not None and (around or show_calls or request):
        raise click.UsageError("--since goes with none of --around, --calls and --request.")
    if brief and (last is not None or around or follow or bookkeeping or show_calls or request):
        raise click.UsageError("Of the options that choose what to show, --brief goes only with --since and --full.")
    is_part = last is not None or around is not None or since is not None or follow
    if show_diff and (is_part or brief or bookkeeping or show_calls or request):
        raise click.UsageError("--diff goes with no other option that chooses what to show.")
    start = None if since is None else times.parse_bound(since)
    if follow and last is None and start is None:
        last = _ENTRIES_BEFORE_FOLLOWING
    selection = Selection(last, around, bookkeeping=bookkeeping, since=start)
    config = common.load_config()
    with common.open_store(config) as database:
        ref = resolve_in(database, name)
        if show_calls or request:
            return _show_calls(Context.of(database, config), ref, request, as_json)
        if show_diff:
            return _show_diff(database, ref, as_json, no_pager)
        if brief:
            digest = session_digest(Context.of(database, config), ref, since=start, whole=full)
            return terminal.print_json(digest) if as_json else page(_digest_lines(digest), enabled=not no_pager)
        with database.read() as transaction:
            session = find(transaction, ref)
            [summary] = summarise(Context.of(database, config), transaction, [session])
            subagents = sessions.subagents(transaction, session)
            total = entries.count(transaction, session.key, bookkeeping=bookkeeping) if as_json else 0
            oldest = entries.oldest(transaction, session.key, bookkeeping=bookkeeping)
        events = read_paged(database, session, selection, whole_outputs=full and not as_json)
        batches = chain(
            [events],
            _poll_new_entries(database, session, bookkeeping, common.syncs_before_reading(config)) if follow else (),
        )
        if as_json and follow:
            for event in chain.from_iterable(batches):
                terminal.print_json(event_result(event, with_payload=bookkeeping), indent=-1)
        elif as_json:
            event_results = [event_result(event, with_payload=bookkeeping) for event in events]
            result = show_results.Events(as_result(summary), event_results, total, oldest)
            fields = {} if is_part else msgspec.to_builtins(_changes(database, session))
            terminal.print_json(_with_fields(result, fields))
        else:
            from moorage.cli.conversation_view import Renderer

            renderer = Renderer(session.cwd, full=full, focus=around)
            body = chain.from_iterable(map(renderer.render, batches))
            ending = () if is_part else _changes_lines(database, session, full)
            page(
                chain([renderer.heading(summary, subagents)], body, ending),
                enabled=not (no_pager or follow),
                is_live=follow,
            )
    return None


def _with_fields(result: show_results.Events, more: dict[str, object]) -> dict[str, object]:
    """Return a result's JSON with more fields. Its events are not copied, because they may be very large."""
    fields = {field.encode_name: getattr(result, field.name) for field in msgspec.structs.fields(result)}
    return {name: value for name, value in fields.items() if value is not msgspec.UNSET} | more


def _changes(database: Database, session: SessionRow) -> "Changes":
    from moorage.services.commits import changes_of

    common.index_library_entries(database)
    with database.read() as transaction:
        return changes_of(transaction, session, paths.current_folder())


def _changes_lines(database: Database, session: SessionRow, full: bool) -> Iterator[str]:
    from moorage.cli.commit_views import changes_lines

    for line in changes_lines(_changes(database, session), full=full):
        yield f"{line}\n"


def _show_diff(database: Database, ref: SessionRef, as_json: bool, no_pager: bool) -> None:
    from moorage.cli.commit_views import diff_lines
    from moorage.services.commits import diff_of

    common.index_library_entries(database)
    with database.read() as transaction:
        diff = diff_of(transaction, find(transaction, ref))
    if as_json:
        terminal.print_json(diff)
    elif diff.files:
        page((f"{line}\n" for line in diff_lines(diff)), enabled=not no_pager)
    else:
        terminal.note("Its transcript shows no change to any file.")


def _digest_lines(digest: show_results.Digest) -> Iterator[str]:
    from moorage.render.digest import model, text

    session = digest.session
    facts = (session.agent, session.id, session.project_label, count(session.event_count, "entry", "entries"))
    yield one_line(session.title or "(untitled)") + "\n"
    yield one_line(" · ".join(filter(None, facts))) + "\n\n"
    for line in text.lines(model.Digest(digest.turns, digest.files, digest.commands, digest.left_out)):
        yield line + "\n"
    if not digest.turns:
        yield "There is nothing to show.\n"


def _show_calls(context: Context, ref: SessionRef, number: int | None, as_json: bool) -> None:
    from moorage.cli.calls import print_calls

    if number is None:
        calls = list_calls(context, ref)
        return terminal.print_json(calls_result(calls)) if as_json else print_calls(calls)
    call = one_call(context, ref, number)
    if call.request is None and not as_json:
        reason = "it repeats erased history" if call.dialect else "it only passed through"
        raise NotFound(f"the request of call {number} was not kept, because {reason}")
    return terminal.print_json(call if as_json else call.request)


def _poll_new_entries(
    database: Database, session: SessionRow, bookkeeping: bool, should_sync: bool
) -> Iterator[Iterator[Event]]:
    """Yield each batch of entries that arrives from now on."""
    seq = session.last_seq
    while True:
        time.sleep(_POLL_SECONDS)
        if should_sync:
            common.report_problems(common.run_sync(database))
        with database.read() as transaction:
            events = list(read(transaction, session, Selection(after=seq, bookkeeping=bookkeeping)))
        if events:
            seq = events[-1].row.seq
            yield iter(events)
