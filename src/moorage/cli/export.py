import codecs
import sys
from contextlib import AbstractContextManager
from pathlib import Path

import click

from moorage.cli import common, terminal
from moorage.core.text import terminal_safe
from moorage.query.session_names import find
from moorage.services import export as exports
from moorage.services.context import Context
from moorage.services.sessions import summarise
from moorage.store import backups
from moorage.store.database import Database, Transaction


def _reading_for(database: Database, output: Path | None) -> AbstractContextManager[Transaction]:
    if output and not output.is_char_device():
        backups.record_backup_folder(database, output.resolve().parent)
    return database.read()


@click.command()
@click.argument("name", metavar="[SESSION]", required=False, shell_complete=common.complete_session)
@click.option("--all", "everything", is_flag=True, help="The whole store, as JSON that `moorage load` takes.")
@click.option("--format", "form", type=click.Choice(exports.FORMATS), help="[default: by FILE's ending, else markdown]")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Write there, not to standard output.",
)
@click.option("--generation", type=common.POSITIVE, metavar="N", help="With raw: that version of a rewritten file.")
@click.option("--redact", is_flag=True, help="Mask likely credentials; `moorage secrets --help` says what that misses.")
@common.reading_options
@common.json_option
def export(
    name: str | None,
    everything: bool,
    form: str | None,
    output: Path | None,
    generation: int | None,
    redact: bool,
    as_json: bool,
) -> None:
    """Write a session to standard output, or to FILE.

    \b
      raw       the transcript's own bytes, uncompressed
      json      every entry, with its native payload
      markdown  the conversation, with tool calls and their output
      html      the same as one page that loads and runs nothing
    """
    output = None if output == Path("-") else output
    if everything == (name is not None):
        raise click.UsageError("Either name a SESSION, or give --all.")
    if everything and (
        (form or exports.BY_SUFFIX.get(output.suffix if output else "")) not in (None, "json") or redact or generation
    ):
        raise click.UsageError("--all is always JSON, and whole: it takes no other format, --redact or --generation.")
    form = "json" if everything else form
    if as_json and output is None and form not in (None, "json"):
        raise click.UsageError(f"--json with --format {form} needs -o FILE.")
    form = form or exports.BY_SUFFIX.get(output.suffix.lower() if output else "", "json" if as_json else "markdown")
    chosen = common.settings()
    with common.opened(chosen) as database, _reading_for(database, output) as transaction:
        if name is None:
            from moorage.services.dump import dump

            chunks = dump(database, transaction)
        else:
            [summary] = summarise(Context.of(database, chosen), transaction, [find(transaction, name)])
            chunks = exports.export(transaction, summary, form, generation, redacts=redact)
        if output:
            exports.save([*database.files(), chosen.file], transaction, output, chunks)
            if everything:
                backups.record_backup(database, output)
            if as_json:
                terminal.emit({"paths": [str(output.absolute())]})
            else:
                terminal.note(f"Wrote {output}.")
        elif form == "json" and (name or sys.stdout.isatty()):
            for chunk in chunks:
                terminal.emit_json_bytes(chunk)
        elif sys.stdout.isatty():  # even raw bytes must not drive a terminal
            sys.stdout.writelines(map(terminal_safe, codecs.iterdecode(chunks, "utf-8", errors="replace")))
        else:
            sys.stdout.buffer.writelines(chunks)
