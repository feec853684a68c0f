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


@click.command()
@click.option("--server", metavar="URL", help="Use that server's API. Beyond loopback, set MOORAGE_TOKEN.")
@common.filter_options
@common.reading_options
def top(server: str | None) -> None:
    """Watch runs, sessions and spend, live. ? lists the keys."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInput("`top` needs a terminal", hint="In a script, use `moorage ls` or `moorage sessions`.")
    if os.environ.get("NO_COLOR") == "":  # Textual heeds it only with a value
        os.environ["NO_COLOR"] = "1"
    with ExitStack() as stack:
        app = dashboard(stack, common.settings(), server, common.typed_filter(), follows=common.wants_catching_up())
        app.run()
    sys.exit(app.return_code)


def dashboard(
    stack: ExitStack, chosen: Config, server: str | None, typed_filter: str = "", *, follows: bool = True
) -> "TopApp":
    from moorage.tui.app import Notices, TopApp
    from moorage.tui.run_commands import RunCommands

    if server is not None:
        return _of_server(chosen, server, typed_filter)
    from moorage.tui.local import Local

    database = stack.enter_context(closing(store.connect(chosen.store, create=chosen.named_store is None)))
    common.pass_on_notes(database)
    backend = stack.enter_context(closing(Local(database, chosen, follows=follows and chosen.named_store is None)))
    app, log = TopApp(backend, RunCommands(chosen), typed_filter), logging.getLogger("moorage")
    log.addHandler(notices := Notices(app))
    stack.callback(log.removeHandler, notices)
    return app


def _of_server(chosen: Config, url: str, typed_filter: str) -> "TopApp":
    from moorage.server.tokens import TokenFile
    from moorage.services.background_service import server_of
    from moorage.tui.app import TopApp
    from moorage.tui.remote import Address, Remote
    from moorage.tui.run_commands import RunCommands

    address, token, file = Address(url), os.environ.get("MOORAGE_TOKEN", "").strip(), TokenFile(chosen.home)
    if not token and address.is_loopback and file.path.exists():  # our own token goes to no other machine
        token = file.read()
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidInput(
            "that server needs its token", hint="Set MOORAGE_TOKEN to what `moorage token` prints there."
        )
    # Only if it serves our own store does a NUM mean the same run to it and to us.
    is_ours = address.is_loopback and (own := server_of(chosen)[0]) and Address(own).port == address.port
    return TopApp(Remote(address, token), RunCommands(chosen) if is_ours else None, typed_filter)
