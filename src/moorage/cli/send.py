"""The `moorage send` command."""

import sys

import click

from moorage.cli import common, run_common, terminal
from moorage.core import codec
from moorage.runs import pane_io


@click.command("send")
@run_common.run_argument
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option(
    "-k",
    "--key",
    "keys",
    multiple=True,
    metavar="KEY",
    help="Press this key, such as Enter, Escape, Down, C-c or y. This option can be repeated.",
)
@click.option("--no-enter", is_flag=True, help="Type the text without pressing Enter.")
@click.option("--force", is_flag=True, help="Type the text even if the agent is waiting for the answer to a question.")
@common.store_option
@common.json_option
def send_command(
    name: str, words: tuple[str, ...], keys: tuple[str, ...], no_enter: bool, force: bool, as_json: bool
) -> None:
    """Type TEXT into a run and press Enter.

    Use - as TEXT to read it from standard input. While the agent is waiting for the answer to a question, a single
    character is sent as a key press, an empty TEXT presses Enter, and longer text needs --force.
    """
    if not (words or keys):
        raise click.UsageError("Give TEXT, or --key.")
    text = codec.as_text(sys.stdin.buffer.read()).rstrip("\r\n") if words == ("-",) else " ".join(words)
    if words == ("-",) and not text:
        raise click.UsageError("There is no text on stdin.")
    with run_common.open_run(name) as (supervisor, run):
        pane_io.send(supervisor, run, text, keys, enter=bool(words) and not no_enter, force=force)
        if as_json:
            terminal.print_json(run_common.runs_as_json(supervisor, [run])[0])
