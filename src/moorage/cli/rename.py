import click

from moorage.cli import common, terminal
from moorage.history import sessions
from moorage.history.prices import PriceBook
from moorage.text import one_line


@click.command()
@common.session_argument
@click.argument("title", nargs=-1, required=True)
@common.reading_options
@common.json_option
def rename(name: str, title: tuple[str, ...], as_json: bool) -> None:
    """Give a session a TITLE of your own; an empty one brings back the agent's. The agent's files are not touched."""
    chosen = common.settings()
    with common.opened(chosen) as database:
        row = sessions.rename(database, name, " ".join(title))
        if as_json:
            with database.read() as transaction:
                terminal.emit(sessions.summarise(transaction, PriceBook(chosen), [row])[0].as_json())
        else:
            terminal.say(one_line(f"{row.id} is now called: {row.title or '(untitled)'}"))
