"""The sweep. It removes nothing that two sweeps in a row have not agreed on, and says why it kept each thing."""

import os
import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from moorage.core import times
from moorage.core.errors import MoorageError, NotFound
from moorage.platform import process_scan
from moorage.runs import decommission, observe, records, unsaved_work, worktrees
from moorage.runs.records import Run
from moorage.runs.supervisor import Busy, Supervisor, is_held, launch_folders, locked
from moorage.store import machines
from moorage.store import runs as kept

ABANDONED_AFTER = 30 * 86_400_000
DECOMMISSIONS_PER_SWEEP = 5


class Report(Struct, rename="camel"):
    """In a dry run, what a sweep would do now."""

    dry_run: bool
    evicted: list[int] = []
    kept: list[dict[str, Any]] = []
    reconciled: list[dict[str, Any]] = []
    dated: list[int] = []
    decommissioned: list[int] = []
    removed_worktrees: list[str] = []
    kept_worktrees: list[dict[str, str]] = []
    removed_launch_folders: int = 0


def sweep(
    supervisor: Supervisor, *, dry_run: bool = False, retention: int | None = None, confirm_after: int | None = None
) -> Report:
    settings = supervisor.config.settings.runs
    retention = times.parse_duration(settings.retention) if retention is None else retention
    confirm_after = times.parse_duration(settings.confirm_after) if confirm_after is None else confirm_after
    with nullcontext() if dry_run else locked(supervisor.config.home / "locks" / "sweep", "a sweep"):
        return _Sweep(supervisor, dry_run, retention, confirm_after).run()


