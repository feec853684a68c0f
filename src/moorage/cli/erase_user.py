"""The `moorage erase-user` command."""

from contextlib import closing

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.cli.erase import erase_copies, what_remains
from moorage.core import times
from moorage.core.errors import NotFound
from moorage.core.text import count, one_line
from moorage.services.erase.users import erase_user
from moorage.store import members, users
from moorage.store.database import Transaction


@click.command("erase-user")
@click.argument("user")
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@common.store_option
@common.json_option
def erase_user_command(user: str, yes: bool, as_json: bool) -> None:
    """Remove a user's sessions, their store-wide state and their name from the store permanently.

    USER is the exact name that the library was given, or that a person pushes as. Their tokens stay in the cost totals,
    but no longer belong to anyone.
    """
    config = common.load_config()
    with closing(store.connect(config.store, create=False)) as database:
        with database.read() as transaction:
            members.refuse(transaction, "erase a user")
            refuse_if_unknown(transaction, user)
            sessions = count(len(users.session_keys(transaction, user)), "session")
        terminal.note(one_line(f"To erase: the user {user}, with {sessions}."))
        if not yes:
            common.confirm("Erase for good?")
        erased = erase_user(database, user, times.now())
        push_error = erase_copies(database, config)
    if as_json:
        terminal.print_json(erased.as_result())
    else:
        terminal.say(one_line(f"Erased {user}, with {count(len(erased.sessions), 'session')}."))
    terminal.note(what_remains(erased, database))
    if error := erased.scrub_error or push_error:
        raise error


def refuse_if_unknown(transaction: Transaction, user: str) -> None:
    if not users.is_known(transaction, user):
        raise NotFound(
            f"the store has nothing of a user {user!r}", hint="`moorage sessions --json` shows each session's."
        )
