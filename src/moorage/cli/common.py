"""What the commands share: their options, and opening the store caught up."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from moorage import store
from moorage.agents import AGENTS
from moorage.cli import terminal
from moorage.core.errors import InvalidInput, MoorageError, Refused, StorageError
from moorage.core.model import Filters, Problem
from moorage.core.text import count, one_line
from moorage.indexes import projects
from moorage.ingest.discovery import default_locations
from moorage.ingest.progress import Report, WaitLimit
from moorage.ingest.sync import sync, upgrade_if_free
from moorage.platform import config
from moorage.platform.config import CAPTURE_IS_OFF, Config
from moorage.query import lost_calls
from moorage.query.filters import FilterText, resolve
from moorage.render.formatting import staleness
from moorage.store import hosts, sessions
from moorage.store.database import Database, JobLocked, Transaction

_F = TypeVar("_F", bound=Callable[..., Any])
_PROBLEMS_SHOWN = 50

POSITIVE = click.IntRange(1, 2**31)


def _remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value is not None and value is not False:
        context.meta[str(parameter.name)] = value


def _shared(*names: str, **settings: Any) -> Callable[[_F], _F]:
    return click.option(*names, expose_value=False, callback=_remember, **settings)


def _given(name: str) -> Any:
    """A shared option's value, be it typed before or after the subcommand."""
    context = click.get_current_context()
    return context.meta.get(name, context.find_root().params.get(name))


def store_option(command: _F) -> _F:
    return _shared("--store", metavar="TARGET", help="Use this store instead of your own.")(command)


def reading_options(command: _F) -> _F:
    return store_option(
        _shared("--no-sync", is_flag=True, help="Do not catch up with the agents' files first.")(command)
    )


def json_option(command: _F) -> _F:
    return click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")(command)


def everyone_option(command: _F) -> _F:
    text = "On a team's store, take other people's sessions too."
    return click.option("--everyone", is_flag=True, help=text)(command)


def upstream_option(command: _F) -> _F:
    text = "Send anthropic, openai or gemini requests to that base URL, not the one that they would have gone to."
    return click.option("--upstream", multiple=True, metavar="DIALECT=URL", help=text)(command)


def filter_options(command: _F) -> _F:
    for name, metavar, text in (
        ("--until", "DATE", "Only up to then; a day is included whole."),
        ("--since", "DATE", "Only from then on: 2026-03-01, 20260301, 7d, today."),
        ("--machine", "NAME", "Only what was synced on that machine."),
        ("--user", "NAME", "Only that user's sessions."),
        ("--project", "NAME", "Only that project: its name, or any folder in it."),
        ("--agent", "NAME", f"Only that agent: {', '.join(AGENTS)}, library or proxy."),
    ):
        complete = _complete_agent if name == "--agent" else None
        command = _shared(name, metavar=metavar, help=text, shell_complete=complete)(command)
    return command


def session_argument(command: _F) -> _F:
    return click.argument("name", metavar="SESSION", shell_complete=complete_session)(command)


def typed_store() -> str | None:
    target: str | None = _given("store")
    return target


def settings() -> Config:
    target = typed_store()
    if target == "":
        raise InvalidInput("--store is empty", hint="Name a store, or leave the option out to use your own.")
    return config.load(target)


def filters(database: Database) -> Filters:
    """Return the filters that the command line gives."""
    with database.read() as transaction:
        return _resolved_filters(transaction)


def _resolved_filters(transaction: Transaction) -> Filters:
    typed = FilterText(*map(_given, FilterText.__struct_fields__))
    found = resolve(transaction, typed)
    if found.projects == () and (known := projects.labels(transaction)):
        from difflib import get_close_matches

        near = get_close_matches(typed.project or "", list(known.values()), 3, 0)
        terminal.note(one_line(f"moorage: no project is called {typed.project!r}; the nearest are {', '.join(near)}"))
    return found


def typed_filter() -> str:
    """The filter options, as they are typed in `top`."""
    given = [(name, value) for name in FilterText.__struct_fields__ if (value := _given(name))]
    return " ".join(f'{name}:"{value}"' if " " in value else f"{name}:{value}" for name, value in given)


def wants_catching_up() -> bool:
    return not _given("no_sync")


def catches_up(chosen: Config) -> bool:
    return chosen.named_store is None and chosen.history_enabled and wants_catching_up()


def mention_if_off(chosen: Config) -> None:
    if not chosen.history_enabled:
        terminal.note(f"moorage: {CAPTURE_IS_OFF}")


def pass_on_notes(database: Database) -> None:
    while database.notes:
        terminal.note(f"moorage: {database.notes.pop()}")


