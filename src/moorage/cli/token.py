import click

from moorage.cli import common, terminal
from moorage.server.tokens import TokenFile


@click.command()
@click.option("--rotate", is_flag=True, help="Replace it. A running server takes only the new one from then on.")
@common.json_option
def token(rotate: bool, as_json: bool) -> None:
    """Print the token that the HTTP API needs, making it if there is none."""
    file = TokenFile(common.settings().home)
    secret = file.rotate() if rotate else file.ensure()
    if as_json:
        terminal.emit({"token": secret, "path": str(file.path)})
    else:
        terminal.say(secret)
