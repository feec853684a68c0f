import click

from moorage.cli import common, running


@click.command()
@running.run_argument
@common.store_option
def attach(name: str) -> None:
    """Show a run on this terminal, from inside tmux too. Ctrl+B, then D, leaves it running."""
    with running.named(name) as (_, run):
        pass
    running.attach_to(run)
