"""The options and helpers that the commands for runs share."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

import click
from click.shell_completion import CompletionItem

from moorage import store
from moorage.cli import common, terminal
from moorage.core import codec, times
from moorage.core.errors import InvalidInput, MoorageError, NotFound
from moorage.core.text import one_line, terminal_safe
from moorage.platform import signals
from moorage.runs import records
from moorage.runs.records import LAUNCH_VARIABLE, Run
from moorage.runs.supervisor import Supervisor
from moorage.store.database import Database

if TYPE_CHECKING:
    from moorage.runs.stop import Stopped

_F = TypeVar("_F", bound=Callable[..., Any])

FOLDER = common.PathType(exists=True, file_okay=False, path_type=Path)


class Ending(NamedTuple):
    """What came of stopping or decommissioning one run."""

    stopped: "Stopped"
    document: dict[str, Any]
    lines: list[str]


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


def runs_argument(command: _F) -> _F:
    return click.argument("names", metavar="RUN...", nargs=-1, required=True, shell_complete=complete_run)(command)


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


@contextmanager
def open_runs(names: Sequence[str]) -> Iterator[tuple[Supervisor, list[Run]]]:
    """Do as `open_run` does for several runs. If any name is wrong, this raises before anything is done."""
    with open_supervisor() as supervisor:
        try:
            runs = [records.find(supervisor.database, name) for name in names]
        except NotFound as error:
            if len(names) > 1:
                error.hint = f"Nothing was done to the others. {error.hint}"
            raise
        yield supervisor, list({run.id: run for run in runs}.values())


def act_on_each(names: Sequence[str], act: Callable[[Supervisor, Run], "Ending"], *, as_json: bool) -> None:
    """Stop or decommission each run, going on after a failure. The exit status is the highest of any run."""
    ignore_hangup()
    documents, statuses = [], [0]
    with open_runs(names) as (supervisor, runs):
        # A command that was typed inside a run ends with that run, so that run comes last.
        for run in sorted(runs, key=lambda run: bool(run.pane and run.pane.token == os.environ.get(LAUNCH_VARIABLE))):
            try:
                ending = act(supervisor, run)
            except MoorageError as error:
                if len(names) == 1:
                    raise
                terminal.note(f"moorage: {error}")
                documents.append({"num": run.num, "error": error.message})
                statuses.append(error.exit_status)
                continue
            documents.append(ending.document if len(names) == 1 else {"num": run.num} | ending.document)
            if ending.stopped.outcome == "unproven":
                _explain_unproven(run, ending.stopped)
                statuses.append(4)
            elif not as_json:
                say("\n".join(ending.lines))
    if as_json:
        terminal.print_json(documents[0] if len(names) == 1 else {"runs": documents})
    if max(statuses):
        raise click.exceptions.Exit(max(statuses))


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
    signal.signal(signals.HANGUP, signal.SIG_IGN)


def _explain_unproven(run: Run, stopped: "Stopped") -> None:
    liveness = {True: "is alive", False: "is gone", None: "may be alive"}[stopped.alive]
    effect = (
        "A signal was sent, and nothing else changed"
        if stopped.signal_sent
        else "No signal was sent, and nothing changed"
    )
    lines = (f"moorage: unproven: {run}: {stopped.why}.", f"Its process {liveness}. {effect}.", stopped.hint)
    terminal.note("\n".join(filter(None, lines)))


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