class _Sweep:
    def __init__(self, supervisor: Supervisor, dry_run: bool, retention: int, confirm_after: int) -> None:
        self._supervisor, self._database = supervisor, supervisor.database
        self._dry_run, self._retention, self._confirm_after = dry_run, retention, confirm_after
        self._now = times.now()
        self._report = Report(dry_run)
        with self._database.read() as transaction:
            self._store_id = kept.store_id(transaction)
            self._before = kept.suspects(transaction, machines.own(transaction))
        self._suspects: dict[str, int] = {}

    def run(self) -> Report:
        # Forgotten first, so that a sweep which is cut short counts as a lapse.
        self._remember({})
        runs = self._reconciled()
        due = [run for run in sorted(runs, key=lambda run: run.stopped_at or 0) if self._is_due(run)]
        orphans = [path for path in self._worktrees() if self._is_orphan_due(path, runs)]
        self._evict(due)
        for path in orphans:
            self._remove_orphan(path)
        self._remove_launch_folders(runs)
        self._remember(self._suspects)
        self._report.decommissioned.sort()
        self._report.dated.sort()
        self._report.kept.sort(key=lambda each: each["num"])
        return self._report

    def _reconciled(self) -> list[Run]:
        if self._dry_run:
            before = records.read_all(self._database)
            runs = [run if is_held(run) else observe.reconciled(self._supervisor, run, dry_run=True) for run in before]
            changed = [run for run, was in zip(runs, before, strict=True) if run.state != was.state]
        else:
            changed, runs = observe.reconcile_all(self._supervisor), records.read_all(self._database)
        self._report.reconciled = [{"num": run.num, "state": run.state, "why": run.why} for run in changed]
        return runs

    def _is_due(self, run: Run) -> bool:
        """Whether a record is to be evicted. Whatever else a sweep does to a record is done here."""
        if not run.is_local:
            why: str | None = f"it is a run of another machine, {run.machine}"
        elif run.state == "stopped":
            why = self._put_away(run)
        elif not run.is_terminal:
            why = f"it is {run.state}"
        elif run.terminal_at is None:
            why = self._date(run)
        elif (age := self._now - run.terminal_at) < self._retention:
            spans = f"{times.duration(age)}, and is kept for {times.duration(self._retention)}"
            why = f"it has been {run.state} for {spans}"
        else:
            why = self._unconfirmed(_subject(run), _hold_on(run))
        if why:
            self._keep(run, why)
        return why is None

    def _put_away(self, run: Run) -> str:
        """Decommission the record of a run that has long been stopped. Its worktree stays."""
        if run.stopped_at is None or self._now - run.stopped_at < ABANDONED_AFTER:
            return f"it has been stopped for less than {times.duration(ABANDONED_AFTER)}"
        if len(self._report.decommissioned) >= DECOMMISSIONS_PER_SWEEP:
            return f"it has long been stopped, but a sweep decommissions only {DECOMMISSIONS_PER_SWEEP} runs"
        if doubt := _still_running(run):
            return doubt
        if not self._dry_run and not self._if_unchanged(
            run, lambda: records.transition(self._database, run, "decommissioned")
        ):
            return "another command has it"
        self._report.decommissioned.append(run.num)
        return f"after {times.duration(self._now - run.stopped_at)} stopped, its record is decommissioned now"

    def _date(self, run: Run) -> str:
        at = min(max(run.active_at or run.created_at, run.created_at), self._now)
        if not self._dry_run and not self._if_unchanged(
            run, lambda: records.amend(self._database, run, terminal_at=at)
        ):
            return "another command has it"
        self._report.dated.append(run.num)
        return f"it had no date, and is dated {times.iso(at)} now; only a later sweep may evict it"

    def _if_unchanged(self, run: Run, change: Callable[[], object]) -> bool:
        with suppress(Busy, NotFound), self._supervisor.holding(run, wait=False) as current:
            if current == run:
                change()
                return True
        return False

    def _unconfirmed(self, subject: str, hold: str | None) -> str | None:
        """Why something must stay. If nothing holds it, this sweep counts, and it may go once another has agreed."""
        if hold:
            return hold
        since = self._before.get(subject)
        self._suspects[subject] = min(self._now, self._now if since is None else since)
        if since is None or self._now - since < self._confirm_after:
            wait = times.duration(self._confirm_after)
            return f"it could go, but two sweeps in a row, at least {wait} apart, have yet to agree on that"
        return None

    def _evict(self, due: list[Run]) -> None:
        if self._dry_run or not due:
            self._report.evicted = sorted(run.num for run in due)
            return
        with self._database.write() as transaction:
            kept.take_turn(transaction)
            for run in sorted(due, key=lambda run: run.num):
                del self._suspects[_subject(run)]
                if hold := _hold_on(run):
                    self._keep(run, hold)
                elif not kept.remove(transaction, run.id, run.version):
                    self._keep(run, "its record changed during the sweep")
                else:
                    self._report.evicted.append(run.num)

    def _worktrees(self) -> list[str]:
        try:
            return sorted(entry.path for entry in os.scandir(self._supervisor.worktrees()))
        except FileNotFoundError:
            return []
        except OSError as error:
            self._keep_worktree(str(self._supervisor.worktrees()), f"it cannot be listed: {error.strerror}")
            return []

    def _is_orphan_due(self, path: str, runs: list[Run]) -> bool:
        if why := self._unconfirmed(_path_subject(path), self._hold_on_worktree(path, runs)[0]):
            self._keep_worktree(path, why)
        return why is None

    def _hold_on_worktree(self, path: str, runs: list[Run]) -> tuple[str | None, worktrees.Mark | None]:
        if owner := next((run for run in runs if decommission.names(run, path)), None):
            return f"{owner} names it", None
        mark = worktrees.mark_at(path)
        if mark is None or mark.store != self._store_id:
            return "it is not marked as a worktree of this store's", None
        if user := process_scan.using(path):
            return f"{user} uses it", None
        try:
            risks = unsaved_work.examine(
                mark.workspace, self._supervisor.config.settings.worktrees.disposable
            ).at_risk()
        except (MoorageError, OSError) as error:
            return f"it cannot be checked: {str(error).splitlines()[0]}", None
        return f"it holds {'; '.join(risks)}" if risks else decommission.hindrance(path), mark

    def _remove_orphan(self, path: str) -> None:
        if not self._dry_run:
            del self._suspects[_path_subject(path)]
            hold, mark = self._hold_on_worktree(path, records.read_all(self._database))
            try:
                if mark and not hold:
                    found = unsaved_work.examine(mark.workspace, self._supervisor.config.settings.worktrees.disposable)
                    decommission.save_unchanged(self._supervisor, mark.workspace, found)
                    worktrees.remove(mark.workspace)
            except (MoorageError, OSError) as error:
                hold = str(error).splitlines()[0]
            if hold:
                self._keep_worktree(path, hold)
                return
        self._report.removed_worktrees.append(path)

    def _remove_launch_folders(self, runs: list[Run]) -> None:
        """Those of records that an earlier sweep evicted. They hold a prompt, and nothing that is needed."""
        recorded = {run.id for run in runs}
        for folder in launch_folders(self._supervisor.config.home, self._store_id).glob("*") if self._store_id else ():
            if folder.name not in recorded and not self._unconfirmed(_path_subject(str(folder)), None):
                with suppress(Busy, OSError):
                    self._report.removed_launch_folders += self._dry_run or self._remove_unrecorded(folder)

    def _remove_unrecorded(self, folder: Path) -> bool:
        with locked(folder, "a new run", 0), self._database.read() as transaction:
            if kept.by_id(transaction, folder.name):
                return False
            shutil.rmtree(folder)
            return True

    def _remember(self, suspects: dict[str, int]) -> None:
        if not self._dry_run and (suspects or self._before):
            with self._database.write() as transaction:
                kept.take_turn(transaction)
                kept.set_suspects(transaction, machines.own(transaction), suspects)

    def _keep(self, run: Run, why: str) -> None:
        self._report.kept.append({"num": run.num, "name": run.name, "why": why})

    def _keep_worktree(self, path: str, why: str) -> None:
        self._report.kept_worktrees.append({"path": path, "why": why})


def _subject(run: Run) -> str:
    """With its version, so that any change to a record starts the count again."""
    return f"run {run.id} {run.version}"


def _path_subject(path: str) -> str:
    return f"folder {Path(path).as_uri()}"


def _hold_on(run: Run) -> str | None:
    """Why a terminal record is still needed: it is all that protects a workspace, or knows a process."""
    if run.workspace and (exists := worktrees.exists(run.workspace)) is not False:
        return f"its workspace {run.workspace.path} {'still exists' if exists else 'cannot be checked'}"
    return _still_running(run)


def _still_running(run: Run) -> str | None:
    alive = run.is_alive()
    if alive is False:
        return None
    return "its process is still running" if alive else "its process cannot be checked"
