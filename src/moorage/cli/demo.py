"""The `moorage demo` command."""

import tempfile
from contextlib import closing
from pathlib import Path

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.cli.cost import print_report
from moorage.cli.search import print_hits
from moorage.cli.sessions import print_sessions
from moorage.cli.sync import summary
from moorage.cli.terminal import paint
from moorage.core.model import Filters
from moorage.ingest.discovery import Discovery
from moorage.ingest.source_files import Origin
from moorage.ingest.sync import sync_discovered
from moorage.platform.config import Config, Settings
from moorage.platform.machine import host_name
from moorage.query.prices.book import PriceBook
from moorage.query.search import Options
from moorage.render.terminal_layout import BOLD
from moorage.services import search, sessions, usage
from moorage.services.context import Context

SAMPLES = Path(__file__).parent.parent / "samples"
_QUERY = "tiny demo shop"
_HITS_SHOWN = 3
_SESSIONS_SHOWN = 8


@click.command("demo")
@common.json_option
def demo_command(as_json: bool) -> None:
    """Try Moorage on sample sessions, in a temporary store.

    This shows the output of `sync`, `sessions`, `search` and `cost`. The samples were made by the real Claude Code,
    Codex and pi, talking to a fake model. None of your own history is read or changed.
    """
    with tempfile.TemporaryDirectory(prefix="moorage-demo-") as folder:
        config = Config(Path(folder), Path(folder, "config.toml"), Settings(), None)
        prices = PriceBook(config)
        no_filters = Filters()
        with closing(store.connect(config.store)) as database:
            discovery = Discovery(database.files())
            discovery.add_paths([SAMPLES])
            # With an explicit origin, no id is stored for this machine.
            synced = sync_discovered(database, discovery, origin=Origin(host_name()))
            context = Context(database, config, prices)
            search_results = search.search_history(database, _QUERY, no_filters, _HITS_SHOWN, Options())
            costs = usage.cost_report(context, "model", no_filters)
            if as_json:
                summaries = sessions.list_sessions(context, no_filters, everything=True, limit=None).summaries
                session_results = list(map(sessions.as_result, summaries))
                terminal.print_json(
                    {
                        "sessions": session_results,
                        "hits": search.as_result(search_results).hits,
                        "cost": usage.as_result(costs),
                    }
                )
                return
            terminal.say(
                _shell_prompt("sync"), summary(synced), "", _shell_prompt(f"sessions --limit {_SESSIONS_SHOWN}")
            )
            print_sessions(context, no_filters, everything=False, limit=_SESSIONS_SHOWN)
            terminal.say("", _shell_prompt(f"search {_QUERY} --limit {_HITS_SHOWN}"))
            with database.read() as transaction:
                print_hits(transaction, search_results.hits)
            terminal.say("", _shell_prompt("cost --by model"))
            print_report(costs, "model", {})
    terminal.say(
        "An unpriced model gets its price from `moorage prices update`, or your config.",
        "",
        "Those were samples, and their store is gone. For your own: moorage sessions",
    )


def _shell_prompt(command: str) -> str:
    return paint(f"$ moorage {command}", BOLD)
