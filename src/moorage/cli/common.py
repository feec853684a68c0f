"""The options that many commands share, and helpers that open the store and sync it before it is read."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from moorage import store
from moorage.agents import AGENTS
from moorage.cli import terminal
from moorage.core.errors import InvalidInput, MoorageError, Refused, StorageError
from moorage.core.model import Filters, Problem
from moorage.core.text import count, one_line
from moorage.indexes import projects
from moorage.ingest import watched_folders
from moorage.ingest.path_owners import default_locations
from moorage.ingest.progress import Report, WaitLimit
from moorage.ingest.sync import sync, upgrade_if_free
from moorage.platform.config import CAPTURE_IS_OFF, Config, load
from moorage.platform.paths import expand_home
from moorage.query import lost_calls
from moorage.query.filters import FilterText, resolve
from moorage.render.formatting import staleness
from moorage.store import hosts, sessions
from moorage.store.database import Database, JobLocked, Transaction

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_F = TypeVar("_F", bound=Callable[..., Any])
_PROBLEMS_SHOWN, _PROBLEMS_SHOWN_PER_FILE = 50, 10

POSITIVE = click.IntRange(1, 2**31)


class PathType(click.Path):
    """A path on this machine, which may start with `~`, since the shells of Windows pass that on as it is."""

    def convert(
        self, value: str | os.PathLike[str], param: click.Parameter | None, ctx: click.Context | None
    ) -> str | bytes | os.PathLike[str]:
        return super().convert(expand_home(value), param, ctx)


def _save_in_context(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value is not None and value is not False:
        context.meta[str(parameter.name)] = value


def _shared_option(*names: str, **settings: Any) -> Callable[[_F], _F]:
    """Declare an option that is read with `_option_value`, and is not passed to the command's function."""
    return click.option(*names, expose_value=False, callback=_save_in_context, **settings)


def _option_value(name: str) -> Any:
    """Return a shared option's value, whether it was given before or after the subcommand."""
    context = click.get_current_context()
    return context.meta.get(name, context.find_root().params.get(name))


def store_option(command: _F) -> _F:
    return _shared_option(
        "--store", metavar="TARGET", help="Use this store (a file or a PostgreSQL URL) instead of your own."
    )(command)


def reading_options(command: _F) -> _F:
    """Add --store and --no-sync to a command."""
    return store_option(
        _shared_option("--no-sync", is_flag=True, help="Do not sync new history from the agents' files first.")(command)
    )


def json_option(command: _F) -> _F:
    return click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")(command)


def everyone_option(command: _F) -> _F:
    text = "On a team's store, include other people's sessions as well as your own."
    return click.option("--everyone", is_flag=True, help=text)(command)


def upstream_option(command: _F) -> _F:
    text = (
        "Forward one API's requests to this base URL instead of the usual one. "
        "DIALECT is anthropic, openai or gemini. This option can be repeated."
    )
    return click.option("--upstream", multiple=True, metavar="DIALECT=URL", help=text)(command)


def filter_options(command: _F) -> _F:
    for name, metavar, text in (
        ("--until", "DATE", "Include only activity up to this date, including the whole of that day."),
        (
            "--since",
            "DATE",
            "Include only activity from this date on, such as 2026-03-01, 2026-03, 7d, monday or 'last week'.",
        ),
        ("--machine", "NAME", "Include only sessions from the machine with this name."),
        ("--user", "NAME", "Include only this user's sessions."),
        ("--project", "NAME", "Include only this project. Give its name or any folder in it."),
        ("--agent", "NAME", "Include only the sessions of one of `moorage agents`, or of library or proxy."),
    ):
        complete = _complete_agent if name == "--agent" else None
        command = _shared_option(name, metavar=metavar, help=text, shell_complete=complete)(command)
    return command


def session_argument(command: _F) -> _F:
    return click.argument("name", metavar="SESSION", shell_complete=complete_session)(command)


def store_option_value() -> str | None:
    """Return the value of --store, if it was given."""
    target: str | None = _option_value("store")
    return target


def project_option_value() -> str | None:
    """Return the value of --project as it was typed, if it was given."""
    typed: str | None = _option_value("project")
    return typed


def load_config() -> Config:
    target = store_option_value()
    if target == "":
        raise InvalidInput("--store is empty", hint="Name a store, or leave the option out to use your own.")
    return load(target)


