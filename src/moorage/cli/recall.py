"""The `moorage recall` command, as the help and tab completion know it. `prompt_hook.py` does the work."""

import click

from moorage.cli import common, prompt_hook


@click.command("recall")
@click.option("--agent", default=prompt_hook.DEFAULT_AGENT, metavar="NAME", help="The agent, if not Claude Code.")
@click.option(
    "--timeout",
    type=float,
    default=prompt_hook.DEFAULT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="Say nothing if the search takes longer than this.",
)
def recall_command(agent: str, timeout: float) -> None:
    """Tell an agent of related earlier sessions, as a prompt hook.

    This reads the JSON that an agent gives its prompt hook, and names up to three closely related earlier sessions of
    the same project, with credentials masked. If there is no good match, or anything goes wrong, it prints nothing. The
    exit status is always 0. To turn it on, run `moorage setup --prompt-hook`.
    """
    prompt_hook.run(agent, timeout, common.store_option_value())
