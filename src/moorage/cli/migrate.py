"""The `moorage migrate` command."""

from contextlib import closing

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.core.text import one_line
from moorage.ingest import sync
from moorage.ingest.progress import Progress
from moorage.store import schema


@click.command("migrate")
@click.option("--check", is_flag=True, help="Change nothing, and exit with status 1 if the store needs a migration.")
@common.store_option
@common.json_option
def migrate_command(check: bool, as_json: bool) -> None:
    """Create a store, or bring it to the format of this version of Moorage.

    Other commands, and `moorage.open`, do this by themselves. Run it as a step of a deploy if your workers open the
    store with migrate=False. Once it has finished, a process of an older release can no longer write to the store.
    """
    with closing(store.connect_as_it_is(common.load_config().store, create=not check)) as database:
        if check:
            with database.read() as transaction:
                before = schema.stored_format(database, transaction)
        else:
            before = schema.ensure_current(database, create=True)
            sync.upgrade(database, Progress())
    name, current = one_line(database.name), schema.FORMAT_VERSION
    if as_json:
        terminal.print_json({"formatBefore": before, "format": before if check else current, "currentFormat": current})
    elif before == current:
        terminal.say(f"{name} has the current format, {current}.")
    elif check:
        terminal.say(
            f"{name} has format {before}, and needs a migration to {current}." if before else f"{name} is empty."
        )
    else:
        terminal.say(f"Migrated {name} from format {before} to {current}." if before else f"Created {name}.")
    if check and before != current:
        click.get_current_context().exit(1)
