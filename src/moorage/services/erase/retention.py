"""Erasing the oldest history, by age or until the store fits a size."""

import math
import os
from collections import defaultdict
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from moorage.core import times
from moorage.core.model import Filters
from moorage.platform.config import Config, check_size_limit
from moorage.query.sessions import ACTIVE_MS
from moorage.services import active_sessions
from moorage.services.erase import ownership
from moorage.services.erase.sessions import Plan, execute_plan, plan, scrub_files
from moorage.store import erasure, leases, machines, scrub, sessions, sources
from moorage.store.database import Database, Transaction
from moorage.store.sessions import SessionRow

_DAY = 86_400_000
# Rough costs of an entry beside its content: its rows, and its words in the index as a share of its own size.
_ENTRY_BYTES = 400
_INDEX_SHARE = 0.2
# The estimates can be far off, so a round erases only part of an excess, unless that is a small share of the limit.
_SMALL_EXCESS_SHARE = 0.02
_SHARE_PER_ROUND = 0.4


class Limits(Struct, frozen=True):
    """The retention limits. A limit of 0 is turned off."""

    days: float = 0
    max_bytes: int = 0
    everyone: bool = False  # on a team's store, apply the limits to other people's sessions too

    def __post_init__(self) -> None:
        check_size_limit(self.max_bytes)

    def __bool__(self) -> bool:
        return bool(self.days or self.max_bytes)

    @classmethod
    def of(cls, config: Config) -> "Limits":
        return cls(config.settings.history.retention_days, config.settings.history.size_limit)


class RetentionResult(Struct):
    """The outcome of applying the retention limits."""

    erased: Plan
    kept: list[tuple[SessionRow, str]]  # sessions that are over a limit but stay, each with the reason
    excess: int = 0  # bytes by which the store is still too large

    def as_json(self) -> dict[str, Any]:
        return {
            "erased": msgspec.to_builtins(self.erased.as_result()) | {"ids": [row.id for row in self.erased.sessions]},
            "keptSessions": [{"id": row.id, "why": why} for row, why in self.kept],
            "excessBytes": self.excess,
        }


def apply(database: Database, limits: Limits, *, dry_run: bool = False) -> RetentionResult:
    """Erase what is over the limits.

    This works in rounds, because a session's share of the index is known only once it is gone.
    """
    erased = Plan([], 0, 0, [], [])
    if not limits:
        return RetentionResult(erased, [])
    if not dry_run:
        scrub_files(database, erased)  # or erased words would count towards the size
    while True:
        with database.read() as transaction:
            selection = _Selection(database, transaction, limits, at_once=dry_run)
            if dry_run:
                return RetentionResult(
                    plan(transaction, list(selection.to_erase), everyone=limits.everyone), selection.kept
                )
        if not selection.to_erase or erased.scrub_error:
            return RetentionResult(erased, selection.kept, selection.excess)
        with database.write() as transaction:
            erasure.lock_for_erasure(transaction)
            erasure.lock_sessions(transaction, list(selection.to_erase))
            # Choose again, now that none of them can be pinned or written to.
            keys = _Selection(database, transaction, limits).to_erase
            if keys - selection.to_erase:
                continue
            round_plan = plan(transaction, list(keys), everyone=limits.everyone)
            if keys:
                execute_plan(database, transaction, round_plan, times.now(), reached_machines=set(), is_retention=True)
                if selection.excess:
                    scrub.schedule_rewrite(transaction)
        erased.sessions += round_plan.sessions
        erased.archived += round_plan.archived
        erased.bytes += round_plan.bytes
        erased.agent_files += round_plan.agent_files
        erased.backups += round_plan.backups
        scrub_files(database, erased)


