import os

import click

from moorage.cli import common, terminal
from moorage.core.errors import MoorageError, Unproven
from moorage.core.text import count, one_line
from moorage.platform.config import Config
from moorage.query.session_names import SessionRef, find
from moorage.services.erase import sessions
from moorage.services.erase.sessions import Plan
from moorage.store.database import Database

_LISTED = 10


@click.command()
@click.argument("names", nargs=-1, metavar="[SESSION]...", shell_complete=common.complete_session)
@click.option("--all", "everything", is_flag=True, help="Erase every session.")
@click.option("--keep-shared", is_flag=True, help="Let a fork that is not erased keep what it shares or needs.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@common.everyone_option
@common.reading_options
@common.json_option
def erase(
    names: tuple[str, ...], everything: bool, keep_shared: bool, yes: bool, dry_run: bool, everyone: bool, as_json: bool
) -> None:
    """Remove sessions and their subagents from the store, for good. Their tokens stay in the totals.

    SESSION is an id, the start of one, or a whole title. The agents' own files are left alone, and no sync brings
    the erased lines back from them, except `moorage sync --reimport PATH`.
    """
    if everything == bool(names):
        raise click.UsageError("Name the sessions to erase, or give --all.")
    with common.opened(chosen := common.settings()) as database:
        with database.read() as transaction:
            named = [find(transaction, SessionRef(name, "title")) for name in names]
            keys = None if everything else sessions.with_namesakes(transaction, named)
            plan = sessions.plan(transaction, keys, everyone=everyone)
        if not (keep_shared or dry_run):
            plan.refuse_if_shared()
        if dry_run and as_json:
            return terminal.emit(plan.as_result())
        if dry_run:
            terminal.say(_preview(plan))
            if plan.sharers and not keep_shared:
                terminal.say("Without --dry-run this would be refused. Erase those too, or give --keep-shared.")
            return None
        terminal.note(_preview(plan))
        if not yes:
            common.confirm("Erase for good?")
        done = sessions.erase(database, keys, keep_shared=keep_shared, everyone=everyone)
        unreached = erase_copies(database, chosen)
    if as_json:
        terminal.emit(done.as_result())
    else:
        terminal.say(f"Erased {done.amount}.")
    terminal.note(_what_remains(done, database))
    if unsure := done.unscrubbed or unreached:
        raise unsure
    return None


def erase_copies(database: Database, chosen: Config) -> Unproven | None:
    """Returns what to raise if a team's store could not be reached."""
    from moorage.services.push.targets import reach_copies

    unreached = None
    for url, outcome in reach_copies(database, chosen):
        if isinstance(outcome, MoorageError):
            hint = "The next `moorage push` to it erases them, as does the server. `push URL --forget` gives it up."
            unreached = Unproven(f"{url} may still hold copies: {outcome.message}", hint=hint)
        elif outcome:
            terminal.note(f"Erased {count(outcome, 'copy', 'copies')} on {url}.")
    return unreached


def _preview(plan: Plan) -> str:
    rows = [
        f"{one_line(row.id)}  {row.agent}  {'(pinned) ' * row.pinned}{one_line(row.title or '(untitled)', 50)}"
        for row in plan.sessions
    ]
    entries = count(sum(row.event_count for row in plan.sessions), "entry", "entries")
    lines = [f"To erase: {plan.amount}, {entries}.", *_some(rows)]
    if pinned := sum(row.pinned for row in plan.sessions[_LISTED:]):
        lines.append(f"Of those not listed, {pinned:,} {'is' if pinned == 1 else 'are'} pinned.")
    if plan.sharers:
        lines += [
            "These other sessions share or need part of it, and would keep that part:",
            *_some([one_line(r.id) for r in plan.sharers]),
        ]
    if plan.origins:
        lines += [
            "It was copied from these sessions, which keep their own copy:",
            *_some(list(map(one_line, plan.origins))),
        ]
    return "\n".join(lines)


def _what_remains(done: Plan, database: Database) -> str:
    lines = ["The cost totals are kept.", *([f"{one_line(done.unread)}."] if done.unread else [])]
    if not database.scrubs:
        lines.append(
            "The rows are deleted, but PostgreSQL keeps old bytes until VACUUM FULL, and in its log and backups."
        )
    files = done.agent_files
    places = files if len(files) <= _LISTED else sorted({os.path.dirname(path) + "/" for path in files})
    if places:
        lines += [
            f"This left {count(len(files), 'file')} in the agents' own folders:",
            *_some(_shown(places)),
        ]
    if done.backups:
        lines += [
            "Backups, unfinished copies and work that was saved from worktrees remain:",
            *_some(_shown(done.backups)),
        ]
    return "\n".join(lines)


def _shown(paths: list[str]) -> list[str]:
    return [one_line(terminal.home_relative(path)) for path in paths]


def _some(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _LISTED:,} more"] * (len(lines) > _LISTED)
    return [f"  {line}" for line in (*lines[:_LISTED], *more)]
