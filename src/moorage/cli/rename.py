"""The `moorage rename` command."""

import click

from moorage.cli import common, run_common, terminal
from moorage.core.text import one_line
from moorage.runs import pane_io
from moorage.services import sessions
from moorage.services.context import Context
from moorage.services.sessions import as_result, summarise


@click.command("rename")
@click.argument("name", metavar="RUN|SESSION", shell_complete=run_common.complete_run_or_session)
@click.argument("title", nargs=-1, required=True)
@common.reading_options
@common.json_option
def rename_command(name: str, title: tuple[str, ...], as_json: bool) -> None:
    """Rename a run, or give a session your own TITLE.

    An empty TITLE restores the title that the agent gave the session. The agent's files are not changed, and a run's
    branch and folder keep their names.
    """
    with run_common.open_supervisor() as supervisor:
        if run := run_common.run_or_none(supervisor.database, name):
            run = pane_io.rename(supervisor, run, " ".join(title))
            if as_json:
                terminal.print_json(run_common.runs_as_json(supervisor, [run])[0])
            else:
                run_common.say(f"Run {run.num} is now called: {run.name}")
            return
    config = common.load_config()
    with common.open_store(config) as database:
        row = sessions.rename(database, name, " ".join(title))
        if as_json:
            with database.read() as transaction:
                terminal.print_json(as_result(summarise(Context.of(database, config), transaction, [row])[0]))
        else:
            terminal.say(one_line(f"{row.id} is now called: {row.title or '(untitled)'}"))
