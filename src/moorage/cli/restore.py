"""The `moorage restore` command."""

from pathlib import Path

import click

from moorage.cli import common, terminal
from moorage.core.text import one_line
from moorage.render import formatting
from moorage.services import restore
from moorage.services.session_refs import find
from moorage.store.sessions import SessionRow


@click.command("restore")
@common.session_argument
@click.option(
    "--to",
    metavar="DIR",
    type=common.PathType(file_okay=False),
    help="Write the files under DIR instead, in the same layout as the agent's folder.",
)
@click.option(
    "--generation",
    type=common.POSITIVE,
    metavar="N",
    help="Restore version N of a transcript that the agent has rewritten.",
)
@common.reading_options
@common.json_option
def restore_command(name: str, to: str | None, generation: int | None, as_json: bool) -> None:
    """Restore a session's files to its agent's folder, byte for byte.

    This restores the transcript, the files that the agent keeps beside it, its subagents, and any earlier sessions that
    a Codex fork depends on. If a file already exists with different contents, nothing is written and the exit status is
    3.
    """
    if to == "":
        raise click.UsageError("--to is empty. Name a folder, or leave the option out to use the agent's.")
    with common.open_store(common.load_config()) as database, database.read() as transaction:
        session = find(transaction, name)
        warn_if_redacted(session)
        restored = restore.restore(transaction, session, Path(to) if to else None, generation)
    if as_json:
        terminal.print_json(restored.as_json())
    else:
        for path in restored.paths:
            terminal.say(f"{'Restored' if path in restored.written else 'In place'} {one_line(str(path))}")
    report_generations(restored.rewritten_files)
    if restored.missing_ancestor:
        terminal.note(f"moorage: this fork cannot be resumed without {restored.missing_ancestor}, which is not kept")


def warn_if_redacted(session: SessionRow) -> None:
    if session.is_redacted:
        terminal.note("moorage: this is a redacted copy: where it held a credential, the agent will see asterisks")


def report_generations(files: list[restore.StoredFile]) -> None:
    """Say which generation of each rewritten file was restored, and list a transcript's other generations."""
    for file in files:
        terminal.note(
            one_line(f"{file.path.name} was rewritten: chose generation {file.number} of {len(file.generations)}.")
        )
        if file.is_transcript:
            for generation in sorted(file.generations, key=lambda generation: generation.number):
                state = "" if generation.sound else ", damaged"
                modified = formatting.local_time(generation.modified_at)
                terminal.note(f"  --generation {generation.number}: {generation.size:,} bytes, {modified}{state}")
