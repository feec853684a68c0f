import shlex

import click

from moorage.cli import common, terminal
from moorage.core.errors import NotFound
from moorage.server.tokens import TokenFile


@click.command()
@click.option("--rotate", is_flag=True, help="Replace it. A running server takes only the new one from then on.")
@click.option("--proxy", is_flag=True, help="Print new base URLs for one program, at the proxy of `serve --record`.")
@common.store_option
@common.json_option
def token(rotate: bool, proxy: bool, as_json: bool) -> None:
    """Print the token that the HTTP API needs, making it if there is none."""
    file = TokenFile(common.settings().home)
    secret = file.rotate() if rotate else file.ensure()
    if proxy:
        _print_base_urls(file, as_json)
    elif as_json:
        terminal.emit({"token": secret, "path": str(file.path)})
    else:
        terminal.say(secret)


def _print_base_urls(file: TokenFile, as_json: bool) -> None:
    from moorage.proxy.upstreams import Upstreams
    from moorage.services import background_service

    url, _ = background_service.server_of(common.settings(), "proxyUrl")
    if url is None:
        raise NotFound(
            "found no server of this store that has a proxy", hint="Start one with `moorage serve --record`."
        )
    variables = Upstreams(url + file.new_prefix(), {}, {}).variables()
    if as_json:
        terminal.emit(variables)
    else:
        terminal.say(*(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))
