"""Syncing another machine's agents over ssh. Nothing is installed or written there."""

from collections.abc import Callable, Sequence

from moorage.ingest import sync
from moorage.ingest.progress import Progress, Report
from moorage.ingest.ssh import repositories
from moorage.ingest.ssh.discovery import Listing
from moorage.ingest.ssh.fetch import Remote
from moorage.ingest.ssh.shell import Shell, Unreachable
from moorage.store import hosts
from moorage.store.database import Database
from moorage.store.hosts import Host


def pull(
    database: Database,
    ssh: Sequence[str],
    host: str,
    paths: Sequence[str] = (),
    *,
    reimport: bool = False,
    progress: Progress | None = None,
    may_ask: bool = False,
    on_connect: Callable[[Shell], object] = lambda shell: None,
) -> tuple[Report, Host]:
    """Sync another machine's files. Whatever arrives before a connection breaks is stored.

    With `may_ask`, ssh can prompt for a password.
    """
    report, failure = Report(), None
    shell = Shell(ssh, host, may_ask=may_ask)
    try:
        with shell:
            on_connect(shell)
            listing = Listing(shell, host, paths)
            remote = Remote(database, shell, listing, Host(host, None, None).machine)
            report = sync.sync_discovered(
                database, listing, progress, origin=remote, reimport=reimport, revive=reimport and bool(paths)
            )
            report.received = remote.received
            if report.files:
                repositories.examine(database, shell, remote.machine)
    except Unreachable as error:
        if shell.was_cut:  # we closed the connection, which says nothing about the host
            return report, Host(host, None, None)
        failure = str(error)
    with database.write() as transaction:
        return report, hosts.record_attempt(transaction, host, failure)
