"""The `moorage web` command."""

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

_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}


@click.command("web")
@click.option("--act", is_flag=True, help="Let the page control runs and change sessions. Without this it only reads.")
@click.option("--url", "address", metavar="URL", help="Put this address of the server in the link, such as a tunnel's.")
@click.option("--no-browser", is_flag=True, help="Print the link without opening a browser.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Use this port if a server has to be started.")
@common.reading_options
@common.json_option
def web_command(act: bool, address: str | None, no_browser: bool, port: int | None, as_json: bool) -> None:
    """Browse your history and usage charts, and control runs, in a web browser.

    This opens a sign-in link that works only once. If no server is running for the store, the command starts one, which
    runs until you press Ctrl+C. That server listens only on 127.0.0.1, and does not clean up old runs or apply
    retention limits.
    """
    config = common.load_config()
    if address and not address.startswith(("http://", "https://")):
        raise click.UsageError("Write --url as http://localhost:7466 or https://NAME:7466.")
    token_file = TokenFile(config.home, may_act=act)
    token_file.ensure()

    def show_link(url: str, *, started_server: bool) -> None:
        parts = urlsplit(url)
        if host := _LOOPBACK_FOR_WILDCARD.get(parts.hostname or ""):
            url = f"{parts.scheme}://{host}:{parts.port}"
        link = f"{(address or url).rstrip('/')}{SIGN_IN_PATH}?code={token_file.new_pass('link')}"
        if as_json:
            terminal.print_json({"url": link}, indent=0)
        else:
            print(link, flush=True)
        ending = " Ctrl+C stops the server." if started_server else ""
        power = "Whoever opens it can run code here." if act else "It only reads; --act lets it control runs."
        terminal.note(f"The link works once, for {LINK_SECONDS // 60} minutes. {power}{ending}")
        if not no_browser:  # use a thread, because a text-mode browser would block the server
            threading.Thread(target=_open_in_browser, args=[link, config.home], daemon=started_server).start()

    url, state = background_service.server_of(config)
    if url:
        return show_link(url, started_server=False)
    if state != "none":
        raise Unproven(f"cannot tell where the store's server is: {state}", hint="Try again in a moment.")
    from moorage.server import lifecycle

    logging.basicConfig(format="moorage: %(message)s")
    settings = _loopback_settings(config, port)
    return lifecycle.serve(
        config, settings, follow=common.sync_requested(), on_ready=lambda url: show_link(url, started_server=True)
    )


def _open_in_browser(link: str, home: Path) -> None:
    """Open the link through a private file that redirects to it, since `ps` shows anyone a browser's arguments."""
    redirect_page = (
        f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(link)}"><title>Moorage</title>\n'
    )
    file = home / "sign-in.html"
    replace_file(file, [redirect_page.encode()])
    if not webbrowser.open(file.as_uri()):
        terminal.note("Found no browser; open the link yourself.")


def _loopback_settings(config: Config, port: int | None) -> ServerSettings:
    """Return settings for a temporary local server. It uses the usual port if that is free, so that bookmarks work."""
    if port is None:
        port = config.settings.server.port
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            port = 0
    return replace(config.settings.server, host="127.0.0.1", port=port, tls_cert=None, tls_key=None, sweep=False)
