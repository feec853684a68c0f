from contextlib import closing
from pathlib import Path

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.recovery import dumping
from moorage.text import count


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@common.store_option
@common.json_option
def load(file: Path, as_json: bool) -> None:
    """Fill an empty store, on either back end, from a backup or from `export --all`. It lands whole or not at all."""
    chosen = common.settings()
    with closing(store.connect(chosen.store)) as database, terminal.counting("Indexing") as shown:
        copied = dumping.load(file, database, chosen.home, shown)
    if as_json:
        terminal.emit(copied)
    else:
        terminal.say(f"Loaded {count(copied.entries, 'entry', 'entries')} in {count(copied.sessions, 'session')}.")
