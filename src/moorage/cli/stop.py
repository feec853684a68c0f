import click

from moorage.cli import common, running
from moorage.runs import stopping


@click.command()
@running.run_argument
@running.grace_option
@common.store_option
@common.json_option
def stop(name: str, grace: int | None, as_json: bool) -> None:
    """End a run's agent and all that it started, if its pane is proven to be ours. `resume` goes on from there."""
    running.outlive_own_pane()
    with running.named(name) as (supervisor, run):
        stopped = stopping.stop(supervisor, run, grace)
    running.conclude(run, stopped, stopped.as_json() if as_json else None)
    if not as_json:
        running.say(
            f"{stopped.outcome}: {run}: {stopped.why}." + " It was left alone." * (stopped.outcome == "foreign")
        )
