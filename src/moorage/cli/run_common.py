"""What the commands on runs share."""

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
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return times.parse_duration(value)
        except InvalidInput as error:
            self.fail(f"{error.message}. {error.hint}", param, ctx)


class WithFlags(click.Command):
    """A command whose words after `--` are not its own. They are its parameter `flags`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:at])
        ctx.params["flags"] = args[at + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- FLAGS...]"]


def run_argument(command: _F) -> _F:
    return click.argument("name", metavar="RUN", shell_complete=complete_run)(command)


def grace_option(command: _F) -> _F:
    return click.option("--grace", type=Duration(), help="How long the agent has to exit by itself.  [default: 5s]")(
        command
    )


def start_options(command: _F) -> _F:
    for option in (
        click.option("-a", "--attach", is_flag=True, help="Show it on this terminal once it has started."),
        click.option(
            "--prompt-file", type=click.File("rb"), metavar="FILE", help="Take the prompt from there; - is stdin."
        ),
        click.option("-p", "--prompt", metavar="TEXT", help="The first prompt."),
        click.option("-n", "--name", "new_name", metavar="NAME", help="Call it that, not by its project and a serial."),
    ):
        command = option(command)
    return command


def prompt_from(prompt: str | None, file: Any) -> str | None:
    if file and prompt is not None:
        raise click.UsageError("--prompt and --prompt-file do not go together.")
    return (codec.as_text(file.read()) if file else prompt) or None


def supervisor_of(database: Database) -> Supervisor:
    return Supervisor(database, common.settings(), lambda text: terminal.note(f"moorage: {text}"))


@contextmanager
def supervising(*, create: bool = False) -> Iterator[Supervisor]:
    """Without `create`, a store that is not there is not made."""
    chosen = common.settings()
    is_usable = create or chosen.named_store is not None or chosen.has_store
    with closing(
        store.connect(chosen.store if is_usable else ":memory:", create=create or not chosen.named_store)
    ) as database:
        yield supervisor_of(database)


@contextmanager
def named(name: str) -> Iterator[tuple[Supervisor, Run]]:
    with supervising() as supervisor:
        yield supervisor, records.find(supervisor.database, name)


def say(text: str) -> None:
    terminal.say(terminal_safe(text))


def as_listed(supervisor: Supervisor, runs: list[Run]) -> list[dict[str, Any]]:
    from moorage.runs.overview import describe

    return [each.as_json() for each in describe(supervisor, runs)]


def report_start(supervisor: Supervisor, run: Run, verb: str, *, as_json: bool, attach: bool = False) -> None:
    from moorage.runs.observe import observe

    if as_json:
        terminal.emit(as_listed(supervisor, [run])[0])
        return
    branch = f", on {run.workspace.branch}" if run.workspace and run.workspace.branch else ""
    say(f"{verb} {run} in {terminal.home_relative(run.cwd)}{branch}.")
    if attach:
        attach_to(run)
    if observe(run).activity == "waiting":
        terminal.note(f"It is waiting for you: moorage attach {run.num}")


def attach_to(run: Run) -> NoReturn:
    from moorage.runs.pane_io import attach_command

    command, variables = attach_command(run)
    if "TMUX" not in variables and not sys.stdin.isatty():
        raise InvalidInput("attaching needs a terminal", hint=f"`moorage peek {run.num}` prints its screen.")
    sys.stdout.flush()
    os.execve(command[0], command, variables)


def outlive_own_pane() -> None:
    """A command that was typed inside the run that it stops has to finish all the same."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def conclude(run: Run, stopped: "Stopped", document: dict[str, Any] | None) -> None:
    """Print the document, if there is one, and exit with 4 if the stop is unproven."""
    if document:
        terminal.emit(document)
    if stopped.outcome == "unproven":
        liveness = {True: "is alive", False: "is gone", None: "may be alive"}[stopped.alive]
        done = (
            "A signal was sent, and nothing else changed"
            if stopped.signal_sent
            else "No signal was sent, and nothing changed"
        )
        lines = (f"moorage: unproven: {run}: {stopped.why}.", f"Its process {liveness}. {done}.", stopped.hint)
        terminal.note("\n".join(filter(None, lines)))
        raise click.exceptions.Exit(4)


def complete_run(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    try:
        with closing(store.connect(common.store_being_completed(context), create=False)) as database:
            names = [run.name for run in records.read_all(database)]
    except MoorageError:
        return []
    return [CompletionItem(name) for name in names if name.startswith(typed) and name == records.slug(name)]


def complete_either(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [*complete_run(context, parameter, typed), *common.complete_session(context, parameter, typed)]


def run_or_none(database: Database, name: str) -> Run | None:
    """For a command that takes a run or a session: the run, if `name` means one."""
    from moorage.query.session_names import named_exactly

    if records.is_num(name):
        return records.find(database, name)
    if (run := records.find_exact(records.read_all(database), name)) is None:
        return None
    with database.read() as transaction:
        others = [row for row in named_exactly(transaction, name) if row.id != run.session_id]
    if others:
        listed = [f"  {run.num}  a run", *(f"  {one_line(row.id)}  a session of {row.agent}" for row in others[:10])]
        raise MoorageError(f"{one_line(name)!r} could be any of these:\n" + "\n".join(listed), hint="Name one of them.")
    return run
