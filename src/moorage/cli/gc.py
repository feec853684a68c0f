import click
import msgspec

from moorage.cli import common, run_common, terminal
from moorage.cli.erase import erase_copies
from moorage.core.text import count, one_line, size
from moorage.platform.config import parse_size
from moorage.runs.sweep import Report, sweep
from moorage.services.erase import retention

_SESSIONS_SHOWN = 20


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what a sweep would do. It does not count as one.")
@click.option("--run-retention", type=run_common.Duration(), help="How long a terminal record is kept.  [default: 7d]")
@click.option(
    "--confirm-after", type=run_common.Duration(), help="The least time between two sweeps that agree.  [default: 1m]"
)
@click.option("--retention-days", type=click.FloatRange(0, 10**6), metavar="N", help="Erase sessions older than that.")
@click.option("--max-bytes", metavar="SIZE", help="Erase the oldest sessions until the store fits, such as in 2GB.")
@common.everyone_option
@common.reading_options
@common.json_option
def gc(
    dry_run: bool,
    run_retention: int | None,
    confirm_after: int | None,
    retention_days: float | None,
    max_bytes: str | None,
    everyone: bool,
    as_json: bool,
) -> None:
    """Evict old records and remove orphaned worktrees, once two sweeps agree; and say why the rest is kept.

    History is kept for ever, unless a limit is given here or set under [history] in config.toml.
    """
    configured = retention.Limits.of(common.settings())
    limits = retention.Limits(
        configured.days if retention_days is None else retention_days,
        configured.max_bytes if max_bytes is None else parse_size(max_bytes),
        everyone,
    )
    with run_common.supervising() as supervisor:
        report = sweep(supervisor, dry_run=dry_run, retention=run_retention, confirm_after=confirm_after)
        if limits and common.catches_up(supervisor.config):
            common.report_problems(common.run_sync(supervisor.database))
        retained = retention.apply(supervisor.database, limits, dry_run=dry_run)
        is_erased = bool(retained.erased.sessions) and not dry_run
        unreached = erase_copies(supervisor.database, supervisor.config) if is_erased else None
    if as_json:
        terminal.emit(msgspec.to_builtins(report) | retained.as_json())
    else:
        if dry_run:
            terminal.say("A dry run: nothing was removed. A sweep now would say:")
        run_common.say("\n".join([*_of_runs(report), *_of_history(retained)] or ["Nothing to sweep."]))
    if unsure := retained.erased.unscrubbed or unreached:
        raise unsure


def _of_history(retained: retention.Retained) -> list[str]:
    lines = (
        [f"Erased the oldest {retained.erased.amount}. The agents' own files remain."]
        if retained.erased.sessions
        else []
    )
    lines += [f"Kept session {one_line(row.id)}: {one_line(why)}." for row, why in retained.kept[:_SESSIONS_SHOWN]]
    if (more := len(retained.kept) - _SESSIONS_SHOWN) > 0:
        lines.append(f"Kept {count(more, 'more session')} likewise; --json lists all.")
    if retained.excess:
        lines.append(f"The store is still {size(retained.excess)} over its limit.")
    return lines


def _of_runs(report: Report) -> list[str]:
    lines = [
        f"Run {each['num']} is {each['state']}" + (f": {each['why']}." if each["why"] else ".")
        for each in report.reconciled
    ]
    lines += [f"Evicted run {num}." for num in report.evicted]
    lines += [f"Removed the orphaned worktree {terminal.home_relative(path)}." for path in report.removed_worktrees]
    if report.removed_launch_folders:
        lines.append(f"Removed the launch files of {count(report.removed_launch_folders, 'evicted run')}.")
    lines += [f"Kept run {each['num']} ({each['name']}): {each['why']}." for each in report.kept]
    lines += [f"Kept {terminal.home_relative(each['path'])}: {each['why']}." for each in report.kept_worktrees]
    return lines
