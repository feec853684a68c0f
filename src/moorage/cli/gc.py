import click

from moorage.cli import common, running, terminal
from moorage.runs.sweep import sweep
from moorage.text import count


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what a sweep would do. It does not count as one.")
@click.option("--run-retention", type=running.Duration(), help="How long a terminal record is kept.  [default: 7d]")
@click.option(
    "--confirm-after", type=running.Duration(), help="The least time between two sweeps that agree.  [default: 1m]"
)
@common.store_option
@common.json_option
def gc(dry_run: bool, run_retention: int | None, confirm_after: int | None, as_json: bool) -> None:
    """Evict old records and remove orphaned worktrees, once two sweeps agree; and say why the rest is kept."""
    with running.supervising() as supervisor:
        report = sweep(supervisor, dry_run=dry_run, retention=run_retention, confirm_after=confirm_after)
    if as_json:
        terminal.emit(report)
        return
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
    if dry_run:
        terminal.say("A dry run: nothing was changed. A sweep now would say:")
    running.say("\n".join(lines or ["Nothing to sweep."]))
