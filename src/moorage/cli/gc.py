"""The `moorage gc` command."""

import click
import msgspec

from moorage.cli import common, run_common, terminal
from moorage.cli.erase import erase_copies
from moorage.core.text import count, one_line, size
from moorage.platform.config import parse_size
from moorage.runs.sweep import Report, sweep
from moorage.services.erase import retention

_SESSIONS_SHOWN = 20


@click.command("gc")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Show what would be removed, without changing anything. This does not count as a sweep.",
)
@click.option(
    "--run-retention",
    type=run_common.Duration(),
    help="Keep the record of a decommissioned or deleted run for this long.  [default: 7d]",
)
@click.option(
    "--confirm-after",
    type=run_common.Duration(),
    help="Require at least this much time between the two sweeps that agree.  [default: 1m]",
)
@click.option(
    "--retention-days",
    type=click.FloatRange(0, 10**6),
    metavar="N",
    help="Erase sessions that are more than N days old.",
)
@click.option(
    "--max-bytes", metavar="SIZE", help="Erase the oldest sessions until the store is no larger than SIZE, such as 2GB."
)
@common.everyone_option
@common.reading_options
@common.json_option
def gc_command(
    dry_run: bool,
    run_retention: int | None,
    confirm_after: int | None,
    retention_days: float | None,
    max_bytes: str | None,
    everyone: bool,
    as_json: bool,
) -> None:
    """Clean up old runs and worktrees, and apply retention limits.

    Each use of this command is one sweep. It removes the records of runs that were decommissioned or deleted long
    enough ago, and worktrees that no run uses. Something is removed only when two sweeps in a row agree, and the output
    explains why everything else was left.

    Sessions are never erased unless you set a limit, either with the options below or under [history] in config.toml.
    """
    configured = retention.Limits.of(common.load_config())
    limits = retention.Limits(
        configured.days if retention_days is None else retention_days,
        configured.max_bytes if max_bytes is None else parse_size(max_bytes),
        everyone,
    )
    with run_common.open_supervisor() as supervisor:
        report = sweep(supervisor, dry_run=dry_run, retention=run_retention, confirm_after=confirm_after)
        if limits and common.syncs_before_reading(supervisor.config):
            common.report_problems(common.run_sync(supervisor.database))
        retained = retention.apply(supervisor.database, limits, dry_run=dry_run)
        has_erased = bool(retained.erased.sessions) and not dry_run
        push_error = erase_copies(supervisor.database, supervisor.config) if has_erased else None
    if as_json:
        terminal.print_json(msgspec.to_builtins(report) | retained.as_json())
    else:
        if dry_run:
            terminal.say("A dry run: nothing was removed. A sweep now would say:")
        run_common.say("\n".join([*_sweep_lines(report), *_retention_lines(retained)] or ["Nothing to sweep."]))
    if error := retained.erased.scrub_error or push_error:
        raise error


def _retention_lines(retained: retention.RetentionResult) -> list[str]:
    lines = []
    if retained.erased.sessions:
        lines.append(f"Erased the oldest {retained.erased.amount}. The agents' own files remain.")
    lines += [
        f"Kept session {one_line(row.id)}: {one_line(reason)}." for row, reason in retained.kept[:_SESSIONS_SHOWN]
    ]
    more = len(retained.kept) - _SESSIONS_SHOWN
    if more > 0:
        lines.append(f"Kept {count(more, 'more session')} likewise; --json lists all.")
    if retained.excess:
        lines.append(f"The store is still {size(retained.excess)} over its limit.")
    return lines


def _sweep_lines(report: Report) -> list[str]:
    lines = [
        f"Run {item['num']} is {item['state']}" + (f": {item['why']}." if item["why"] else ".")
        for item in report.reconciled
    ]
    lines += [f"Evicted run {num}." for num in report.evicted]
    lines += [f"Removed the orphaned worktree {terminal.home_relative(path)}." for path in report.removed_worktrees]
    lines += [f"Removed the branch {branch}, which is merged." for branch in report.removed_branches]
    if report.removed_launch_folders:
        lines.append(f"Removed the launch files of {count(report.removed_launch_folders, 'evicted run')}.")
    lines += [f"Kept run {item['num']} ({item['name']}): {item['why']}." for item in report.kept]
    lines += [f"Kept {terminal.home_relative(item['path'])}: {item['why']}." for item in report.kept_worktrees]
    return lines
