"""The `moorage sync` command."""

import sys
from contextlib import closing
from pathlib import Path

import click

from moorage import store
from moorage.agents import AGENTS
from moorage.agents.base.cleanup import cleanup_days
from moorage.cli import common, terminal
from moorage.core import times
from moorage.core.errors import MoorageError, NotFound
from moorage.core.text import count
from moorage.ingest.path_owners import default_locations
from moorage.ingest.progress import Report
from moorage.platform.config import Config
from moorage.platform.paths import expand_home
from moorage.platform.service_units import unit_file
from moorage.render import formatting
from moorage.store import problems, sessions, tombstones
from moorage.store.database import Database
from moorage.store.hosts import Host


@click.command("sync")
@click.argument("typed_paths", nargs=-1, metavar="[PATH]...", type=click.Path(readable=False))
@click.option(
    "--host",
    "host_names",
    multiple=True,
    metavar="HOST",
    help="Sync from this host over ssh, instead of from the local machine. This option can be repeated.",
)
@click.option(
    "--home",
    "homes",
    multiple=True,
    metavar="DIR",
    type=common.PathType(path_type=Path, readable=False),
    help="Sync the agents of this home folder instead of your own, such as the one on the other side of WSL. This"
    " option can be repeated.",
)
@click.option(
    "--reimport",
    is_flag=True,
    help="Read files again even if they have not changed. With PATH, this also brings back sessions that were erased"
    " from those files.",
)
@click.option(
    "--problems", "all_problems", is_flag=True, help="List every problem found so far, not only the new ones."
)
@common.store_option
@common.json_option
def sync_command(
    typed_paths: tuple[str, ...],
    host_names: tuple[str, ...],
    homes: tuple[Path, ...],
    reimport: bool,
    all_problems: bool,
    as_json: bool,
) -> None:
    """Store new history from the agents' folders, or from each PATH.

    A PATH is a transcript or a folder. Moorage recognises the agent from the contents of each file. A line, file or
    link that cannot be read is reported once, and does not stop the sync.

    With no PATH, the hosts and homes under [sync] in config.toml are synced too. With --host, each PATH is a path on
    that machine.
    """
    # On a host, `~` is that machine's home.
    paths = tuple(Path(typed if host_names else expand_home(typed)) for typed in typed_paths)
    if homes and (paths or host_names):
        raise click.UsageError("Give --home without a PATH or --host.")
    config = common.load_config()
    with closing(store.connect(config.store)) as database:
        report = Report() if host_names or homes else common.run_sync(database, paths, reimport=reimport)
        for home in homes:
            report += _sync_home(database, home, reimport)
        if not (paths or host_names or homes):
            report += sync_configured_homes(database, config, reimport=reimport)
        hosts: list[Host] = []
        for name in host_names or (() if paths or homes else config.settings.sync.hosts):
            pulled, host = _pull(database, config, name, paths, reimport)
            report = report + pulled
            hosts.append(host)
        with database.read() as transaction:
            is_empty = not sessions.any_stored(transaction)
            was_erased = tombstones.any_erased(transaction)
            if all_problems:
                report.problems = problems.everything(transaction)
        common.build_vectors(database)
        if config.settings.budget.is_set:
            _announce_budgets(database, config)
    if as_json:
        remote_fields = {"hosts": [host.as_json() for host in hosts], "receivedBytes": report.received} if hosts else {}
        terminal.print_json(
            {name: getattr(report, name) for name in ("files", "sessions", "entries", "problems")} | remote_fields
        )
    elif all_problems:
        ending = "" if report.problems else " No problems so far."
        terminal.say(*map(common.describe_problem, report.problems), summary(report) + ending)
    else:
        common.report_problems(report)
        terminal.say(summary(report))
    for host in hosts:
        if host.failure:
            terminal.note(f"moorage: {formatting.staleness(host)}")
    if host_names and any(host.failure for host in hosts):
        raise MoorageError("not every host could be synced", hint="What is kept stays. Check that `ssh HOST` works.")
    if is_empty and not host_names:
        common.explain_empty_store(config, paths or homes or default_locations(), was_erased=was_erased)
    common.warn_if_history_disabled(config)
    if not (paths or host_names or homes or config.named_store or is_empty):
        warn_of_clean_up(config)


def sync_configured_homes(database: Database, config: Config, *, reimport: bool = False) -> Report:
    """Sync the homes under [sync]. One that is missing is only a warning, since WSL may be shut down."""
    report = Report()
    for home in config.settings.sync.homes:
        try:
            report += _sync_home(database, config.path(home), reimport)
        except NotFound as error:
            terminal.note(f"moorage: {error.message}, so its sessions may be out of date")
    return report


def _sync_home(database: Database, home: Path, reimport: bool) -> Report:
    from moorage.ingest.other_homes import sync_home

    progress = common.SyncProgress()
    try:
        return sync_home(database, home, reimport=reimport, progress=progress)
    finally:
        progress.line.clear()


def _announce_budgets(database: Database, config: Config) -> None:
    from moorage.services import budgets
    from moorage.services.context import Context

    for message in budgets.announce_crossings(config, budgets.current(Context.of(database, config))):
        terminal.note(message)


def _pull(
    database: Database, config: Config, host: str, paths: tuple[Path, ...], reimport: bool
) -> tuple[Report, Host]:
    from moorage.ingest.ssh.pull import pull

    progress = common.SyncProgress()
    may_ask = sys.stdin is not None and sys.stdin.isatty()
    try:
        ssh = config.settings.sync.ssh
        remote_paths = list(map(str, paths))
        return pull(database, ssh, host, remote_paths, reimport=reimport, progress=progress, may_ask=may_ask)
    finally:
        progress.line.clear()


def warn_of_clean_up(config: Config) -> None:
    """Warn that an agent deletes its old transcripts, unless the background service is installed to sync them."""
    cleanups = []
    for agent in AGENTS.values():
        if days := cleanup_days(agent):
            cleanups.append((days, agent.label))
    if cleanups and not unit_file().exists():
        days, label = min(cleanups)
        deadline = times.local(times.now() + days * 86_400_000)
        offer = " Or let `moorage service install` keep them as they are written." if config.history_enabled else ""
        terminal.note(
            f"{label} deletes transcripts after {count(days, 'day')}: sync again before {deadline:%Y-%m-%d}.{offer}"
        )


def summary(report: Report) -> str:
    added = f"{count(report.entries, 'new entry', 'new entries')} in {count(report.sessions, 'session')}"
    text = f"Kept {added}, from {count(report.files, 'file')}." if report.files else "Nothing new."
    if report.skipped:
        text += f" Passed over {count(len(report.skipped), 'file')} of no known agent."
    return text + (f" {count(len(report.problems), 'problem')}." if report.problems else "")
