import sys

import click

from moorage.cli import common, run_common, terminal
from moorage.core import codec
from moorage.runs import pane_io


@click.command()
@run_common.run_argument
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("-k", "--key", "keys", multiple=True, metavar="KEY", help="Press a key: Enter, Escape, Down, C-c, y…")
@click.option("--no-enter", is_flag=True, help="Type the text, but do not submit it.")
@click.option("--force", is_flag=True, help="Type the text even though the agent is waiting for an answer.")
@common.store_option
@common.json_option
def send(name: str, words: tuple[str, ...], keys: tuple[str, ...], no_enter: bool, force: bool, as_json: bool) -> None:
    """Type TEXT into a run, and submit it; - takes it from stdin.

    While the agent waits for an answer, one character is pressed as a key, and an empty TEXT presses Enter.
    """
    if not (words or keys):
        raise click.UsageError("Give TEXT, or --key.")
    text = codec.as_text(sys.stdin.buffer.read()).rstrip("\r\n") if words == ("-",) else " ".join(words)
    if words == ("-",) and not text:
        raise click.UsageError("There is no text on stdin.")
    with run_common.named(name) as (supervisor, run):
        pane_io.send(supervisor, run, text, keys, enter=bool(words) and not no_enter, force=force)
        if as_json:
            terminal.emit(run_common.as_listed(supervisor, [run])[0])
