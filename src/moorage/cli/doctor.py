import os
import shlex
import sys
from contextlib import closing, suppress
from pathlib import Path

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.core.errors import Damaged
from moorage.core.text import count, one_line
from moorage.platform.config import Config
from moorage.platform.service_units import unit_file
from moorage.runs.supervisor import socket_of
from moorage.services import integrity
from moorage.services.doctor import repair as repairing
from moorage.services.doctor import setup, unread
from moorage.services.findings import REPAIR, Finding
from moorage.store import backups
from moorage.store.session_batches import ProgressCallback


@click.command()
@click.option("--repair", is_flag=True, help="Take a backup, rebuild all that is derived, and salvage a damaged file.")
@common.reading_options
@common.json_option
def doctor(repair: bool, as_json: bool) -> None:
    """Check the store, its file modes, tmux, and the agents' files and clean-up. Each finding has its fix.

    Without --repair, nothing is mended. The exit status is 1 if a problem remains; a warning is none.
    """
    chosen, done = common.settings(), None
    has_store = chosen.has_store or chosen.named_store is not None
    if os.path.isfile(chosen.store) and os.path.getsize(chosen.store) == 0:
        hint = "If you have a backup, `moorage load` it before any other command. If not, `moorage sync` starts anew."
        raise Damaged(f"the store's file {chosen.store} is empty", hint=hint)
    if repair and has_store:
        with terminal.counting("Repairing") as shown:
            done = repairing.repair(chosen, shown)
    with terminal.counting("Checking") as shown:
        report, files = _check(chosen, shown, catches_up=repair) if has_store else (integrity.Report(), [])
    if not has_store:
        report.warnings += unread.unreadable_files(None)
    for path, mode in setup.exposed(chosen, files) if repair else ():
        path.chmod(mode)
    around = setup.check(chosen, files, socket_of(chosen), has_service=unit_file().exists())
    problems, warnings = report.problems + around.problems, report.warnings + around.warnings
    if as_json:
        mended = {"backup": str(done.backup), "blocksReadAgain": done.reread, "lost": done.lost} if done else {}
        terminal.emit({"problems": problems, "warnings": warnings, **mended})
    else:
        if done:
            terminal.say(one_line(f"The store as it was is in {done.backup}; remove that when you no longer need it."))
            terminal.say(
                f"Rebuilt all that is derived, and read {count(done.reread, 'block')} again from the agents' files."
            )
        _print("Could not save", terminal.RED, done.lost if done else [])
        _print("Problem", terminal.RED, problems)
        _print("Warning", terminal.YELLOW, warnings)
        terminal.say(
            (f"{count(len(problems), 'problem')}." if problems else "No problems.")
            + " Some history is not kept: see above." * any(each.check == "unread" for each in warnings)
            + " There is no store yet." * (not has_store)
            + " Not all could be saved: see above." * bool(done and done.lost)
        )
    if problems:
        sys.stdout.flush()
        click.get_current_context().exit(1)


def _check(chosen: Config, shown: ProgressCallback, *, catches_up: bool) -> tuple[integrity.Report, list[Path]]:
    """And the store's files."""
    try:
        with closing(store.connect(chosen.store, create=False)) as database:
            if catches_up and common.catches_up(chosen):  # for whatever had to be dropped
                common.report_problems(common.run_sync(database))
            report = integrity.check(database, shown)
            with suppress(Damaged), database.read() as transaction:
                report.warnings += unread.unknown_records(transaction)
                report.warnings += () if chosen.named_store else unread.unreadable_files(transaction)
                report.warnings += map(_of_a_leftover, backups.unfinished(database, transaction))
            return report, database.files()
    except Damaged as error:
        return integrity.Report([Finding("integrity", error.message, REPAIR)]), []


def _of_a_leftover(path: str) -> Finding:
    fix = f"Unless a backup or export is running now, remove it: rm -r {shlex.quote(path)}"
    return Finding("leftovers", f"{path} is an unfinished copy of history, which no erasure reaches", fix)


def _print(label: str, style: str, findings: list[Finding]) -> None:
    for each in findings:
        terminal.say(f"{terminal.paint(label, style)}: {one_line(each.what)}.", f"  {one_line(each.fix)}")
