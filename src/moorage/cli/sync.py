import sys
from contextlib import closing
from pathlib import Path

import click

from moorage import store
from moorage.agents import AGENTS
from moorage.agents.base.cleanup import cleanup_days
from moorage.cli import common, terminal
from moorage.core import times
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.ingest.discovery import default_locations
from moorage.ingest.progress import Report
from moorage.platform.config import Config
from moorage.platform.service_units import unit_file
from moorage.render import formatting
from moorage.store import problems, sessions
from moorage.store.database import Database
from moorage.store.hosts import Host


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path, readable=False))
@click.option("--host", "named", multiple=True, metavar="HOST", help="Sync that machine over ssh, and not this one.")
@click.option("--reimport", is_flag=True, help="Read even unchanged files again; with PATH, undo their erasure.")
@click.option("--problems", "all_problems", is_flag=True, help="List every problem found so far, not only new ones.")
@common.store_option
@common.json_option
def sync(paths: tuple[Path, ...], named: tuple[str, ...], reimport: bool, all_problems: bool, as_json: bool) -> None:
    """Keep what is new in the agents' own folders, or in each PATH.

    A PATH is a transcript or any folder; its agent is told by content. A bad line, file or link is reported once,
    and stops nothing. With no PATH, the hosts under [sync] in config.toml are synced too; with --host, a PATH is one on
    that machine.
    """
    chosen = common.settings()
    with closing(store.connect(chosen.store)) as database:
        report = Report() if named else common.run_sync(database, paths, reimport=reimport)
        hosts: list[Host] = []
        for name in named or (() if paths else chosen.settings.sync.hosts):
            pulled, host = _pull(database, chosen, name, paths, reimport)
            report, hosts = report + pulled, [*hosts, host]
        with database.read() as transaction:
            empty = not sessions.any_stored(transaction)
            if all_problems:
                report.problems = problems.everything(transaction)
    if as_json:
        afar = {"hosts": [host.as_json() for host in hosts], "receivedBytes": report.received} if hosts else {}
        terminal.emit({name: getattr(report, name) for name in ("files", "sessions", "entries", "problems")} | afar)
    elif all_problems:
        terminal.say(
            *map(common.describe, report.problems), summary(report) + " No problems so far." * (not report.problems)
        )
    else:
        common.report_problems(report)
        terminal.say(summary(report))
    for host in filter(lambda host: host.failure, hosts):
        terminal.note(f"moorage: {formatting.staleness(host)}")
    if named and any(host.failure for host in hosts):
        raise MoorageError("not every host could be synced", hint="What is kept stays. Check that `ssh HOST` works.")
    if empty and not named:
        common.explain_emptiness(chosen, paths or default_locations())
    common.mention_if_off(chosen)
    if not (paths or named or chosen.named_store or empty):
        _warn_of_clean_up(chosen)


def _pull(
    database: Database, chosen: Config, host: str, paths: tuple[Path, ...], reimport: bool
) -> tuple[Report, Host]:
    from moorage.ingest.ssh.pull import pull

    progress, may_ask = common.ShownProgress(), sys.stdin is not None and sys.stdin.isatty()
    try:
        ssh, there = chosen.settings.sync.ssh, list(map(str, paths))
        return pull(database, ssh, host, there, reimport=reimport, progress=progress, may_ask=may_ask)
    finally:
        progress.line.clear()


def _warn_of_clean_up(chosen: Config) -> None:
    deleting = [(days, agent.label) for agent in AGENTS.values() if (days := cleanup_days(agent))]
    if deleting and not unit_file().exists():
        days, label = min(deleting)
        day = times.local(times.now() + days * 86_400_000)
        offer = " Or let `moorage service install` keep them as they are written." * chosen.history_enabled
        terminal.note(
            f"{label} deletes transcripts after {count(days, 'day')}: sync again before {day:%Y-%m-%d}.{offer}"
        )


def summary(report: Report) -> str:
    added = f"{count(report.entries, 'new entry', 'new entries')} in {count(report.sessions, 'session')}"
    text = f"Kept {added}, from {count(report.files, 'file')}." if report.files else "Nothing new."
    if report.skipped:
        text += f" Passed over {count(len(report.skipped), 'file')} of no known agent."
    return text + (f" {count(len(report.problems), 'problem')}." if report.problems else "")