def confirm(question: str) -> None:
    """Returns only on a yes."""
    sys.stdout.flush()
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline(100) if sys.stdin else b""
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    if answer.strip().lower() not in (b"y", b"yes"):
        raise Refused("not confirmed, so nothing was changed", hint=None if answer else "In a script, pass --yes.")


def connect(chosen: Config) -> Database:
    """No store is made only to find it empty."""
    exists = chosen.named_store is not None or catches_up(chosen) or chosen.has_store
    return store.connect(chosen.store if exists else ":memory:", create=chosen.named_store is None)


@contextmanager
def opened(chosen: Config) -> Iterator[Database]:
    """The store, with all that the agents have written since it was last used."""
    with closing(connect(chosen)) as database:
        pass_on_notes(database)
        mention_if_off(chosen)
        if lost := lost_calls.take(chosen.home):
            terminal.note(f"moorage: {lost_calls.describe(lost)}")
        _catch_up(database, chosen)
        with database.read() as transaction:
            for host in hosts.stale(transaction) if chosen.settings.sync.hosts else ():
                if host.name in chosen.settings.sync.hosts:
                    terminal.note(f"moorage: {staleness(host)}")
            if not sessions.any_stored(transaction):
                explain_emptiness(chosen)
        yield database


def _catch_up(database: Database, chosen: Config) -> None:
    """Whatever stands in the way, such as a full disk or a suspended sync, what is kept can still be read."""
    progress = ShownProgress(gives_up=True)
    try:
        with database.waiting_briefly():
            if catches_up(chosen):
                report_problems(sync(database, progress=progress))
            else:
                upgrade_if_free(database, progress)
        return
    except JobLocked:
        cause = "another sync, which may be suspended, has the store"
    except StorageError as error:
        cause = str(error)
    finally:
        progress.line.clear()
        pass_on_notes(database)
    terminal.note(f"moorage: could not catch up, so the latest history may be missing: {cause}")


def run_sync(database: Database, paths: Sequence[Path] = (), *, reimport: bool = False) -> Report:
    progress = ShownProgress()
    try:
        return sync(database, paths, reimport=reimport, progress=progress)
    finally:
        progress.line.clear()
        pass_on_notes(database)


def describe(problem: Problem) -> str:
    return one_line(str(problem))


def report_problems(report: Report) -> None:
    for problem in report.problems[:_PROBLEMS_SHOWN]:
        terminal.note(describe(problem))
    if (more := len(report.problems) - _PROBLEMS_SHOWN) > 0:
        terminal.note(f"and {count(more, 'more problem')}; `moorage sync --problems` lists all that were ever found")


def explain_emptiness(chosen: Config, looked_in: Sequence[Path] | None = None) -> None:
    if looked_in is None and chosen.named_store:
        lines = ["No history in the store that was named. Only `moorage sync` adds to it."]
    else:
        skipped = looked_in is None and not catches_up(chosen)
        lines = [f"No history {'kept. A sync looks' if skipped else 'found. Looked'} in:"]
        lines += [f"  {folder}" for folder in looked_in or default_locations()]
    terminal.note("\n".join([*lines, "To see Moorage at work on samples, run `moorage demo`."]))


class ShownProgress(WaitLimit):
    def __init__(self, *, gives_up: bool = False) -> None:
        super().__init__()
        self.line = terminal.ProgressLine("Syncing")
        self._gives_up, self._has_waited = gives_up, False

    def waiting(self) -> None:
        if self._gives_up:
            super().waiting()
        elif not self._has_waited:
            terminal.note("Waiting for another sync to finish…")
        self._has_waited = True

    def reading(self, done: int, total: int) -> None:
        self.line.label, self.line.unit = "Syncing", "MB"
        self.line.show(done, total)

    def rereading(self, done: int, total: int) -> None:
        self.line.label, self.line.unit = "Reading old history anew", "sessions"
        self.line.show(done, total)


def _complete_agent(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in (*AGENTS, "library") if name.startswith(typed)]


def store_being_completed(context: click.Context) -> str:
    return config.load(context.meta.get("store") or context.find_root().params.get("store")).store


def complete_session(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    try:
        target = store_being_completed(context)
        with closing(store.connect(target, create=False)) as database, database.read() as transaction:
            rows = sessions.newest(transaction, Filters(), everything=bool(typed), limit=None)
    except MoorageError:
        return []
    # The shell would put an id on the command line as it is, so only plain ones are offered.
    plain = (row for row in rows if row.id.startswith(typed) and row.id.replace("-", "").replace("_", "").isalnum())
    return [CompletionItem(row.id, help=one_line(row.title or "", 60)) for row in plain][:200]
