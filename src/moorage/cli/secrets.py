"""The `moorage secrets` command."""

import click

from moorage.cli import common, terminal
from moorage.cli.terminal import Column
from moorage.core.text import count
from moorage.query import memos, secrets
from moorage.query.session_names import short_ids
from moorage.render import formatting
from moorage.render.terminal_layout import DIM, YELLOW

_COLUMNS = (
    Column("KIND"),
    Column("MASKED", shrinks=True),
    Column("WHERE", style=YELLOW),
    Column("AGE", right=True, style=DIM),
)
_PLACES_SHOWN = 3
_CAVEAT = "Only known shapes are found: not a password in prose, nor anything encoded, split up or in an image."


@click.command("secrets")
@common.filter_options
@common.reading_options
@common.json_option
def secrets_command(as_json: bool) -> None:
    """List likely credentials in your history, and where they appear.

    The values are masked. This recognises model provider and cloud keys, tokens, private keys, passwords in URLs, and
    lines such as DB_PASSWORD=…. It misses passwords in ordinary sentences, keys in unknown formats, and anything that
    is encoded, split up or in an image. A session is read in full only the first time, and after it changes.
    """
    config = common.load_config()
    with common.open_store(config) as database:
        filters, memo_path = common.filters(database), memos.path_of(config.home, database, "secrets")
        with terminal.session_progress("Searching") as on_progress, database.read() as transaction:
            credentials = secrets.secrets(transaction, filters, memo_path, on_progress)
            abbreviations = short_ids(transaction)
    if as_json:
        return terminal.print_json({"secrets": [secret.as_json() for secret in credentials]})
    if not credentials:
        return terminal.say(f"No likely credential found. {_CAVEAT}")
    terminal.say(*terminal.table(_COLUMNS, [row for secret in credentials for row in _rows(secret, abbreviations)]))
    advice = "Rotate those that are real. Then `moorage erase SESSION`, or share with `moorage export --redact`."
    return terminal.note(f"{count(len(credentials), 'likely credential')}. {advice}\n{_CAVEAT}")


def _rows(secret: secrets.Secret, abbreviations: dict[str, str]) -> list[list[str]]:
    places = list(secret.places.values())
    rows = [
        ["", "", abbreviations[place.session.id] + (f" #{place.seq}" if place.seq else ""), formatting.age(place.at)]
        for place in places[:_PLACES_SHOWN]
    ]
    rows[0][:2] = secret.kind, secret.masked
    if len(places) > _PLACES_SHOWN:
        rows.append(["", "", f"and {len(places) - _PLACES_SHOWN:,} more", ""])
    return rows