def filters(database: Database) -> Filters:
    """Return the filters that the command line gives."""
    with database.read() as transaction:
        return _resolved_filters(transaction)


def _resolved_filters(transaction: Transaction) -> Filters:
    options = FilterText(*map(_option_value, FilterText.__struct_fields__))
    resolved = resolve(transaction, options)
    labels = projects.labels(transaction) if resolved.projects == () else {}
    if labels:
        from difflib import get_close_matches

        nearest = get_close_matches(options.project or "", list(labels.values()), 3, 0)
        terminal.note(
            one_line(f"moorage: no project is called {options.project!r}; the nearest are {', '.join(nearest)}")
        )
    return resolved


def filter_text() -> str:
    """Return the filter options in the syntax of the filter box in `top`."""
    values = {name: _option_value(name) for name in FilterText.__struct_fields__}
    return " ".join(
        f'{name}:"{value}"' if " " in value else f"{name}:{value}" for name, value in values.items() if value
    )


def sync_requested() -> bool:
    """Return whether --no-sync was left out."""
    return not _option_value("no_sync")


def syncs_before_reading(config: Config) -> bool:
    """Return whether to sync before reading. A store named by --store or MOORAGE_STORE is never synced implicitly."""
    return config.named_store is None and config.history_enabled and sync_requested()


def warn_if_history_disabled(config: Config) -> None:
    if not config.history_enabled:
        terminal.note(f"moorage: {CAPTURE_IS_OFF}")


def print_notes(database: Database) -> None:
    """Print and clear the messages that the database has queued for the user."""
    while database.notes:
        terminal.note(f"moorage: {database.notes.pop()}")


def confirm(question: str) -> None:
    """Ask a yes-or-no question, and raise Refused unless the answer is yes."""
    sys.stdout.flush()
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline(100) if sys.stdin else b""
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    if answer.strip().lower() not in (b"y", b"yes"):
        raise Refused("not confirmed, so nothing was changed", hint=None if answer else "In a script, pass --yes.")


def connect(config: Config) -> Database:
    """Connect to the store. If there is none and nothing will be synced, use an empty one in memory instead."""
    uses_real_store = config.named_store is not None or syncs_before_reading(config) or config.has_store
    return store.connect(config.store if uses_real_store else ":memory:", create=config.named_store is None)


@contextmanager
def open_store(config: Config) -> Iterator[Database]:
    """Open the store for a command that reads it, first syncing whatever the agents have written since."""
    with closing(connect(config)) as database:
        print_notes(database)
        warn_if_history_disabled(config)
        if lost := lost_calls.take(config.home):
            terminal.note(f"moorage: {lost_calls.describe(lost)}")
        _catch_up(database, config)
        with database.read() as transaction:
            if config.settings.sync.hosts:
                for host in hosts.stale(transaction):
                    if host.name in config.settings.sync.hosts:
                        terminal.note(f"moorage: {staleness(host)}")
            if not sessions.any_stored(transaction):
                from moorage.store import tombstones

                explain_empty_store(config, was_erased=tombstones.any_erased(transaction))
        yield database


def _catch_up(database: Database, config: Config) -> None:
    """Sync or upgrade the store if possible.

    An obstacle such as a full disk or a suspended sync is only a warning, so that stored history can still be read.
    """
    progress = SyncProgress(can_time_out=True)
    try:
        with database.waiting_briefly():
            if syncs_before_reading(config) and not database.member:
                synced = watched_folders.ask(config.home, database)
                report = sync(database, progress=progress, synced_folders=synced)
                progress.line.clear()  # or the first problem would be printed on the end of the bar
                report_problems(report)
            else:
                upgrade_if_free(database, progress)
        return
    except JobLocked:
        cause = "another sync, which may be suspended, has the store"
    except StorageError as error:
        cause = str(error)
    finally:
        progress.line.clear()
        print_notes(database)
    terminal.note(f"moorage: could not catch up, so the latest history may be missing: {cause}")


def run_sync(database: Database, paths: Sequence[Path] = (), *, reimport: bool = False) -> Report:
    """Sync with a progress display, waiting for any other sync to finish first."""
    progress = SyncProgress()
    try:
        return sync(database, paths, reimport=reimport, progress=progress)
    finally:
        progress.line.clear()
        print_notes(database)


