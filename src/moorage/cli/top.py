"""The `moorage top` command."""

import logging
import os
import sys
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

import click

from moorage import store
from moorage.cli import common
from moorage.core.errors import InvalidInput
from moorage.platform.config import Config

if TYPE_CHECKING:
    from moorage.tui.app import TopApp


@click.command("top")
@click.option(
    "--server",
    metavar="URL",
    help="Read from the Moorage server at this URL. If it is not on a loopback address, set MOORAGE_TOKEN to its "
    "token. To control its runs, use the token from `moorage token --act`.",
)
@common.filter_options
@common.reading_options
def top_command(server: str | None) -> None:
    """Open a live dashboard of runs, sessions and spending.

    Press ? in the dashboard to list its keys.
    """
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInput("`top` needs a terminal", hint="In a script, use `moorage ls` or `moorage sessions`.")
    if os.environ.get("NO_COLOR") == "":  # Textual ignores it when it is empty
        os.environ["NO_COLOR"] = "1"
    with ExitStack() as stack:
        app = build_dashboard(
            stack, common.load_config(), server, common.filter_text(), follows=common.sync_requested()
        )
        app.run()
    sys.exit(app.return_code)


def build_dashboard(
    stack: ExitStack, config: Config, server: str | None, filter_text: str = "", *, follows: bool = True
) -> "TopApp":
    """Build the dashboard for the local store or for `server`. Closing `stack` releases what it uses."""
    from moorage.tui.app import NotificationHandler, TopApp

    if server is not None:
        return _remote_dashboard(config, server, filter_text)
    from moorage.tui.local import LocalBackend

    database = stack.enter_context(closing(store.connect(config.store, create=config.named_store is None)))
    common.print_notes(database)
    backend = stack.enter_context(
        closing(LocalBackend(database, config, follows=follows and config.named_store is None))
    )
    app = TopApp(backend, config, filter_text)
    log = logging.getLogger("moorage")
    notices = NotificationHandler(app)
    log.addHandler(notices)
    stack.callback(log.removeHandler, notices)
    return app


def _remote_dashboard(config: Config, url: str, filter_text: str) -> "TopApp":
    from moorage.server.tokens import TokenFile
    from moorage.services.background_service import server_of
    from moorage.tui.app import TopApp
    from moorage.tui.remote import RemoteBackend, ServerUrl

    address = ServerUrl(url)
    token = os.environ.get("MOORAGE_TOKEN", "").strip()
    own_url = server_of(config)[0] if address.is_loopback else None
    is_ours = own_url and ServerUrl(own_url).port == address.port
    token_file = TokenFile(config.home)
    if not token and is_ours:
        token = TokenFile(config.home, may_act=True).ensure()
    elif not token and address.is_loopback and token_file.path.exists():  # never send our token to another machine
        token = token_file.read()
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidInput(
            "that server needs its token", hint="Set MOORAGE_TOKEN to what `moorage token` prints there."
        )
    # Attach only if the server uses our own store. Otherwise a run's number would mean another run here.
    return TopApp(RemoteBackend(address, token), config if is_ours else None, filter_text)
