import click

from moorage.cli import common, terminal
from moorage.cli.terminal import DIM, YELLOW, Column
from moorage.core.text import count
from moorage.query import secrets as listing
from moorage.query.session_names import short_ids
from moorage.render import formatting
from moorage.store import sources

_COLUMNS = (Column("KIND"), Column("MASKED", shrinks=True), Column("WHERE", style=YELLOW), Column("AGE", True, DIM))
_PLACES_SHOWN = 3
_CAVEAT = "Only known shapes are found: not a password in prose, nor anything encoded, split up or in an image."


@click.command()
@common.filter_options
@common.reading_options
@common.json_option
def secrets(as_json: bool) -> None:
    """List likely credentials in the history, masked, with where they are.

    \b
    It knows provider and cloud keys, tokens, private keys, passwords in URLs,
    and lines such as DB_PASSWORD=…. It misses a password in prose, a key of an
    unknown shape, and anything encoded, split up or in an image.
    """
    line, done = terminal.ProgressLine("Searching"), 0
    with common.opened(common.settings()) as database, database.read() as transaction:
        total = sources.total_file_bytes(transaction)

        def advance(read: int) -> None:
            nonlocal done
            line.show(done := done + read, total)

        try:
            found = listing.secrets(transaction, common.filters(database), advance)
        finally:
            line.clear()
        short = short_ids(transaction)
    if as_json:
        return terminal.emit({"secrets": [secret.as_json() for secret in found]})
    if not found:
        return terminal.say(f"No likely credential found. {_CAVEAT}")
    terminal.say(*terminal.table(_COLUMNS, [row for secret in found for row in _rows(secret, short)]))
    advice = "Rotate those that are real. Then `moorage erase SESSION`, or share with `moorage export --redact`."
    return terminal.note(f"{count(len(found), 'likely credential')}. {advice}\n{_CAVEAT}")


def _rows(secret: listing.Secret, short: dict[str, str]) -> list[list[str]]:
    places = list(secret.places.values())
    rows = [
        ["", "", short[place.session.id] + f" #{place.seq}" * bool(place.seq), formatting.age(place.at)]
        for place in places[:_PLACES_SHOWN]
    ]
    rows[0][:2] = secret.kind, secret.masked
    return rows + [["", "", f"and {len(places) - _PLACES_SHOWN:,} more", ""]] * (len(places) > _PLACES_SHOWN)