def index_library_entries(database: Database) -> None:
    """Bring the indexes up to date with what the library has written. A failure is only a warning."""
    from moorage.indexes import words

    if warning := words.catch_up_briefly(database):
        terminal.note(f"moorage: {warning}")


def build_vectors(database: Database) -> None:
    """Give new history its vectors, if search by meaning is on. A failure is only a warning."""
    from moorage.store import vectors

    with database.read() as transaction:
        if not vectors.model(transaction):
            return
    from moorage.services import semantic

    try:
        with terminal.session_progress("Embedding") as on_progress:
            semantic.catch_up(database, on_progress)
    except MoorageError as error:
        terminal.note(f"moorage: search by meaning was not brought up to date: {error}")


def describe_problem(problem: Problem) -> str:
    return one_line(str(problem))


def report_problems(report: Report) -> None:
    by_path: dict[str, list[Problem]] = {}
    for problem in report.problems:
        by_path.setdefault(problem.path, []).append(problem)
    lines: list[str] = []
    for first, *others in by_path.values():
        if len(others) < _PROBLEMS_SHOWN_PER_FILE:
            lines += map(describe_problem, (first, *others))
        else:  # a file of garbage must not push the other files' problems out of the list
            lines.append(f"{describe_problem(first)}; and {len(others):,} more in this file (see `sync --problems`)")
    for line in lines[:_PROBLEMS_SHOWN]:
        terminal.note(line)
    more = len(lines) - _PROBLEMS_SHOWN
    if more > 0:
        terminal.note(f"and {count(more, 'more problem')}; `moorage sync --problems` lists all that were ever found")


def explain_empty_store(config: Config, looked_in: Sequence[Path] | None = None, *, was_erased: bool) -> None:
    """Tell the user that the store has no history: that it was erased, or else where Moorage looks for it."""
    if was_erased:
        terminal.note(
            "The history in this store has been erased, and a sync does not bring it back.\n"
            "To store an erased session again from its agent's file, run `moorage sync --reimport PATH`."
        )
        return
    if looked_in is None and config.named_store:
        lines = ["No history in the store that was named. Only `moorage sync` adds to it."]
    else:
        skipped = looked_in is None and not syncs_before_reading(config)
        lines = [f"No history {'kept. A sync looks' if skipped else 'found. Looked'} in:"]
        lines += [f"  {folder}" for folder in looked_in or default_locations()]
    terminal.note("\n".join([*lines, "To see Moorage at work on samples, run `moorage demo`."]))


class SyncProgress(WaitLimit):
    """Shows a sync's progress on stderr. With `can_time_out`, it waits only briefly for another sync."""

    def __init__(self, *, can_time_out: bool = False) -> None:
        super().__init__()
        self.line = terminal.ProgressLine("Syncing")
        self._can_time_out = can_time_out
        self._has_waited = False

    def waiting(self) -> None:
        if self._can_time_out:
            super().waiting()
        elif not self._has_waited:
            terminal.note("Waiting for another sync to finish…")
        self._has_waited = True

    def reading(self, done: int, total: int) -> None:
        self.line.label = "Syncing"
        self.line.unit = "MB"
        self.line.show(done, total)

    def rereading(self, done: int, total: int) -> None:
        self.line.label = "Reading old history anew"
        self.line.unit = "sessions"
        self.line.show(done, total)


def _complete_agent(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    return [name for name in (*AGENTS, "library") if name.startswith(prefix)]


def store_being_completed(context: click.Context) -> str:
    """Return the store that the partly typed command line refers to, for tab completion."""
    return load(context.meta.get("store") or context.find_root().params.get("store")).store


def complete_session(context: click.Context, parameter: click.Parameter, prefix: str) -> "list[CompletionItem]":
    from click.shell_completion import CompletionItem

    try:
        target = store_being_completed(context)
        with closing(store.connect(target, create=False)) as database, database.read() as transaction:
            rows = sessions.newest(transaction, Filters(), everything=bool(prefix), limit=None)
    except MoorageError:
        return []
    # The shell inserts a completion without quoting it, so offer only ids that have no special characters.
    safe_rows = (
        row for row in rows if row.id.startswith(prefix) and row.id.replace("-", "").replace("_", "").isalnum()
    )
    return [CompletionItem(row.id, help=one_line(row.title or "", 60)) for row in safe_rows][:200]
