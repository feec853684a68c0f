from pathlib import Path

import click

from moorage.cli import common, terminal
from moorage.core.text import one_line
from moorage.query.session_names import find
from moorage.render import formatting
from moorage.services import restore as restoring
from moorage.store.sessions import SessionRow


@click.command()
@common.session_argument
@click.option(
    "--to",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Write beneath DIR, laid out like the agent's folder.",
)
@click.option("--generation", type=common.POSITIVE, metavar="N", help="That version of a rewritten transcript.")
@common.reading_options
@common.json_option
def restore(name: str, to: str | None, generation: int | None, as_json: bool) -> None:
    """Put a session's files back in its agent's folder, byte for byte.

    Its side files, its subagents and the ancestors that a Codex fork needs come too. If a file is there and differs,
    nothing is written and the exit status is 3.
    """
    if to == "":
        raise click.UsageError("--to is empty. Name a folder, or leave the option out to use the agent's.")
    with common.opened(common.settings()) as database, database.read() as transaction:
        mention_redaction(session := find(transaction, name))
        restored = restoring.restore(transaction, session, Path(to) if to else None, generation)
    if as_json:
        terminal.emit(restored.as_json())
    else:
        for path in restored.paths:
            terminal.say(f"{'Restored' if path in restored.written else 'In place'} {one_line(str(path))}")
    explain_choices(restored.choices)
    if restored.missing_ancestor:
        terminal.note(f"moorage: this fork cannot be resumed without {restored.missing_ancestor}, which is not kept")


def mention_redaction(session: SessionRow) -> None:
    if session.is_redacted:
        terminal.note("moorage: this is a redacted copy: where it held a credential, the agent will see asterisks")


def explain_choices(files: list[restoring.KeptFile]) -> None:
    for file in files:
        terminal.note(one_line(f"{file.path.name} was rewritten: chose generation {file.number} of {len(file.kept)}."))
        if file.is_transcript:
            for kept in sorted(file.kept, key=lambda kept: kept.number):
                state = "" if kept.sound else ", damaged"
                modified = formatting.local_time(kept.modified_at)
                terminal.note(f"  --generation {kept.number}: {kept.size:,} bytes, {modified}{state}")
