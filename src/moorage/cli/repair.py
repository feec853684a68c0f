import os
from pathlib import Path

import click

from moorage.agents.base.writer import writer_of
from moorage.cli import common, terminal
from moorage.cli.handoff import FOLDER, keep_new
from moorage.core.text import count, one_line
from moorage.query.session_names import find
from moorage.services.handoff import new_session
from moorage.services.handoff import repair as repairing
from moorage.services.resume import require_resumable

_FAULTS_SHOWN = 20


@click.command()
@common.session_argument
@click.option("--before", type=common.POSITIVE, metavar="SEQ", help="End the copy before that entry.")
@click.option("--in", "folder", metavar="DIR", type=FOLDER, help="Put the copy where the agent looks from there.")
@click.option("--dry-run", is_flag=True, help="Only say what is wrong.")
@common.reading_options
@common.json_option
def repair(name: str, before: int | None, folder: Path | None, dry_run: bool, as_json: bool) -> None:
    """Say why an agent cannot resume a session, and write a mended copy under a new id. The original is untouched."""
    chosen, path = common.settings(), None
    with common.opened(chosen) as database:
        with database.read() as transaction:
            agent = require_resumable(session := find(transaction, name))
            writer = writer_of(agent)
            new = new_session.blank(str(folder or session.cwd or Path.cwd()))
            made = repairing.prepare(transaction, session, writer, new, before)
        if (made.faults or before) and not dry_run:
            keep_new(database, chosen, path := new_session.write(writer, new, session, made.records))
    if as_json:
        return terminal.emit({"faults": made.faults, "sessionId": path and new.id, "path": path and str(path)})
    lines = [one_line(f"{fault.kind.capitalize()}: {fault.explanation}.") for fault in made.faults[:_FAULTS_SHOWN]]
    lines += [f"And {count(len(made.faults) - _FAULTS_SHOWN, 'more fault')}."] * (len(made.faults) > _FAULTS_SHOWN)
    lines = lines or [
        "No damage that Moorage knows of."
        + " `resume` puts back a missing file, and `--before SEQ` makes a copy that ends earlier." * (not before)
    ]
    return terminal.say(
        *lines,
        *[f"Wrote a copy. Go on with: moorage resume {new.id}{' --in DIR' * (not os.path.isdir(session.cwd or ''))}"]
        * bool(path),
    )
