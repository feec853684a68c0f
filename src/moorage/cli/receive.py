"""The `moorage receive` command."""

import signal
import sys

import click

from moorage.cli import run_common
from moorage.core.errors import InvalidInput
from moorage.platform import signals
from moorage.services.move.receive import receive


@click.command("receive")
def receive_command() -> None:
    """Take a run from another machine.

    `moorage move` starts this over ssh, and talks to it. You do not need to run it yourself.
    """
    if sys.stdin.isatty():
        raise InvalidInput("`receive` is started by `moorage move`", hint="Run that on the machine that has the run.")
    signal.signal(signals.HANGUP, lambda *_: None)  # a copy has to be dropped when the connection is lost
    with run_common.open_supervisor(create=True) as supervisor:
        receive(supervisor, sys.stdin.buffer, sys.stdout.buffer)
