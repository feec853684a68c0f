"""The `moorage pin` command, and the code that it shares with `moorage unpin`."""

import click

from moorage.cli import common, terminal
from moorage.core.text import one_line
from moorage.services import session_refs, sessions
from moorage.services.context import Context
from moorage.services.sessions import as_result, summarise


def build_command(name: str, *, pinned: bool, help_text: str) -> click.Command:
    @click.command(name, help=help_text)
    @click.argument("names", nargs=-1, required=True, metavar="SESSION...", shell_complete=common.complete_session)
    @common.reading_options
    @common.json_option
    def set_pinned(names: tuple[str, ...], as_json: bool) -> None:
        config = common.load_config()
        with common.open_store(config) as database:
            rows = sessions.pin(
                database,
                lambda transaction: [session_refs.find(transaction, session_name).key for session_name in names],
                pinned,
            )
            if as_json:
                with database.read() as transaction:
                    summaries = summarise(Context.of(database, config), transaction, rows)
                terminal.print_json({"sessions": list(map(as_result, summaries))})
            else:
                terminal.say(*(one_line(f"{name.capitalize()}ned {row.id}  {row.title or ''}") for row in rows))

    return set_pinned


pin_command = build_command(
    "pin",
    pinned=True,
    help_text="Protect sessions from being erased by retention limits.\n\n"
    "Their subagents, and any earlier sessions that they depend on, are protected too. "
    "You can still remove a pinned session with `moorage erase`.",
)
