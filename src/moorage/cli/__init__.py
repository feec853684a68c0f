"""The `moorage` command. Each subcommand's module is imported only when it runs, and `--help` imports none."""

import atexit
import errno
import os
import sys
from gc import set_threshold  # within this package, the name `gc` belongs to the command's module

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable

_HELP_HEADER = """Usage: moorage [OPTIONS] COMMAND [ARGS]...

  One durable home for AI-agent sessions: keep, search, cost and resume them.

Options:
  --store TARGET  Use this store (a file or PostgreSQL URL) instead of your own.
                  Your history is not synced into it unless you run `sync`.
  --no-sync       Do not sync new history from the agents' files before reading.
  --version       Show the version and exit.
  -h, --help      Show this message and exit. Each command also takes --help."""
_SECTIONS = {
    "History": {
        "demo": "Try Moorage on sample sessions, in a temporary store.",
        "sync": "Store new history from the agents' folders or from given paths.",
        "agents": "List the agents that Moorage reads, and which are here.",
        "record": "Run a command through a proxy that records its model calls.",
        "sessions": "List sessions, newest first.",
        "show": "Print a session's conversation.",
        "search": "Search messages, tool calls and tool output.",
        "blame": "Show which session and prompt wrote each line of a file.",
        "recap": "Summarise what was done, by project and branch.",
        "cost": "Report the tokens used and their cost at API prices.",
        "stats": "Count tool calls, failures, cache hits and compactions.",
        "limits": "Show how much of each subscription's quota is used.",
        "budget": "Show how much of each of your budgets is spent.",
        "prices": "Show the model prices in use, or download newer ones.",
        "export": "Export a session as raw bytes, JSON, Markdown, HTML or ATIF.",
        "restore": "Restore a session's original files, byte for byte.",
        "resume": "Continue a session or a run, restoring any missing files.",
        "handoff": "Continue a conversation in a different agent.",
        "repair": "Find why a session cannot be resumed, and write a fixed copy.",
        "rename": "Rename a session or a run.",
        "pin": "Protect sessions from being erased by retention limits.",
        "unpin": "Let retention limits erase pinned sessions again.",
        "erase": "Remove sessions from the store permanently.",
        "secrets": "List likely credentials in your history, with values masked.",
        "push": "Copy sessions to a team's store, with credentials masked.",
    },
    "Upkeep": {
        "doctor": "Check the store and your setup, and optionally repair them.",
        "backup": "Write a verified copy of the store.",
        "load": "Load a backup or a full export into an empty store.",
        "migrate": "Create a store, or bring it to this version's format.",
        "members": "Choose who may use a team's store, and for which projects.",
        "export-user": "Export all that the store has of one user.",
        "erase-user": "Remove all that the store has of one user, permanently.",
    },
    "Runs": {
        "new": "Start an agent in tmux, optionally in a new git worktree.",
        "ls": "List the runs and show which ones are waiting for you.",
        "attach": "Connect this terminal to a run.",
        "send": "Type text or press keys in a run.",
        "peek": "Print what is on a run's screen.",
        "wait": "Wait until runs are idle or need your answer.",
        "diff": "Show the changes that a run has made to its files.",
        "merge": "Merge a run's branch into its base branch.",
        "fork": "Start a new run from a copy of a run's conversation and files.",
        "move": "Move a run to another machine over ssh, and resume it there.",
        "receive": "Take a run from another machine. `move` starts this.",
        "adopt": "Turn an existing tmux pane or git worktree into a run.",
        "stop": "Stop a run's agent, keeping its worktree and history.",
        "decommission": "Stop a run and remove its worktree, without losing work.",
        "delete": "Delete a run's record, leaving its process and files alone.",
        "gc": "Clean up old runs and worktrees, and apply retention limits.",
    },
    "Screens": {
        "top": "Open the live dashboard. `moorage` alone does the same.",
        "web": "Browse your history and usage charts in a web browser.",
    },
    "Setting up": {
        "setup": "Add Moorage to the agents that you have installed.",
        "serve": "Sync history continuously and serve it over HTTP.",
        "service": "Run the server in the background whenever you log in.",
        "semantic": "Turn search by meaning on or off.",
        "mcp": "Let an agent search and read your history over MCP.",
        "statusline": "Show cost and quota in Claude Code's status line.",
        "recall": "Tell an agent of related earlier sessions, as a prompt hook.",
        "token": "Print the access token for the HTTP API.",
        "completion": "Print the script that sets up tab completion.",
    },
}
COMMANDS = {name: summary for section in _SECTIONS.values() for name, summary in section.items()}
RUN_COMMANDS = tuple(name for name in _SECTIONS["Runs"] if name != "gc")
# A running server's standby process can run these; see standby.py.
STANDBY_COMMANDS = ("search", "sessions", "cost", "stats", "statusline", "recall")


