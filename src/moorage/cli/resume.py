import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click

from moorage.cli import common, terminal
from moorage.cli.restore import explain_choices
from moorage.history.resume import prepare
from moorage.history.sessions import find
from moorage.text import count, inert


@click.command()
@common.session_argument
@click.argument("flags", nargs=-1, metavar="[-- AGENT FLAGS...]", type=click.UNPROCESSED)
@click.option(
    "--in",
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Start there instead of in the session's own folder.",
)
@click.option("--print", "only_print", is_flag=True, help="Restore, then print the command instead of running it.")
@common.reading_options
@common.json_option
def resume(name: str, flags: tuple[str, ...], folder: Path | None, only_print: bool, as_json: bool) -> None:
    """Start a session's agent on that very session, in its folder, first restoring any file that is missing.

    With --json, as with --print, the agent is not started.
    """
    starting = not (only_print or as_json)
    with common.opened(common.settings()) as database, database.read() as transaction:
        launch = prepare(transaction, find(transaction, name), folder, installed=starting)
    restored, command = launch.restored, [*launch.command, *flags]
    if restored.written:
        terminal.note(f"Restored {count(len(restored.written), 'file')}.")
        explain_choices([file for file in restored.choices if file.path in restored.written])
    if restored.lacks_turns:
        advice = "To go on from all that is kept, move that file away and resume again."
        terminal.note(f"moorage: {restored.transcript} no longer holds all of this session. {advice}")
    if as_json:
        terminal.emit({"command": command, "first": launch.first, "cwd": str(launch.folder), **restored.as_json()})
    elif only_print:
        steps = filter(None, (["cd", str(launch.folder)], launch.first, command))
        terminal.say(inert(" && ".join(map(shlex.join, steps))))
    else:
        sys.stdout.flush()
        os.chdir(launch.folder)
        if launch.first:
            subprocess.run(launch.first, check=False)  # if it fails, the agent will say what stands in its way
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the agent would inherit that
        os.execve(command[0], command, {**os.environ, "PWD": str(launch.folder)})
