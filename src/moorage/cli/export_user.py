"""The `moorage export-user` command."""

from contextlib import closing
from datetime import datetime
from pathlib import Path

import click
from msgspec import Struct
from msgspec.structs import asdict

from moorage import store
from moorage.cli import common, terminal
from moorage.cli.erase_user import refuse_if_unknown
from moorage.cli.export import output_option
from moorage.core import codec
from moorage.library.user_export import export_user
from moorage.services import export
from moorage.services.context import Context


@click.command("export-user")
@click.argument("user")
@output_option
@common.store_option
@common.json_option
def export_user_command(user: str, output: Path | None, as_json: bool) -> None:
    """Export all that the store has of one user, as JSON.

    That is each of their sessions, with the entries of every branch, and their values, lists and usage. USER is the
    exact name that the library was given, or that a person pushes as.
    """
    config = common.load_config()
    with closing(store.connect(config.store, create=False)) as database, database.read() as transaction:
        refuse_if_unknown(transaction, user)
        data = codec.encode(_as_json(export_user(transaction, Context.of(database, config).prices, user))) + b"\n"
        if output is None or output == Path("-"):
            return terminal.print_json_bytes(data)
        export.save([*database.files(), config.file], transaction, output, [data])
    return terminal.print_json({"paths": [str(output.absolute())]}) if as_json else terminal.note(f"Wrote {output}.")


def _as_json(value: object) -> object:
    """Name the fields as every other command does, and leave what the user stored as it is."""
    if isinstance(value, Struct):
        return {_camel_case(name): _as_json(field) for name, field in asdict(value).items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    return value.isoformat() if isinstance(value, datetime) else codec.as_json(value)


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))
