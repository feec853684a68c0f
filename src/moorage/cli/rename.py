import click

from moorage.cli import common, run_common, terminal
from moorage.core.text import one_line
from moorage.runs import pane_io
from moorage.services import sessions
from moorage.services.context import Context
from moorage.services.sessions import as_result, summarise


@click.command()
@click.argument("name", metavar="RUN|SESSION", shell_complete=run_common.complete_either)
@click.argument("title", nargs=-1, required=True)
@common.reading_options
@common.json_option
def rename(name: str, title: tuple[str, ...], as_json: bool) -> None:
    """Give a run another name, or a session a TITLE of your own; an empty one brings back the agent's.

    The agent's files are not touched, and a run's branch and folder keep their names.
    """
    with run_common.supervising() as supervisor:
        if run := run_common.run_or_none(supervisor.database, name):
            run = pane_io.rename(supervisor, run, " ".join(title))
            if as_json:
                terminal.emit(run_common.as_listed(supervisor, [run])[0])
            else:
                run_common.say(f"Run {run.num} is now called: {run.name}")
            return
    chosen = common.settings()
    with common.opened(chosen) as database:
        row = sessions.rename(database, name, " ".join(title))
        if as_json:
            with database.read() as transaction:
                terminal.emit(as_result(summarise(Context.of(database, chosen), transaction, [row])[0]))
        else:
            terminal.say(one_line(f"{row.id} is now called: {row.title or '(untitled)'}"))
