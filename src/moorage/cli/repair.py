"""The `moorage repair` command."""

import os
from pathlib import Path

import click

from moorage.agents.base.writer import writer_of
from moorage.cli import common, terminal
from moorage.cli.handoff import FOLDER, sync_new_transcript
from moorage.core.errors import InvalidInput
from moorage.core.text import count, one_line
from moorage.services.handoff import new_session, repair
from moorage.services.resume import require_resumable
from moorage.services.session_refs import find

_FAULTS_SHOWN = 20


@click.command("repair")
@common.session_argument
@click.option(
    "--before",
    type=common.POSITIVE,
    metavar="SEQ",
    help="End the copy just before the entry with this number, as `moorage show` prints it.",
)
@click.option(
    "--in",
    "folder",
    metavar="DIR",
    type=FOLDER,
    help="Write the copy so that the agent finds it when started in this folder.",
)
@click.option("--dry-run", is_flag=True, help="Report what is wrong, without writing a copy.")
@common.reading_options
@common.json_option
def repair_command(name: str, before: int | None, folder: Path | None, dry_run: bool, as_json: bool) -> None:
    """Find why an agent cannot resume a session, and write a repaired copy.

    The copy gets a new id, which you can pass to `moorage resume`. The original session is not changed.
    """
    config = common.load_config()
    path = None
    with common.open_store(config) as database:
        with database.read() as transaction:
            session = find(transaction, name)
            agent = require_resumable(session)
            if agent.has_database:
                hint = f"To continue in a new session: moorage handoff {one_line(session.id)} --to {agent.name}"
                raise InvalidInput(f"{agent.label} keeps its sessions in a database, which is not repaired", hint=hint)
            writer = writer_of(agent)
            new = new_session.blank(writer, session, str(folder or session.cwd or Path.cwd()))
            repaired = repair.prepare(transaction, session, writer, new, before)
        if (repaired.faults or before) and not dry_run:
            path = new_session.write(writer, new, session, repaired.records)
            sync_new_transcript(database, config, path)
    if as_json:
        return terminal.print_json(
            {"faults": repaired.faults, "sessionId": path and new.id, "path": path and str(path)}
        )
    lines = [one_line(f"{fault.kind.capitalize()}: {fault.explanation}.") for fault in repaired.faults[:_FAULTS_SHOWN]]
    if len(repaired.faults) > _FAULTS_SHOWN:
        lines.append(f"And {count(len(repaired.faults) - _FAULTS_SHOWN, 'more fault')}.")
    if not lines:
        advice = " `resume` puts back a missing file, and `--before SEQ` makes a copy that ends earlier."
        lines.append("No damage that Moorage knows of." + ("" if before else advice))
    if path:
        folder_option = "" if os.path.isdir(session.cwd or "") else " --in DIR"
        lines.append(f"Wrote a copy. Go on with: moorage resume {new.id}{folder_option}")
    return terminal.say(*lines)
