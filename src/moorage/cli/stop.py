import click

from moorage.cli import common, run_common
from moorage.runs import stop as stopping


@click.command()
@run_common.run_argument
@run_common.grace_option
@common.store_option
@common.json_option
def stop(name: str, grace: int | None, as_json: bool) -> None:
    """End a run's agent and all that it started, if its pane is proven to be ours. `resume` goes on from there."""
    run_common.outlive_own_pane()
    with run_common.named(name) as (supervisor, run):
        stopped = stopping.stop(supervisor, run, grace)
    run_common.conclude(run, stopped, stopped.as_json() if as_json else None)
    if not as_json:
        run_common.say(
            f"{stopped.outcome}: {run}: {stopped.why}." + " It was left alone." * (stopped.outcome == "foreign")
        )
