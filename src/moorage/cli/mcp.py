import sys
from contextlib import closing

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.ingest.sync import upgrade_if_free
from moorage.mcp.quotes import LARGEST, SMALLEST


@click.command()
@click.option(
    "--project", metavar="NAME", help="Confine it to that project: its name, or any folder in it, such as `.`"
)
@click.option(
    "--max-tokens",
    type=click.IntRange(SMALLEST, LARGEST),
    default=LARGEST,
    metavar="N",
    help="Let no answer be longer.",
)
@common.reading_options
def mcp(project: str | None, max_tokens: int) -> None:
    """Serve history to an agent on standard input and output: search, list_sessions, read and cost.

    \b
    It only reads, and masks likely credentials. To add it:
      claude mcp add moorage -- moorage mcp
      codex mcp add moorage -- moorage mcp
    """
    from moorage.mcp.server import build

    if project == "":
        raise click.UsageError("--project is empty. Name one, or leave the option out to serve all.")
    if sys.stdin.isatty():
        terminal.note(
            "This waits for an MCP client; `moorage mcp --help` says how to add it to an agent. Ctrl+D ends it."
        )
    chosen = common.settings()
    target = chosen.store if chosen.named_store or chosen.has_store or common.catches_up(chosen) else ":memory:"
    with closing(store.connect(target, create=chosen.named_store is None)) as database:
        if not common.catches_up(chosen):
            upgrade_if_free(database)
        build(database, chosen, project, max_tokens, catches_up=common.catches_up(chosen)).run("stdio")
