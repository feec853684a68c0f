import click

from moorage.cli import common, run_common, terminal
from moorage.runs import pane_io

_CHOICES = click.Choice(["idle", "waiting", "working", "failed", "interrupted", "unknown", pane_io.ENDED])


@click.command()
@run_common.run_argument
@click.option("--until", type=_CHOICES, multiple=True, help="Any of these will do.  [default: idle, waiting]")
@click.option("--timeout", type=run_common.Duration(), help="Give up after so long, with status 1.")
@common.store_option
@common.json_option
def wait(name: str, until: tuple[str, ...], timeout: int | None, as_json: bool) -> None:
    """Wait until a run's activity is as asked, and print it.

    It fails if the run ends first. Waiting for `idle` also fails if the last turn ended in an error, or was cut short.
    """
    with run_common.named(name) as (supervisor, run):
        reached = pane_io.wait(supervisor, run, until or ("idle", "waiting"), timeout)
        if as_json:
            terminal.emit(run_common.as_listed(supervisor, [reached.run])[0] | {"activity": reached.activity})
        else:
            terminal.say(pane_io.ENDED if reached.is_over else reached.activity)
