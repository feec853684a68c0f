"""The `moorage erase` command."""

import os

import click

from moorage.cli import common, terminal
from moorage.core.errors import MoorageError, Unproven
from moorage.core.text import count, one_line
from moorage.platform.config import Config
from moorage.services.erase import sessions
from moorage.services.erase.sessions import Plan
from moorage.services.session_refs import find
from moorage.store.database import Database

_MAX_LISTED = 10


@click.command("erase")
@click.argument("names", nargs=-1, metavar="[SESSION]...", shell_complete=common.complete_session)
@click.option("--all", "everything", is_flag=True, help="Erase every session.")
@click.option(
    "--keep-shared",
    is_flag=True,
    help="Erase the sessions even if a fork shares their history. The fork keeps the part that it shares or needs.",
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@click.option("--dry-run", is_flag=True, help="Show what would be erased, without erasing anything.")
@common.everyone_option
@common.reading_options
@common.json_option
def erase_command(
    names: tuple[str, ...], everything: bool, keep_shared: bool, yes: bool, dry_run: bool, everyone: bool, as_json: bool
) -> None:
    """Remove sessions and their subagents from the store permanently.

    SESSION is a session's id, the start of its id, its whole title, or a run. The tokens that the sessions used still
    count in the cost totals.

    The agents' own files are not changed. A later sync does not bring the erased content back from them, unless you run
    `moorage sync --reimport PATH`.
    """
    if everything == bool(names):
        raise click.UsageError("Name the sessions to erase, or give --all.")
    config = common.load_config()
    with common.open_store(config) as database:
        with database.read() as transaction:
            named_sessions = [find(transaction, name, "title") for name in names]
            keys = None if everything else sessions.with_namesakes(transaction, named_sessions)
            plan = sessions.plan(transaction, keys, everyone=everyone)
        if not (keep_shared or dry_run):
            plan.refuse_if_shared()
        if dry_run and as_json:
            return terminal.print_json(plan.as_result())
        if dry_run:
            terminal.say(_preview(plan))
            if plan.shared_with and not keep_shared:
                terminal.say("Without --dry-run this would be refused. Erase those too, or give --keep-shared.")
            return None
        terminal.note(_preview(plan))
        if not yes:
            common.confirm("Erase for good?")
        erased = sessions.erase(database, keys, keep_shared=keep_shared, everyone=everyone)
        push_error = erase_copies(database, config)
    if as_json:
        terminal.print_json(erased.as_result())
    else:
        terminal.say(f"Erased {erased.amount}.")
    terminal.note(what_remains(erased, database))
    if error := erased.scrub_error or push_error:
        raise error
    return None


def erase_copies(database: Database, config: Config) -> Unproven | None:
    """Erase the copies on the team stores that were pushed to. Return an error to raise if one was unreachable."""
    from moorage.services.push.targets import forward_to_all_teams

    push_error = None
    for url, outcome in forward_to_all_teams(database, config):
        if isinstance(outcome, MoorageError):
            hint = "The next `moorage push` to it erases them, as does the server. `push URL --forget` gives it up."
            push_error = Unproven(f"{url} may still hold copies: {outcome.message}", hint=hint)
        elif outcome:
            terminal.note(f"Erased {count(outcome, 'copy', 'copies')} on {url}.")
    return push_error


def _preview(plan: Plan) -> str:
    rows = [
        f"{one_line(row.id)}  {row.agent}  {'(pinned) ' if row.pinned else ''}"
        + one_line(row.title or "(untitled)", 50)
        for row in plan.sessions
    ]
    entries = count(sum(row.event_count for row in plan.sessions), "entry", "entries")
    lines = [f"To erase: {plan.amount}, {entries}.", *_indented_list(rows)]
    if pinned := sum(row.pinned for row in plan.sessions[_MAX_LISTED:]):
        lines.append(f"Of those not listed, {pinned:,} {'is' if pinned == 1 else 'are'} pinned.")
    if plan.shared_with:
        lines += [
            "These other sessions share or need part of it, and would keep that part:",
            *_indented_list([one_line(row.id) for row in plan.shared_with]),
        ]
    if plan.origins:
        lines += [
            "It was copied from these sessions, which keep their own copy:",
            *_indented_list(list(map(one_line, plan.origins))),
        ]
    return "\n".join(lines)


def what_remains(erased: Plan, database: Database) -> str:
    """Return a message that lists what the erasure did not remove."""
    lines = ["The cost totals are kept."]
    if erased.read_error:
        lines.append(f"{one_line(erased.read_error)}.")
    if not database.scrubs:
        lines.append(
            "The rows are deleted, but PostgreSQL keeps old bytes until VACUUM FULL, and in its log and backups."
        )
    files = erased.agent_files
    places = files if len(files) <= _MAX_LISTED else sorted({os.path.dirname(path) + os.sep for path in files})
    if places:
        lines += [
            f"This left {count(len(files), 'file')} in the agents' own folders:",
            *_indented_list(_display_paths(places)),
        ]
    if erased.backups:
        lines += [
            "Backups, unfinished copies and work that was saved from worktrees remain:",
            *_indented_list(_display_paths(erased.backups)),
        ]
    return "\n".join(lines)


def _display_paths(paths: list[str]) -> list[str]:
    return [one_line(terminal.home_relative(path)) for path in paths]


def _indented_list(lines: list[str]) -> list[str]:
    """Indent the first few lines, and replace the rest with a count."""
    more = [f"and {len(lines) - _MAX_LISTED:,} more"] if len(lines) > _MAX_LISTED else []
    return [f"  {line}" for line in (*lines[:_MAX_LISTED], *more)]
