"""The `moorage export` command."""

import codecs
import sys
from contextlib import AbstractContextManager
from pathlib import Path

import click

from moorage.cli import common, terminal
from moorage.core.text import terminal_safe
from moorage.services import export
from moorage.services.context import Context
from moorage.services.session_refs import find
from moorage.store import backups
from moorage.store.database import Database, Transaction

output_option = click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=common.PathType(dir_okay=False, readable=False, path_type=Path),
    help="Write to FILE instead of standard output.",
)


def _begin_export(database: Database, output: Path | None) -> AbstractContextManager[Transaction]:
    """Start a read transaction, first recording the output's folder so that an unfinished copy can be found."""
    if output and not output.is_char_device():
        backups.record_backup_folder(database, output.resolve().parent)
    return database.read()


@click.command("export")
@click.argument("name", metavar="[SESSION]", required=False, shell_complete=common.complete_session)
@click.option("--all", "everything", is_flag=True, help="Export the whole store, as JSON that `moorage load` can read.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(export.FORMATS),
    help="Choose the output format.  [default: based on FILE's extension, or else markdown]",
)
@output_option
@click.option(
    "--generation",
    type=common.POSITIVE,
    metavar="N",
    help="With the raw format, export version N of a transcript that the agent has rewritten.",
)
@click.option(
    "--redact", is_flag=True, help="Mask likely credentials. See `moorage secrets --help` for what this can miss."
)
@common.reading_options
@common.json_option
def export_command(
    name: str | None,
    everything: bool,
    format_name: str | None,
    output: Path | None,
    generation: int | None,
    redact: bool,
    as_json: bool,
) -> None:
    """Export a session to standard output or to a file.

    SESSION is a session's id, the start of its id, or its title. These are the formats:

    \b
      raw       The original transcript, byte for byte, uncompressed.
      json      Every entry, with the payload that the agent wrote.
      markdown  The conversation, with tool calls and their output.
      html      The conversation as one self-contained page with no scripts.
      atif      A trajectory in the Agent Trajectory Interchange Format.
    """
    output = None if output == Path("-") else output
    if everything == (name is not None):
        raise click.UsageError("Either name a SESSION, or give --all.")
    if everything:
        requested_format = format_name or export.BY_SUFFIX.get(output.suffix if output else "")
        if requested_format not in (None, "json") or redact or generation:
            raise click.UsageError(
                "--all is always JSON, and whole: it takes no other format, --redact or --generation."
            )
        format_name = "json"
    if as_json and output is None and format_name not in (None, "json", "atif"):
        raise click.UsageError(f"--json with --format {format_name} needs -o FILE.")
    if not format_name:
        suffix = output.suffix.lower() if output else ""
        if output and output.name.lower().endswith(export.SUFFIXES["atif"]):
            suffix = export.SUFFIXES["atif"]
        format_name = export.BY_SUFFIX.get(suffix, "json" if as_json else "markdown")
    config = common.load_config()
    with common.open_store(config) as database, _begin_export(database, output) as transaction:
        if name is None:
            from moorage.services.dump import dump

            chunks = dump(database, transaction)
        else:
            context, session = Context.of(database, config), find(transaction, name)
            chunks = export.export(context, transaction, session, format_name, generation, redacts=redact)
        if output:
            export.save([*database.files(), config.file], transaction, output, chunks)
            if everything:
                backups.record_backup(database, output)
            if as_json:
                terminal.print_json({"paths": [str(output.absolute())]})
            else:
                terminal.note(f"Wrote {output}.")
        elif format_name in ("json", "atif") and (name or sys.stdout.isatty()):
            for chunk in chunks:
                terminal.print_json_bytes(chunk)
        elif sys.stdout.isatty():  # escape even raw bytes, so that they cannot control the terminal
            sys.stdout.writelines(map(terminal_safe, codecs.iterdecode(chunks, "utf-8", errors="replace")))
        else:
            sys.stdout.buffer.writelines(chunks)
