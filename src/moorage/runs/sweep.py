"""The sweep, which cleans up old runs.

It removes only what two sweeps in a row have agreed on, and reports why it kept everything else.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from moorage.core import times
from moorage.core.errors import MoorageError, NotFound
from moorage.platform import git, process_scan
from moorage.runs import branches, decommission, observe, records, saved_work, unsaved_work, worktrees
from moorage.runs.records import Run
from moorage.runs.supervisor import Busy, Supervisor, is_run_locked, launch_folders, locked
from moorage.store import machines, runs

ABANDONED_AFTER = 30 * 86_400_000
DECOMMISSIONS_PER_SWEEP = 5


class Report(Struct, rename="camel"):
    """What a sweep did or, in a dry run, what it would do now."""

    dry_run: bool
    evicted: list[int] = []
    kept: list[dict[str, Any]] = []
    reconciled: list[dict[str, Any]] = []
    dated: list[int] = []
    decommissioned: list[int] = []
    removed_worktrees: list[str] = []
    kept_worktrees: list[dict[str, str]] = []
    removed_launch_folders: int = 0
    removed_branches: list[str] = []


def sweep(
    supervisor: Supervisor, *, dry_run: bool = False, retention: int | None = None, confirm_after: int | None = None
) -> Report:
    settings = supervisor.config.settings.runs
    retention = times.parse_duration(settings.retention) if retention is None else retention
    confirm_after = times.parse_duration(settings.confirm_after) if confirm_after is None else confirm_after
    with nullcontext() if dry_run else locked(supervisor.config.home / "locks" / "sweep", "a sweep"):
        return _Sweep(supervisor, dry_run, retention, confirm_after).execute()


class _Sweep:
    """One pass of the sweep. A "suspect" is something that could be removed, and awaits a second sweep's agreement."""

    def __init__(self, supervisor: Supervisor, dry_run: bool, retention: int, confirm_after: int) -> None:
        self._supervisor = supervisor
        self._database = supervisor.database
        self._dry_run = dry_run
        self._retention = retention
        self._confirm_after = confirm_after
        self._now = times.now()
        self._report = Report(dry_run)
        with self._database.read() as transaction:
            self._store_id = runs.store_id(transaction)
            self._earlier_suspects = runs.suspects(transaction, machines.own_name(transaction))
        self._suspects: dict[str, int] = {}

    def execute(self) -> Report:
        # Clear the stored suspects first, so that an interrupted sweep starts every count again.
        self._store_suspects({})
        all_runs = self._reconcile()
        if self._remove_merged_branches(all_runs):
            all_runs = records.read_all(self._database)
        due = [run for run in sorted(all_runs, key=lambda run: run.stopped_at or 0) if self._is_due(run)]
        orphans = [path for path in self._worktrees() if self._is_orphan_due(path, all_runs)]
        self._evict(due)
        for path in orphans:
            self._remove_orphan(path)
        self._remove_launch_folders(all_runs)
        self._store_suspects(self._suspects)
        self._report.decommissioned.sort()
        self._report.dated.sort()
        self._report.kept.sort(key=lambda item: item["num"])
        return self._report

    def _reconcile(self) -> list[Run]:
        if self._dry_run:
            before = records.read_all(self._database)
            all_runs = [
                run if is_run_locked(run) else observe.reconcile(self._supervisor, run, dry_run=True) for run in before
            ]
            changed = [run for run, old in zip(all_runs, before, strict=True) if run.state != old.state]
        else:
            changed = observe.reconcile_all(self._supervisor)
            all_runs = records.read_all(self._database)
        self._report.reconciled = [{"num": run.num, "state": run.state, "why": run.why} for run in changed]
        return all_runs

    def _remove_merged_branches(self, all_runs: list[Run]) -> bool:
        """Remove the branches that were merged after their runs were decommissioned. Return whether any was."""
        has_removed = False
        for run in all_runs:
            workspace = run.workspace
            if not (run.is_local and run.is_terminal and workspace and worktrees.exists(workspace) is False):
                continue
            saved = saved_work.read(Path(run.saved)) if run.saved else None
            tip = branches.removable_tip(run, all_runs) if saved and not saved.has_changes else None
            if tip is None or self._reason_to_keep(f"branch {run.id} {tip}", None):
                continue
            if not self._dry_run:
                self._if_unchanged(run, partial(branches.remove, self._supervisor, run, tip))
                has_removed = True
            if self._dry_run or git.branch_tip(workspace.repository, workspace.branch) is None:
                self._report.removed_branches.append(str(workspace.branch))
        return has_removed

    def _is_due(self, run: Run) -> bool:
        """Return whether a record should be evicted. Any other change that a sweep makes to a record happens here."""
        if not run.is_local:
            why: str | None = f"it is a run of another machine, {run.machine}"
        elif run.state == "stopped":
            why = self._decommission_if_abandoned(run)
        elif not run.is_terminal:
            why = f"it is {run.state}"
        elif run.terminal_at is None:
            why = self._backfill_terminal_at(run)
        elif (age := self._now - run.terminal_at) < self._retention:
            durations = f"{times.duration(age)}, and is kept for {times.duration(self._retention)}"
            why = f"it has been {run.state} for {durations}"
        else:
            why = self._reason_to_keep(_subject(run), _eviction_blocker(run))
        if why:
            self._keep(run, why)
        return why is None

    def _decommission_if_abandoned(self, run: Run) -> str:
        """Decommission the record of a long-stopped run, leaving its worktree. Return why the record is kept."""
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

    def _backfill_terminal_at(self, run: Run) -> str:
        """Give a terminal record the date that it lacks. Return why the record is kept."""
        at = min(max(run.active_at or run.created_at, run.created_at), self._now)
        if not self._dry_run and not self._if_unchanged(
            run, lambda: records.amend(self._database, run, terminal_at=at)
        ):
            return "another command has it"
        self._report.dated.append(run.num)
        return f"it had no date, and is dated {times.iso(at)} now; only a later sweep may evict it"

    def _if_unchanged(self, run: Run, change: Callable[[], object]) -> bool:
        with suppress(Busy, NotFound), self._supervisor.lock_run(run, wait=False) as current:
            if current == run:
                change()
                return True
        return False

    def _reason_to_keep(self, subject: str, blocker: str | None) -> str | None:
        """Return why something must stay. Without a blocker it becomes a suspect, and may go once two sweeps agree."""
        if blocker:
            return blocker
        since = self._earlier_suspects.get(subject)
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
            runs.lock_runs(transaction)
            for run in sorted(due, key=lambda run: run.num):
                del self._suspects[_subject(run)]
                if blocker := _eviction_blocker(run):
                    self._keep(run, blocker)
                elif not runs.remove(transaction, run.id, run.version):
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

    def _is_orphan_due(self, path: str, all_runs: list[Run]) -> bool:
        if why := self._reason_to_keep(_path_subject(path), self._worktree_blocker(path, all_runs)[0]):
            self._keep_worktree(path, why)
        return why is None

    def _worktree_blocker(self, path: str, all_runs: list[Run]) -> tuple[str | None, worktrees.Marker | None]:
        """Return why a worktree must stay, if it must, and its marker if it is an orphan of this store."""
        if owner := next((run for run in all_runs if decommission.uses_folder(run, path)), None):
            return f"{owner} names it", None
        marker = worktrees.read_marker(path)
        if marker is None or marker.store != self._store_id:
            return "it is not marked as a worktree of this store's", None
        if process := process_scan.process_using(path):
            return f"{process} uses it", None
        try:
            risks = unsaved_work.examine(
                marker.workspace, self._supervisor.config.settings.worktrees.disposable
            ).at_risk()
        except (MoorageError, OSError) as error:
            return f"it cannot be checked: {str(error).splitlines()[0]}", None
        return f"it holds {'; '.join(risks)}" if risks else decommission.removal_blocker(path), marker

    def _remove_orphan(self, path: str) -> None:
        if not self._dry_run:
            del self._suspects[_path_subject(path)]
            blocker, marker = self._worktree_blocker(path, records.read_all(self._database))
            try:
                if marker and not blocker:
                    work = unsaved_work.examine(marker.workspace, self._supervisor.config.settings.worktrees.disposable)
                    decommission.save_unchanged(self._supervisor, marker.workspace, work)
                    worktrees.remove(marker.workspace)
            except (MoorageError, OSError) as error:
                blocker = str(error).splitlines()[0]
            if blocker:
                self._keep_worktree(path, blocker)
                return
        self._report.removed_worktrees.append(path)

    def _remove_launch_folders(self, all_runs: list[Run]) -> None:
        """Remove the folders of runs that an earlier sweep evicted.

        They contain a prompt, and nothing that is needed.
        """
        recorded = {run.id for run in all_runs}
        for folder in launch_folders(self._supervisor.config.home, self._store_id).glob("*") if self._store_id else ():
            if folder.name not in recorded and not self._reason_to_keep(_path_subject(str(folder)), None):
                with suppress(Busy, OSError):
                    if self._dry_run or self._remove_unrecorded(folder):
                        self._report.removed_launch_folders += 1

    def _remove_unrecorded(self, folder: Path) -> bool:
        with locked(folder, "a new run", 0), self._database.read() as transaction:
            if runs.by_id(transaction, folder.name):
                return False
            shutil.rmtree(folder)
            return True

    def _store_suspects(self, suspects: dict[str, int]) -> None:
        if not self._dry_run and (suspects or self._earlier_suspects):
            with self._database.write() as transaction:
                runs.lock_runs(transaction)
                runs.set_suspects(transaction, machines.own_name(transaction), suspects)

    def _keep(self, run: Run, why: str) -> None:
        self._report.kept.append({"num": run.num, "name": run.name, "why": why})

    def _keep_worktree(self, path: str, why: str) -> None:
        self._report.kept_worktrees.append({"path": path, "why": why})


def _subject(run: Run) -> str:
    """Return the run's name among the suspects. It includes the version, so any change starts the count again."""
    return f"run {run.id} {run.version}"


def _path_subject(path: str) -> str:
    return f"folder {Path(path).as_uri()}"


def _eviction_blocker(run: Run) -> str | None:
    """Return why a terminal record is still needed: it alone protects a worktree, or identifies a live process."""
    if run.workspace:
        exists = worktrees.exists(run.workspace)
        if exists is not False:
            return f"its workspace {run.workspace.path} {'still exists' if exists else 'cannot be checked'}"
    return _still_running(run)


def _still_running(run: Run) -> str | None:
    alive = run.is_alive()
    if alive is False:
        return None
    return "its process is still running" if alive else "its process cannot be checked"
