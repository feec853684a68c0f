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
from moorage.cli.terminal import BOLD, paint
from moorage.core.model import Filters
from moorage.ingest.discovery import Discovery
from moorage.ingest.source_files import Origin
from moorage.ingest.sync import sync_discovered
from moorage.platform.config import Config, Settings
from moorage.platform.machine import host_name
from moorage.query.prices import PriceBook
from moorage.services import search, sessions, usage
from moorage.services.context import Context

SAMPLES = Path(__file__).parent.parent / "samples"
_QUERY, _HITS, _SESSIONS = "tiny demo shop", 3, 8


@click.command()
@common.json_option
def demo(as_json: bool) -> None:
    """Sync, list, search and cost the bundled samples in a throwaway store.

    The samples are sessions of the real Claude Code, Codex and pi with a fake model. Nothing of yours is read or
    written.
    """
    with tempfile.TemporaryDirectory(prefix="moorage-demo-") as folder:
        chosen = Config(Path(folder), Path(folder, "config.toml"), Settings(), None)
        prices, everything = PriceBook(chosen), Filters()
        with closing(store.connect(chosen.store)) as database:
            discovery = Discovery(database.files())
            discovery.add_paths([SAMPLES])
            synced = sync_discovered(
                database, discovery, origin=Origin(host_name())
            )  # which stores no id for this machine
            context = Context(database, chosen, prices)
            found = search.search_history(database, _QUERY, everything, _HITS)
            costs = usage.cost_report(context, "model", everything)
            if as_json:
                summaries = sessions.list_sessions(context, everything, everything=True, limit=None).summaries
                listed = list(map(sessions.as_result, summaries))
                terminal.emit(
                    {"sessions": listed, "hits": search.as_result(found).hits, "cost": usage.as_result(costs)}
                )
                return
            terminal.say(_prompt("sync"), summary(synced), "", _prompt(f"sessions --limit {_SESSIONS}"))
            print_sessions(context, everything, everything=False, limit=_SESSIONS)
            terminal.say("", _prompt(f"search {_QUERY} --limit {_HITS}"))
            with database.read() as transaction:
                print_hits(transaction, found.hits)
            terminal.say("", _prompt("cost --by model"))
            print_report(costs, "model", {})
    terminal.say(
        "An unpriced model gets its price from `moorage prices update`, or your config.",
        "",
        "Those were samples, and their store is gone. For your own: moorage sessions",
    )


def _prompt(command: str) -> str:
    return paint(f"$ moorage {command}", BOLD)
