"""The root click group, which loads a subcommand and turns its errors into a message and an exit status."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import click

from moorage.cli import COMMANDS, RUN_COMMANDS, overview
from moorage.core.errors import MoorageError
from moorage.core.text import terminal_safe
from moorage.platform import console, systems

_COMMANDS_THAT_WRITE_COPIES = (
    "backup",
    "export",
    "export-user",
    "load",
    "doctor",
    "restore",
    "handoff",
    "repair",
    "demo",
)


class _LazyGroup(click.Group):
    """A command group that imports a subcommand's module only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"moorage.cli.{name}"), f"{name}_command")
        command.short_help = COMMANDS[cmd_name]
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # With no arguments, open the dashboard on a terminal, and print the help anywhere else.
        is_terminal = sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()
        self.no_args_is_help = not is_terminal
        self.invoke_without_command = is_terminal
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            suggestions = get_close_matches(args[0], COMMANDS, 1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {suggestions[0]!r}?" if suggestions else ""))
        if args[0] in RUN_COMMANDS and not ctx.resilient_parsing:
            systems.require_tmux_support(f"`moorage {args[0]}`")
        return super().resolve_command(ctx, args)

    def get_help(self, ctx: click.Context) -> str:
        return overview()


@click.group("moorage", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--store", metavar="TARGET")
@click.option("--no-sync", is_flag=True)
@click.version_option(package_name="moorage", message="%(prog)s %(version)s")
def moorage(store: str | None, no_sync: bool) -> None:
    context = click.get_current_context()
    if context.invoked_subcommand is None:
        if not import_module("moorage.cli.first_run").greet_if_new():
            context.invoke(import_module("moorage.cli.top").top_command)
    elif context.invoked_subcommand in _COMMANDS_THAT_WRITE_COPIES:
        context.with_resource(_cleaning_up_on_signals())


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """Unwind on SIGTERM and SIGHUP, so that half-written copies are removed, and then die of the signal."""
    import signal

    from moorage.platform.signals import HANGUP

    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a closing terminal can send two
            raise SystemExit(128 + number)

    handled = [number for number in (signal.SIGTERM, HANGUP) if signal.getsignal(number) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():  # only the main thread may set handlers
        handled = []
    for number in handled:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def run() -> int:
    """Execute the command line, and return its exit status."""
    # A sync's writer waits this long for the GIL after each statement. Python's default is 50 times as long.
    sys.setswitchinterval(0.0001)
    console.prepare_streams()
    try:
        # On Windows, click would expand %NAME% and * in a prompt or a query.
        status: int = moorage.main(prog_name="moorage", standalone_mode=False, windows_expand_args=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort as abort:
        for note in getattr(abort.__cause__, "__notes__", ()):
            print(f"moorage: {note}", file=sys.stderr)
        return 130
    except MoorageError as error:
        print(f"moorage: {terminal_safe(str(error))}", file=sys.stderr)
        return error.exit_status
    sys.stdout.flush()
    return status
