import click

from moorage.cli import common, run_common


@click.command()
@run_common.run_argument
@common.store_option
def attach(name: str) -> None:
    """Show a run on this terminal, from inside tmux too. Ctrl+B, then D, leaves it running."""
    with run_common.named(name) as (_, run):
        pass
    run_common.attach_to(run)
