import click

from moorage.cli import common, running, terminal
from moorage.runs import talking

_CHOICES = click.Choice(["idle", "waiting", "working", "failed", "interrupted", "unknown", talking.ENDED])


@click.command()
@running.run_argument
@click.option("--until", type=_CHOICES, multiple=True, help="Any of these will do.  [default: idle, waiting]")
@click.option("--timeout", type=running.Duration(), help="Give up after so long, with status 1.")
@common.store_option
@common.json_option
def wait(name: str, until: tuple[str, ...], timeout: int | None, as_json: bool) -> None:
    """Wait until a run's activity is as asked, and print it.

    It fails if the run ends first. Waiting for `idle` also fails if the last turn ended in an error, or was cut short.
    """
    with running.named(name) as (supervisor, run):
        reached = talking.wait(supervisor, run, until or ("idle", "waiting"), timeout)
        if as_json:
            terminal.emit(running.as_listed(supervisor, [reached.run])[0] | {"activity": reached.activity})
        else:
            terminal.say(talking.ENDED if reached.is_over else reached.activity)
