"""The options and helpers that the commands for runs share."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click
from click.shell_completion import CompletionItem

from moorage import store
from moorage.cli import common, terminal
from moorage.core import codec, times
from moorage.core.errors import InvalidInput, MoorageError
from moorage.core.text import one_line, terminal_safe
from moorage.runs import records
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor
from moorage.store.database import Database

if TYPE_CHECKING:
    from moorage.runs.stop import Stopped

_F = TypeVar("_F", bound=Callable[..., Any])

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


class Duration(click.ParamType[int]):
    """A length of time such as 30s or 7d, converted to milliseconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return times.parse_duration(value)
        except InvalidInput as error:
            self.fail(f"{error.message}. {error.hint}", param, ctx)


class CommandWithFlags(click.Command):
    """A command that does not parse the arguments after `--`, and receives them in its parameter `flags`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        separator = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:separator])
        ctx.params["flags"] = args[separator + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- FLAGS...]"]


def run_argument(command: _F) -> _F:
    return click.argument("name", metavar="RUN", shell_complete=complete_run)(command)


def grace_option(command: _F) -> _F:
    text = "Give the agent this long to exit before it is killed.  [default: 5s]"
    return click.option("--grace", type=Duration(), help=text)(command)


def start_options(command: _F) -> _F:
    for option in (
        click.option("-a", "--attach", is_flag=True, help="Connect this terminal to the run once it has started."),
        click.option(
            "--prompt-file",
            type=click.File("rb"),
            metavar="FILE",
            help="Read the first prompt from FILE. Use - for standard input.",
        ),
        click.option("-p", "--prompt", metavar="TEXT", help="Give the agent this text as its first prompt."),
        click.option(
            "-n",
            "--name",
            "new_name",
            metavar="NAME",
            help="Give the run this name. By default it gets the project's name and a number, such as shop-01.",
        ),
    ):
        command = option(command)
    return command


def prompt_from(prompt: str | None, file: Any) -> str | None:
    """Return the prompt from --prompt or --prompt-file, or None if it is missing or empty."""
    if file and prompt is not None:
        raise click.UsageError("--prompt and --prompt-file do not go together.")
    return (codec.as_text(file.read()) if file else prompt) or None


def supervisor_of(database: Database) -> Supervisor:
    return Supervisor(database, common.load_config(), lambda text: terminal.note(f"moorage: {text}"))


@contextmanager
def open_supervisor(*, create: bool = False) -> Iterator[Supervisor]:
    """Open the store and yield its supervisor. A missing store is created only with `create`."""
    config = common.load_config()
    uses_real_store = create or config.named_store is not None or config.has_store
    target = config.store if uses_real_store else ":memory:"
    with closing(store.connect(target, create=create or not config.named_store)) as database:
        yield supervisor_of(database)


@contextmanager
def open_run(name: str) -> Iterator[tuple[Supervisor, Run]]:
    """Open the store, and yield its supervisor and the run with this name or number."""
    with open_supervisor() as supervisor:
        yield supervisor, records.find(supervisor.database, name)


def say(text: str) -> None:
    """Print text to stdout, made safe for a terminal."""
    terminal.say(terminal_safe(text))


def runs_as_json(supervisor: Supervisor, runs: list[Run]) -> list[dict[str, Any]]:
    """Return the runs as the JSON objects that `ls --json` prints."""
    from moorage.runs.overview import describe

    return [listing.as_json() for listing in describe(supervisor, runs)]


def report_start(supervisor: Supervisor, run: Run, verb: str, *, as_json: bool, attach: bool = False) -> None:
    """Print that a run has started, and attach to it if asked."""
    from moorage.runs.observe import observe

    if as_json:
        terminal.print_json(runs_as_json(supervisor, [run])[0])
        return
    branch = f", on {run.workspace.branch}" if run.workspace and run.workspace.branch else ""
    say(f"{verb} {run} in {terminal.home_relative(run.cwd)}{branch}.")
    if attach:
        attach_to(run)
    if observe(run).activity == "waiting":
        terminal.note(f"It is waiting for you: moorage attach {run.num}")


def attach_to(run: Run) -> NoReturn:
    """Replace this process with a tmux client that shows the run."""
    from moorage.runs.pane_io import attach_command

    command, variables = attach_command(run)
    if "TMUX" not in variables and not sys.stdin.isatty():
        raise InvalidInput("attaching needs a terminal", hint=f"`moorage peek {run.num}` prints its screen.")
    sys.stdout.flush()
    os.execve(command[0], command, variables)


def ignore_hangup() -> None:
    """Ignore SIGHUP, so that the command finishes even if it was typed inside the run that it stops."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def finish_stop(run: Run, stopped: "Stopped", document: dict[str, Any] | None) -> None:
    """Print the JSON document, if there is one, and exit with status 4 if the stop could not be verified."""
    if document:
        terminal.print_json(document)
    if stopped.outcome == "unproven":
        liveness = {True: "is alive", False: "is gone", None: "may be alive"}[stopped.alive]
        effect = (
            "A signal was sent, and nothing else changed"
            if stopped.signal_sent
            else "No signal was sent, and nothing changed"
        )
        lines = (f"moorage: unproven: {run}: {stopped.why}.", f"Its process {liveness}. {effect}.", stopped.hint)
        terminal.note("\n".join(filter(None, lines)))
        raise click.exceptions.Exit(4)


def complete_run(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    try:
        with closing(store.connect(common.store_being_completed(context), create=False)) as database:
            names = [run.name for run in records.read_all(database)]
    except MoorageError:
        return []
    return [CompletionItem(name) for name in names if name.startswith(prefix) and name == records.slug(name)]


def complete_run_or_session(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    return [*complete_run(context, parameter, prefix), *common.complete_session(context, parameter, prefix)]


def run_or_none(database: Database, name: str) -> Run | None:
    """Return the run that `name` refers to, or None, for a command that takes either a run or a session.

    Raise if the name also matches a session other than the run's own.
    """
    from moorage.query.session_names import named_exactly

    if records.is_num(name):
        return records.find(database, name)
    run = records.find_exact(records.read_all(database), name)
    if run is None:
        return None
    with database.read() as transaction:
        others = [row for row in named_exactly(transaction, name) if row.id != run.session_id]
    if others:
        candidates = [
            f"  {run.num}  a run",
            *(f"  {one_line(row.id)}  a session of {row.agent}" for row in others[:10]),
        ]
        raise MoorageError(
            f"{one_line(name)!r} could be any of these:\n" + "\n".join(candidates), hint="Name one of them."
        )
    return run
