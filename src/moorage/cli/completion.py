import click
from click.shell_completion import get_completion_class

from moorage.cli import terminal
from moorage.cli.program import moorage


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, options and session ids.

    \b
      bash, in ~/.bashrc:    eval "$(moorage completion bash)"
      zsh, in ~/.zshrc:      eval "$(moorage completion zsh)"
      fish, in config.fish:  moorage completion fish | source
    """
    if script := get_completion_class(shell):
        terminal.say(script(moorage, {}, "moorage", "_MOORAGE_COMPLETE").source())
