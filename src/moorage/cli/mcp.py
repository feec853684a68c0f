"""The `moorage mcp` command."""

import sys
from contextlib import ExitStack, closing

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.core.errors import MoorageError
from moorage.ingest.sync import upgrade_if_free
from moorage.mcp.handshake import Handshake
from moorage.mcp.token_budget import MAX_TOKENS, MIN_TOKENS
from moorage.platform.config import Config
from moorage.store.database import Database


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
    if project == "":
        raise click.UsageError("--project is empty. Name one, or leave the option out to serve all.")
    if sys.stdin.isatty():
        terminal.note(
            "This waits for an MCP client; `moorage mcp --help` says how to add it to an agent. Ctrl+D ends it."
        )
    config = common.load_config()
    if config.named_store and not config.has_store:
        store.connect(config.store, create=False)  # raises, so that the agent reports the mistake as it starts
    handshake = Handshake()
    if not handshake.answer_opening_requests():
        return
    try:
        database = _open_store(config)
    except MoorageError as error:
        handshake.refuse(str(error))
        raise
    with closing(database), handshake.handing_over():
        from moorage.mcp.server import build

        build(database, config, project, max_tokens, catches_up=common.syncs_before_reading(config)).run("stdio")


def _open_store(config: Config) -> Database:
    """Open the store. That can start a long upgrade, so it is put off until a tool is called."""
    syncs = common.syncs_before_reading(config)
    target = config.store if config.named_store or config.has_store or syncs else ":memory:"
    with ExitStack() as on_failure:
        database = on_failure.enter_context(closing(store.connect(target, create=config.named_store is None)))
        if not syncs:
            upgrade_if_free(database)
        on_failure.pop_all()
    return database
