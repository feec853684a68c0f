"""The `moorage mcp` command."""

import sys
from contextlib import closing

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.ingest.sync import upgrade_if_free
from moorage.mcp.token_budget import MAX_TOKENS, MIN_TOKENS


@click.command("mcp")
@click.option(
    "--project",
    metavar="NAME",
    help="Serve only this project's history. Give its name or any folder in it, such as `.` for the current one.",
)
@click.option(
    "--max-tokens",
    type=click.IntRange(MIN_TOKENS, MAX_TOKENS),
    default=MAX_TOKENS,
    metavar="N",
    help="Limit each answer to N tokens.",
)
@common.reading_options
def mcp_command(project: str | None, max_tokens: int) -> None:
    """Let an agent search and read your history over MCP.

    This runs an MCP server on standard input and output, with the tools search, list_sessions, read and cost. The tools
    only read, and they mask likely credentials. To add the server to an agent:

    \b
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
    config = common.load_config()
    target = (
        config.store if config.named_store or config.has_store or common.syncs_before_reading(config) else ":memory:"
    )
    with closing(store.connect(target, create=config.named_store is None)) as database:
        if not common.syncs_before_reading(config):
            upgrade_if_free(database)
        build(database, config, project, max_tokens, catches_up=common.syncs_before_reading(config)).run("stdio")
