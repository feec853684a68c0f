"""The `moorage doctor` command."""

import os
import sys
from contextlib import closing, suppress
from pathlib import Path

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.core import times
from moorage.core.errors import Damaged
from moorage.core.text import count, one_line
from moorage.platform import permissions, shell_lines
from moorage.platform.config import Config
from moorage.platform.service_units import unit_file
from moorage.render.terminal_layout import RED, YELLOW
from moorage.runs.supervisor import socket_of
from moorage.services import integrity
from moorage.services.doctor import repair, routine, setup, unread
from moorage.services.findings import REPAIR, Finding
from moorage.store import backups
from moorage.store.session_batches import ProgressCallback


@click.command("doctor")
@click.option(
    "--repair",
    "should_repair",
    is_flag=True,
    help="Back up the store, rebuild its indexes and other derived data, and salvage what can be read from a damaged"
    " file.",
)
@click.option("--full", is_flag=True, help="Read the whole store, including the sessions that passed an earlier check.")
@common.reading_options
@common.json_option
def doctor_command(should_repair: bool, full: bool, as_json: bool) -> None:
    """Check the store and your setup for problems.

    This checks the store's contents and file permissions, tmux, the agents' files, and the agents' settings for
    deleting old transcripts. Each finding comes with a suggested fix. Nothing is repaired unless you pass --repair.

    In a large store, only the sessions that have changed since the last check are read. Everything is read the first
    time, every 30 days, and after any finding about the store's contents.

    The exit status is 1 if any problem remains. Warnings do not affect it.
    """
    config = common.load_config()
    repaired = None
    has_store = config.has_store or config.named_store is not None
    if os.path.isfile(config.store) and os.path.getsize(config.store) == 0:
        hint = "If you have a backup, `moorage load` it before any other command. If not, `moorage sync` starts anew."
        raise Damaged(f"the store's file {config.store} is empty", hint=hint)
    if should_repair and has_store:
        with terminal.session_progress("Repairing") as on_progress:
            repaired = repair.repair(config, on_progress)
    coverage, files = None, list[Path]()
    if has_store:
        with terminal.session_progress("Checking") as on_progress:
            report, coverage, files = _check(config, on_progress, is_repaired=should_repair, is_full=full)
    else:
        report = integrity.Report(warnings=list(unread.unreadable_files(None)))
    if should_repair:
        for path in setup.exposed_paths(config, files):
            permissions.make_private(path)
    setup_report = setup.check(config, files, socket_of(config), has_service=unit_file().exists())
    problems = report.problems + setup_report.problems
    warnings = report.warnings + setup_report.warnings
    if as_json:
        repair_fields = (
            {"backup": str(repaired.backup), "blocksReadAgain": repaired.blocks_reread, "lost": repaired.lost}
            if repaired
            else {}
        )
        unread_part = coverage and {
            "sessions": coverage.unchanged_sessions,
            "lastFullAt": times.iso(coverage.last_full_at),
        }
        terminal.print_json({"problems": problems, "warnings": warnings, "skipped": unread_part, **repair_fields})
    else:
        if repaired:
            terminal.say(
                one_line(f"The store as it was is in {repaired.backup}; remove that when you no longer need it.")
            )
            reread = count(repaired.blocks_reread, "block")
            terminal.say(f"Rebuilt all that is derived, and read {reread} again from the agents' files.")
        _print_findings("Could not save", RED, repaired.lost if repaired else [])
        _print_findings("Problem", RED, problems)
        _print_findings("Warning", YELLOW, warnings)
        summary = f"{count(len(problems), 'problem')}." if problems else "No problems."
        if any(warning.check == "unread" for warning in warnings):
            summary += " Some history is not kept: see above."
        if not has_store:
            summary += " There is no store yet."
        if repaired and repaired.lost:
            summary += " Not all could be saved: see above."
        terminal.say(summary, *([_describe(coverage)] if coverage else []))
    if problems:
        sys.stdout.flush()
        click.get_current_context().exit(1)


def _describe(coverage: routine.Coverage) -> str:
    unchanged = count(coverage.unchanged_sessions, "unchanged session")
    last_full = f"{times.local(coverage.last_full_at):%Y-%m-%d}"
    return f"Skipped {unchanged} and the store's structure, which --full checks too. The last full check: {last_full}."


def _check(
    config: Config, on_progress: ProgressCallback, *, is_repaired: bool, is_full: bool
) -> tuple[integrity.Report, routine.Coverage | None, list[Path]]:
    """Check the store, and return the findings, what was skipped, and the paths of the store's files."""
    try:
        with closing(store.connect(config.store, create=False)) as database:
            if is_repaired and common.syncs_before_reading(config):  # read again whatever the repair had to drop
                common.report_problems(common.run_sync(database))
            if is_repaired:
                common.build_vectors(database)
            report, coverage = routine.check(database, config.home, on_progress, is_full=is_full or is_repaired)
            with suppress(Damaged), database.read() as transaction:
                report.warnings += unread.unknown_records(transaction)
                if not config.named_store:
                    report.warnings += unread.unreadable_files(transaction)
                report.warnings += map(_leftover_finding, backups.unfinished(database, transaction))
            return report, coverage, database.files()
    except Damaged as error:
        return integrity.Report([Finding("integrity", error.message, REPAIR)]), None, []


def _leftover_finding(path: str) -> Finding:
    fix = f"Unless a backup or export is running now, remove it: {shell_lines.join(['rm', '-r', path])}"
    return Finding("leftovers", f"{path} is an unfinished copy of history, which no erasure reaches", fix)


def _print_findings(label: str, style: str, findings: list[Finding]) -> None:
    for finding in findings:
        terminal.say(f"{terminal.paint(label, style)}: {one_line(finding.what)}.", f"  {one_line(finding.fix)}")