class _Selection:
    """The sessions to erase in one round.

    A session is erased only together with its subagents, forks and rotations, and if it is a subagent, with its parent.
    """

    def __init__(self, database: Database, transaction: Transaction, limits: Limits, *, at_once: bool = False) -> None:
        self.to_erase: set[int] = set()
        self.kept: list[tuple[SessionRow, str]] = []
        size = database.size(transaction) if limits.max_bytes else 0
        self._now = times.now()
        cutoff = self._now - limits.days * _DAY if limits.days else -math.inf
        self._rows = {row.key: row for row in sessions.newest(transaction, Filters(), everything=True, limit=None)}
        self.excess = max(size - limits.max_bytes, 0)
        shares = self._shares(transaction, size)
        is_own = ownership.owner_filter(transaction, limits.everyone)
        if is_own:
            self._rows = {key: row for key, row in self._rows.items() if is_own(row)}
            self.excess = max(round(sum(shares.get(key, 0) for key in self._rows)) - limits.max_bytes, 0)
        if not self.excess and all(row.updated_at >= cutoff for row in self._rows.values()):
            return
        self._date_by_files(transaction)
        self._tied = self._ties(transaction)
        self._occupied = active_sessions.in_use(transaction)
        self._leased = leases.leased_sessions(transaction)
        groups = {key: self._group(key) for key in self._rows}
        newest = {key: max(self._rows[member].updated_at for member in group) for key, group in groups.items()}
        excess = float(self.excess)
        if not at_once and excess > limits.max_bytes * _SMALL_EXCESS_SHARE:
            excess *= _SHARE_PER_ROUND
        for key in sorted(self._rows, key=lambda key: (newest[key], len(groups[key]), key)):
            row = self._rows[key]
            if key in self.to_erase or (row.updated_at >= cutoff and excess <= 0):
                continue
            is_over_limit = newest[key] < cutoff or excess > 0
            if why := self._reason_to_keep(row, groups[key], is_over_limit):
                self.kept.append((row, why))
            else:
                excess -= sum(shares.get(member, 0) for member in groups[key] - self.to_erase)
                self.to_erase |= groups[key]

    def _date_by_files(self, transaction: Transaction) -> None:
        """Give each session whose file has grown since the last sync the modification time of that file."""
        for file in sources.transcript_files(transaction, machines.own_name(transaction)):
            with suppress(OSError):
                status = os.stat(file.path)
                row = self._rows.get(file.session)
                if row and status.st_size != file.size:
                    row.updated_at = max(row.updated_at, status.st_mtime_ns // 1_000_000)

    def _ties(self, transaction: Transaction) -> dict[int, list[int]]:
        """Return, for each session, the sessions that have to be erased with it."""
        tied = defaultdict(list)
        by_name = defaultdict(list)
        keys = list(self._rows)
        for tie in erasure.dependents(transaction, keys) + erasure.rotations(transaction, keys):
            tied[tie.session].append(tie.other)
        for row in self._rows.values():
            by_name[row.pusher, row.agent, row.user_scope, row.id].append(row.key)
        for row in self._rows.values():
            if row.parent_kind != "subagent":
                continue
            for parent in by_name[row.pusher, row.agent, row.user_scope, row.parent_id or ""]:
                tied[parent].append(row.key)
                tied[row.key].append(parent)
        return tied

    def _group(self, key: int) -> set[int]:
        """Return a session and all that are tied to it, directly or through others."""
        group, waiting = {key}, [key]
        while waiting:
            more = {other for other in self._tied[waiting.pop()] if other in self._rows} - group
            group |= more
            waiting += more
        return group

    def _shares(self, transaction: Transaction, size: int) -> dict[int, float]:
        """Estimate each session's share of the store's size."""
        if not self.excess:
            return {}
        stored = erasure.stored_bytes(transaction, list(self._rows), blobs=True)
        uncompressed = erasure.uncompressed_bytes(transaction)
        weights = {
            key: stored[key] + _INDEX_SHARE * uncompressed.get(key, 0) + _ENTRY_BYTES * (row.event_count + 1)
            for key, row in self._rows.items()
        }
        scale = size / max(sum(weights.values()), 1)
        return {key: weight * scale for key, weight in weights.items()}

    def _reason_to_keep(self, row: SessionRow, group: set[int], is_over_limit: bool) -> str | None:
        """Return the reason why a session has to stay, or None if its whole group can be erased."""
        if protection := self._protection(row):
            return f"it is {protection}"
        for other in map(self._rows.__getitem__, sorted(group)):
            if why := self._protection(other):
                return f"{other.id} needs it, and is {why}"
        newest = max(map(self._rows.__getitem__, group), key=lambda other: other.updated_at)
        return None if is_over_limit else f"{newest.id} needs it, and is newer"

    def _protection(self, row: SessionRow) -> str | None:
        """Return "pinned" or "live" if the session itself must not be erased."""
        if row.pinned:
            return "pinned"
        is_live = (row.agent, row.id) in self._occupied or row.key in self._leased
        return "live" if is_live or abs(self._now - row.updated_at) < ACTIVE_MS else None
