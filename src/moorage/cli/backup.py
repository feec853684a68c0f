"""The `moorage backup` command."""

import os
from pathlib import Path

import click

from moorage.cli import common, terminal
from moorage.core.text import count, one_line, size
from moorage.services.backup import back_up


@click.command("backup")
@click.argument("file", type=common.PathType(readable=False, path_type=Path))
@common.reading_options
@common.json_option
def backup_command(file: Path, as_json: bool) -> None:
    """Write a verified copy of the whole store to FILE.

    FILE must not exist yet. Other programs can keep writing to the store during the backup. The copy is a SQLite store:
    read it with --store FILE, or load it into an empty store with `moorage load FILE`.
    """
    file = Path(os.path.realpath(file.parent), file.name)
    with common.open_store(common.load_config()) as database, terminal.session_progress("Backing up") as on_progress:
        copied = back_up(database, file, on_progress)
    file_size = file.stat().st_size
    if as_json:
        terminal.print_json(
            {"path": str(file), "sessions": copied.sessions, "entries": copied.entries, "bytes": file_size}
        )
    else:
        terminal.say(one_line(f"Wrote and verified {file}: {count(copied.sessions, 'session')}, {size(file_size)}."))
