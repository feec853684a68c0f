import click

from moorage.cli import common, terminal
from moorage.core.text import one_line
from moorage.query import session_names
from moorage.services import sessions
from moorage.services.context import Context
from moorage.services.sessions import as_result, summarise


def command(name: str, pinned: bool, summary: str) -> click.Command:
    @click.command(name, help=summary)
    @click.argument("names", nargs=-1, required=True, metavar="SESSION...", shell_complete=common.complete_session)
    @common.reading_options
    @common.json_option
    def run(names: tuple[str, ...], as_json: bool) -> None:
        chosen = common.settings()
        with common.opened(chosen) as database:
            rows = sessions.pin(
                database, lambda within: [session_names.find(within, each).key for each in names], pinned
            )
            if as_json:
                with database.read() as transaction:
                    summaries = summarise(Context.of(database, chosen), transaction, rows)
                terminal.emit({"sessions": list(map(as_result, summaries))})
            else:
                terminal.say(*(one_line(f"{name.capitalize()}ned {row.id}  {row.title or ''}") for row in rows))

    return run


pin = command("pin", True, "Keep sessions from retention, with their subagents and the ancestors that they need.")
