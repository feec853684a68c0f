"""The `moorage` command. Each subcommand's module is imported only when it runs, and `--help` imports none."""

import errno
import os
import sys

_HEAD = """Usage: moorage [OPTIONS] COMMAND [ARGS]...

  One durable home for AI-agent sessions: keep, search, cost and resume them.

Options:
  --store TARGET  Use this store instead of your own. Only `sync` adds history.
  --no-sync       Read without catching up with the agents' files first.
  --version       Show the version and exit.
  -h, --help      Show this message and exit. Each command has its own."""
_SECTIONS = {
    "History": {
        "demo": "Try Moorage on bundled samples, in a throwaway store.",
        "sync": "Keep what is new in the agents' folders, or in the paths given.",
        "record": "Run a command through a proxy that keeps its model calls.",
        "sessions": "List sessions, newest first.",
        "show": "Read a conversation.",
        "search": "Find words in prose, tool calls and tool output.",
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
        "load": "Fill an empty store from a backup or a whole export.",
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
        "gc": "Sweep old records and orphaned worktrees; apply retention.",
    },
    "Screens": {
        "top": "Watch runs, sessions and spend; also plain `moorage`.",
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


def overview() -> str:
    lines, widest = [_HEAD], max(map(len, COMMANDS))
    for heading, section in _SECTIONS.items():
        lines += [f"\n{heading}:", *(f"  {name:{widest}}  {summary}" for name, summary in section.items())]
    return "\n".join(lines)


def main() -> None:
    # A closed stream gets a stand-in, or the next file to be opened would take its number. Output to it fails.
    if sys.stdout is None:
        sys.stdout = open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    try:
        if sys.argv[1:] in (["--help"], ["-h"]):
            print(overview(), flush=True)
            status = 0
        else:
            from moorage.cli.program import run

            status = run()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        status = 141
    except OSError as error:
        from moorage.core.text import terminal_safe

        print(f"moorage: {terminal_safe(_described(error))}", file=sys.stderr)
        status = 1
    try:
        sys.stdout.flush()
    except OSError:  # Python would complain of it again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def _described(error: OSError) -> str:
    if error.errno == errno.ENOENT and not os.path.isabs(error.filename or "") and _is_folder_gone():
        return "the current folder has been removed\nGo to another, and try again."
    if error.filename:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    is_of_output = error.errno in (errno.ENOSPC, errno.EBADF, errno.EFBIG, errno.EDQUOT)
    return f"cannot write the output: {error.strerror}" if is_of_output else error.strerror or str(error)


def _is_folder_gone() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return True
    return False
