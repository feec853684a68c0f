import os
from pathlib import Path

import click

from moorage.cli import common, terminal
from moorage.core.text import count, one_line, size
from moorage.services.backup import back_up


@click.command()
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@common.reading_options
@common.json_option
def backup(file: Path, as_json: bool) -> None:
    """Write a copy of the whole store to a new FILE, and verify it. Writers go on meanwhile.

    The copy is a SQLite store: read it with --store FILE, or bring it back with `moorage load FILE`.
    """
    file = Path(os.path.realpath(file.parent), file.name)
    with common.opened(common.settings()) as database, terminal.counting("Backing up") as shown:
        copied = back_up(database, file, shown)
    written = file.stat().st_size
    if as_json:
        terminal.emit({"path": str(file), "sessions": copied.sessions, "entries": copied.entries, "bytes": written})
    else:
        terminal.say(one_line(f"Wrote and verified {file}: {count(copied.sessions, 'session')}, {size(written)}."))