def overview() -> str:
    """Return the text of `moorage --help`."""
    lines = [_HELP_HEADER]
    name_width = max(map(len, COMMANDS))
    for heading, section in _SECTIONS.items():
        lines += [f"\n{heading}:", *(f"  {name:{name_width}}  {summary}" for name, summary in section.items())]
    return "\n".join(lines)


def main_and_end_process() -> None:
    """Do what `main` does, and then end the process at once. Python would first free its objects one by one."""
    statuses: list[int] = []

    def end_process() -> None:
        if statuses and 0 <= statuses[0] <= 255:  # `record` passes on Windows's larger ones, which `_exit` refuses
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(statuses[0])

    # This runs after all threads have ended, and after the exit handlers that the command registers.
    atexit.register(end_process)
    statuses.append(_run_and_flush(_run_anywhere))
    sys.exit(statuses[0])


def main() -> None:
    """Run the command line, in a server's standby process if there is one that can."""
    sys.exit(_run_and_flush(_run_anywhere))


def run_here() -> None:
    sys.exit(_run_and_flush(_run))


def _run_anywhere() -> int:
    if sys.argv[1:] and sys.argv[1] in STANDBY_COMMANDS:
        from moorage.platform.standby_client import run_in_standby

        if (status := run_in_standby(sys.argv[1:])) is not None:
            return status
    return _run()


def _run() -> int:
    if sys.argv[1:] in (["--help"], ["-h"]):
        print(overview(), flush=True)
        return 0
    if sys.argv[1:2] == ["recall"] and not {"--help", "-h"} & set(sys.argv):
        # This runs before every prompt. Click is slow to load, and its usage errors would block the prompt.
        from moorage.cli.prompt_hook import run_with_arguments

        run_with_arguments(sys.argv[2:])
        return 0
    # Collect garbage rarely. Scanning the modules for cycles as they load would slow down a quick command. Parsing also
    # creates millions of objects, with no cycles among them.
    set_threshold(100_000)
    from moorage.cli.program import run

    return run()


def _run_and_flush(command: "Callable[[], int]") -> int:
    """Run a command, report any failure of the system, flush the output, and return the exit status."""
    # Replace a closed stream, or the next file to be opened would take its file descriptor.
    # The replacement for stdout is read-only, so that writing to it still fails.
    if sys.stdout is None:
        sys.stdout = open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    try:
        status = command()
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        from moorage.core.text import terminal_safe
        from moorage.platform.console import is_closed_pipe

        if is_closed_pipe(error):
            status = 141
        else:
            print(f"moorage: {terminal_safe(_describe_os_error(error))}", file=sys.stderr)
            status = 1
    try:
        sys.stdout.flush()
    except OSError:  # discard the output, or Python would report the error again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


def _describe_os_error(error: OSError) -> str:
    if error.errno == errno.ENOENT and not os.path.isabs(error.filename or "") and _is_cwd_removed():
        return "the current folder has been removed\nGo to another, and try again."
    if error.filename:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    is_output_error = error.errno in (errno.ENOSPC, errno.EBADF, errno.EFBIG, errno.EDQUOT)
    return f"cannot write the output: {error.strerror}" if is_output_error else error.strerror or str(error)


def _is_cwd_removed() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return True
    return False
