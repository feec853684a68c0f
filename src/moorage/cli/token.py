"""The `moorage token` command."""

import click

from moorage.cli import common, terminal
from moorage.core.errors import NotFound
from moorage.platform import shell_lines
from moorage.server.tokens import TokenFile


@click.command("token")
@click.option("--act", is_flag=True, help="Use the token that may also control runs, and so can run code here.")
@click.option(
    "--rotate",
    is_flag=True,
    help="Replace the token with a new one. Without --act, the token that may act is revoked too.",
)
@click.option(
    "--proxy",
    is_flag=True,
    help="Print new base URLs that send one program's model calls through the proxy of `moorage serve --record`.",
)
@common.store_option
@common.json_option
def token_command(act: bool, rotate: bool, proxy: bool, as_json: bool) -> None:
    """Print the access token for the HTTP API.

    The token is created if it does not exist yet.
    """
    if act and proxy:
        raise click.UsageError("--act and --proxy do not go together.")
    home = common.load_config().home
    token_file = TokenFile(home, may_act=act)
    if rotate:
        TokenFile(home, may_act=True).path.unlink(missing_ok=True)
    secret = token_file.rotate() if rotate else token_file.ensure()
    if proxy:
        _print_base_urls(token_file, as_json)
    elif as_json:
        terminal.print_json({"token": secret, "path": str(token_file.path)})
    else:
        terminal.say(secret)


def _print_base_urls(token_file: TokenFile, as_json: bool) -> None:
    from moorage.proxy.upstreams import Upstreams
    from moorage.services import background_service

    url, _ = background_service.server_of(common.load_config(), "proxyUrl")
    if url is None:
        raise NotFound(
            "found no server of this store that has a proxy", hint="Start one with `moorage serve --record`."
        )
    variables = Upstreams(url + token_file.new_proxy_path(), {}, {}).variables()
    if as_json:
        terminal.print_json(variables)
    else:
        terminal.say(*(shell_lines.set_variable(name, value) for name, value in variables.items()))
