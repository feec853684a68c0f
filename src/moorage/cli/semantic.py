"""The `moorage semantic` commands."""

from contextlib import closing

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.core.text import count, one_line
from moorage.services import semantic
from moorage.store.database import Database


@click.group("semantic")
def semantic_command() -> None:
    """Turn search by meaning on or off.

    While it is on, a search also finds sessions that say the same thing in other words. A small model runs on this
    machine, and no history leaves it. This needs the extra `semantic`.
    """


@semantic_command.command("on")
@click.option(
    "--model",
    metavar="NAME_OR_FOLDER",
    help="Use this model from the Hugging Face hub, or the one in this folder. The default is the model that the store"
    f" already uses, or else {semantic.DEFAULT_MODEL}.",
)
@common.reading_options
@common.json_option
def turn_on(model: str | None, as_json: bool) -> None:
    """Download the model, and build the vectors of your history.

    The newest sessions come first. You can search meanwhile, or interrupt this and run it again later. From then on,
    `moorage sync` and `moorage serve` build the vectors of new history.
    """
    config = common.load_config()
    store.connect(config.store).close()  # the choice has to be saved, even if there is no history yet
    with common.open_store(config) as database:
        semantic.turn_on(database, model, lambda name: terminal.note(one_line(f"Downloading {name}…")))
        with terminal.session_progress("Embedding") as on_progress:
            semantic.catch_up(database, on_progress, waits=True)
        _report_status(database, as_json)


@semantic_command.command("off")
@common.store_option
@common.json_option
def turn_off(as_json: bool) -> None:
    """Search by words alone again, and delete the vectors."""
    with closing(common.connect(common.load_config())) as database:
        semantic.turn_off(database)
        _report_status(database, as_json)


@semantic_command.command("status")
@common.store_option
@common.json_option
def show_status(as_json: bool) -> None:
    """Show the model, and how many sessions still wait for their vectors."""
    with closing(common.connect(common.load_config())) as database:
        _report_status(database, as_json)


def _report_status(database: Database, as_json: bool) -> None:
    status = semantic.status(database)
    if as_json:
        terminal.print_json(status)
        return
    if not status.on:
        terminal.say("Search by meaning is off. `moorage semantic on` turns it on.")
        return
    done = f"{status.sessions - status.waiting:,} of {count(status.sessions, 'session')}"
    terminal.say(
        one_line(f"Search by meaning is on, with {status.model}."),
        f"It covers {done}, with {count(status.vectors, 'vector')}.",
    )
    if status.problem:
        terminal.say(one_line(f"It does not work on this machine: {status.problem}"))
    elif status.waiting:
        terminal.say("`moorage sync` or `moorage serve` does the rest.")
