"""The `moorage load` command."""

from contextlib import closing
from pathlib import Path

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.core.errors import Damaged
from moorage.core.text import count
from moorage.services import dump, integrity
from moorage.store import backups


@click.command("load")
@click.argument("file", type=common.PathType(exists=True, dir_okay=False, path_type=Path))
@common.store_option
@common.json_option
def load_command(file: Path, as_json: bool) -> None:
    """Load a backup or a full export into an empty store.

    FILE is the output of `moorage backup` or `moorage export --all`. The store can be SQLite or PostgreSQL. Either
    everything is loaded or nothing is.
    """
    config = common.load_config()
    with closing(store.connect(config.store)) as database, terminal.session_progress("Loading") as on_progress:
        copied = dump.load(file, database, config.home, on_progress)
        backups.record_backup(database, file)
        problems = integrity.check(database, on_progress, checks_derived=False).problems
    if problems:
        raise Damaged(f"{file} was loaded, but {problems[0].what}")
    if as_json:
        terminal.print_json(copied)
    else:
        terminal.say(f"Loaded {count(copied.entries, 'entry', 'entries')} in {count(copied.sessions, 'session')}.")
