"""The `moorage` command. Each subcommand's module is imported only when it runs."""

import atexit
import gc as collector  # `gc` is also the name of a module here
import io
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from moorage.errors import MoorageError

# The summaries are here so that --help imports none of the modules.
_SECTIONS = {
    "History": {
        "demo": "Try Moorage on bundled samples, in a throwaway store.",
        "sync": "Keep what is new in the agents' folders, or in the paths given.",
        "record": "Run a command through a proxy that keeps its model calls.",
        "sessions": "List sessions, newest first.",
        "show": "Read a conversation.",
        "search": "Find words in every session's prose, tool calls and tool output.",
        "cost": "Add up tokens, and what they cost at API prices.",
        "stats": "Count tool calls, failures, cache hits and compactions.",
        "limits": "Show how much of each subscription's quota is used.",
        "prices": "Show the prices in use, or fetch newer ones.",
        "export": "Write a session as raw bytes, JSON, Markdown or HTML.",
        "restore": "Put a session's files back, byte for byte.",
        "resume": "Go on with a session or a run, restoring what is missing.",
        "handoff": "Go on with a conversation in another agent.",
        "repair": "Say why a session cannot be resumed, and write a mended copy.",
        "rename": "Give a session or a run a name of your own.",
        "pin": "Keep sessions from retention.",
        "unpin": "Let retention erase them again.",
        "erase": "Remove sessions for good.",
        "secrets": "List likely credentials in the history, masked.",
        "push": "Copy projects' sessions to a team's store, redacted.",
    },
    "Upkeep": {
        "doctor": "Check the store and the set-up, and mend what can be mended.",
        "backup": "Write a verified copy of the store.",
        "load": "Fill an empty store from a backup, or from an export of everything.",
    },
    "Runs": {
        "new": "Start an agent in tmux, here or in a worktree.",
        "ls": "List the runs, and see which one needs you.",
        "attach": "Show a run on this terminal.",
        "send": "Type into a run.",
        "peek": "Print a run's screen.",
        "wait": "Wait until a run is idle, or needs you.",
        "diff": "Show what a run has changed.",
        "merge": "Merge a run's branch into its base.",
        "fork": "Start another run from a copy of a run's conversation and work.",
        "adopt": "Make a run of an existing pane or worktree.",
        "stop": "End a run's agent, if its pane is proven to be ours.",
        "decommission": "Stop a run and remove its worktree, saving the work first.",
        "delete": "Delete a run's record, and nothing else.",
        "gc": "Evict old records, remove orphaned worktrees, and apply retention.",
    },
    "Screens": {
        "top": "Watch runs, sessions and spend in the terminal; also plain `moorage`.",
        "web": "Read history and its charts in the browser.",
    },
    "Setting up": {
        "serve": "Keep history current, and serve it over HTTP.",
        "service": "Run the server in the background, from login on.",
        "mcp": "Let an agent search and read history, over MCP.",
        "statusline": "Be Claude Code's status line, with cost and quota.",
        "token": "Print the token that the HTTP API needs.",
        "completion": "Print the script that sets up tab completion.",
    },
}
COMMANDS = {name: summary for section in _SECTIONS.values() for name, summary in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"moorage.cli.{cmd_name}"), cmd_name)
        command.short_help = COMMANDS[cmd_name]
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        self.no_args_is_help = not (is_terminal := sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty())
        self.invoke_without_command = is_terminal
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            near = get_close_matches(args[0], COMMANDS, 1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {near[0]!r}?" if near else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        widest = max(map(len, COMMANDS))
        for heading, section in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(widest), summary) for name, summary in section.items()])


@click.group("moorage", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--store", metavar="TARGET", help="Use this store instead of your own. Only `sync` adds history to it.")
@click.option("--no-sync", is_flag=True, help="Read without catching up with the agents' files first.")
@click.version_option(package_name="moorage", message="%(prog)s %(version)s")
def moorage(store: str | None, no_sync: bool) -> None:
    """One durable home for AI-agent sessions: keep, search, cost and resume them."""
    if (context := click.get_current_context()).invoked_subcommand is None:
        context.invoke(import_module("moorage.cli.top").top)


def main() -> None:
    # Looking for cycles among the modules, as they load and again at exit, would be a tenth of a quick command.
    collector.set_threshold(50_000)
    atexit.register(collector.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        status = moorage.main(prog_name="moorage", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except MoorageError as error:
        _fail(str(error), error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain as it exits
        status = 141
    except OSError as error:
        _fail(": ".join(filter(None, (error.filename and os.fsdecode(error.filename), error.strerror))), 1)
    sys.exit(status)


def _fail(message: str, status: int) -> NoReturn:
    from moorage.text import inert

    print(f"moorage: {inert(message)}", file=sys.stderr)
    sys.exit(status)
