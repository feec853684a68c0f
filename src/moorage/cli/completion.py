"""The `moorage completion` command."""

import click
from click.shell_completion import get_completion_class

from moorage.cli import terminal
from moorage.cli.program import moorage


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion_command(shell: str) -> None:
    """Print the script that sets up tab completion.

    It completes commands, options and session ids. To turn it on, add the line for your shell:

    \b
      bash, in ~/.bashrc:    eval "$(moorage completion bash)"
      zsh, in ~/.zshrc:      eval "$(moorage completion zsh)"
      fish, in config.fish:  moorage completion fish | source
    """
    if completion_class := get_completion_class(shell):
        terminal.say(completion_class(moorage, {}, "moorage", "_MOORAGE_COMPLETE").source())
