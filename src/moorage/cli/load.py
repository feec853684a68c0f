from contextlib import closing
from pathlib import Path

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.core.errors import Damaged
from moorage.core.text import count
from moorage.services import dump, integrity
from moorage.store import backups


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@common.store_option
@common.json_option
def load(file: Path, as_json: bool) -> None:
    """Fill an empty store, on either back end, from a backup or from `export --all`. It lands whole or not at all."""
    chosen = common.settings()
    with closing(store.connect(chosen.store)) as database, terminal.counting("Loading") as shown:
        copied = dump.load(file, database, chosen.home, shown)
        backups.record_backup(database, file)
        problems = integrity.check(database, shown, deeply=False).problems
    if problems:
        raise Damaged(f"{file} was loaded, but {problems[0].what}")
    if as_json:
        terminal.emit(copied)
    else:
        terminal.say(f"Loaded {count(copied.entries, 'entry', 'entries')} in {count(copied.sessions, 'session')}.")
