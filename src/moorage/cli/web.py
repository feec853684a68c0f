import html
import logging
import socket
import threading
import webbrowser
from pathlib import Path
from urllib.parse import urlsplit

import click
from msgspec.structs import replace

from moorage.cli import common, terminal
from moorage.core.errors import Unproven
from moorage.platform.config import Config, ServerSettings
from moorage.platform.files import replace_file
from moorage.server.tokens import LINK_SECONDS, SIGN_IN_PATH, TokenFile
from moorage.services import background_service

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}


@click.command()
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="For a server that has to be started.")
@common.reading_options
@common.json_option
def web(no_browser: bool, port: int | None, as_json: bool) -> None:
    """Open the web page, through a link that works once.

    If the store has no server, this is one until Ctrl+C: on loopback, and without the sweep.
    """
    chosen = common.settings()
    (token := TokenFile(chosen.home)).ensure()

    def invite(url: str, *, is_ours: bool) -> None:
        parts = urlsplit(url)
        if host := _ANY_ADDRESS.get(parts.hostname or ""):
            url = f"{parts.scheme}://{host}:{parts.port}"
        link = f"{url}{SIGN_IN_PATH}?code={token.new_pass('link')}"
        terminal.emit({"url": link}, indent=0) if as_json else print(link, flush=True)
        terminal.note(f"The link works once, for {LINK_SECONDS // 60} minutes." + " Ctrl+C stops the server." * is_ours)
        if not no_browser:  # a browser in the terminal would block the server
            threading.Thread(target=_open, args=[link, chosen.home], daemon=is_ours).start()

    url, state = background_service.server_of(chosen)
    if url:
        return invite(url, is_ours=False)
    if state != "none":
        raise Unproven(f"cannot tell where the store's server is: {state}", hint="Try again in a moment.")
    from moorage.server import lifecycle

    logging.basicConfig(format="moorage: %(message)s")
    settings = _on_loopback(chosen, port)
    return lifecycle.serve(
        chosen, settings, follow=common.wants_catching_up(), on_ready=lambda url: invite(url, is_ours=True)
    )


def _open(link: str, home: Path) -> None:
    """Hand the browser a private file that leads on to the link, since anyone can read its arguments in `ps`."""
    onward = f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(link)}"><title>Moorage</title>\n'
    replace_file(file := home / "sign-in.html", [onward.encode()])
    if not webbrowser.open(file.as_uri()):
        terminal.note("Found no browser; open the link yourself.")


def _on_loopback(chosen: Config, port: int | None) -> ServerSettings:
    """The usual port if it is free, so that bookmarks hold."""
    if port is None:
        try:
            socket.create_server(("127.0.0.1", port := chosen.settings.server.port)).close()
        except OSError:
            port = 0
    return replace(chosen.settings.server, host="127.0.0.1", port=port, tls_cert=None, tls_key=None, sweep=False)
