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
from moorage.query.sessions import ACTIVE
from moorage.services import active_sessions
from moorage.services.erase import ownership
from moorage.services.erase.sessions import Plan, carry_out, plan, scrubbed
from moorage.store import erasure, leases, machines, sessions, sources
from moorage.store.database import Database, Transaction
from moorage.store.sessions import SessionRow

_DAY = 86_400_000
# Roughly what an entry takes beside its content: for its rows, and of its own size, for its words.
_ENTRY_BYTES, _INDEX_SHARE = 400, 0.2
_CLOSE_ENOUGH = 0.02  # of the limit. Of a larger excess a round takes only a part, since the estimates can be far off.
_PART = 0.4


class Limits(Struct, frozen=True):
    """0 is no limit."""

    days: float = 0
    max_bytes: int = 0
    everyone: bool = False  # on a team's store; otherwise both are for one's own sessions alone

    def __post_init__(self) -> None:
        check_size_limit(self.max_bytes)

    def __bool__(self) -> bool:
        return bool(self.days or self.max_bytes)

    @classmethod
    def of(cls, config: Config) -> "Limits":
        return cls(config.settings.history.retention_days, config.settings.history.size_limit)


class Retained(Struct):
    erased: Plan
    kept: list[tuple[SessionRow, str]]  # that a limit would have taken, and why not
    excess: int = 0  # bytes by which the store is still too large

    def as_json(self) -> dict[str, Any]:
        return {
            "erased": msgspec.to_builtins(self.erased.as_result()) | {"ids": [row.id for row in self.erased.sessions]},
            "keptSessions": [{"id": row.id, "why": why} for row, why in self.kept],
            "excessBytes": self.excess,
        }


def apply(database: Database, limits: Limits, *, dry_run: bool = False) -> Retained:
    """In rounds, because what a session takes of the index shows only once it is gone."""
    erased = Plan([], 0, 0, [], [])
    if not limits:
        return Retained(erased, [])
    if not dry_run:
        scrubbed(database, erased)  # or erased words would count towards the size
    while True:
        with database.read() as transaction:
            choice = _Choice(database, transaction, limits, at_once=dry_run)
            if dry_run:
                return Retained(plan(transaction, list(choice.going), everyone=limits.everyone), choice.kept)
        if not choice.going or erased.unscrubbed:
            return Retained(erased, choice.kept, choice.excess)
        with database.write() as transaction:
            erasure.lock_for_erasure(transaction)
            erasure.lock_sessions(transaction, list(choice.going))
            # Chosen again now that none of them can be pinned or written to.
            if (keys := _Choice(database, transaction, limits).going) - choice.going:
                continue
            found = plan(transaction, list(keys), everyone=limits.everyone)
            if keys:
                carry_out(database, transaction, found, times.now(), reached=set())
        erased.sessions += found.sessions
        erased.archived += found.archived
        erased.bytes += found.bytes
        erased.agent_files += found.agent_files
        erased.backups += found.backups
        scrubbed(database, erased)


class _Choice:
    """A session goes only together with its subagents, forks and rotations, and if it is a subagent, its parent."""

    def __init__(self, database: Database, transaction: Transaction, limits: Limits, *, at_once: bool = False) -> None:
        self.going: set[int] = set()
        self.kept: list[tuple[SessionRow, str]] = []
        size = database.size(transaction) if limits.max_bytes else 0
        self._now = times.now()
        cutoff = self._now - limits.days * _DAY if limits.days else -math.inf
        self._rows = {row.key: row for row in sessions.newest(transaction, Filters(), everything=True, limit=None)}
        self.excess = max(size - limits.max_bytes, 0)
        shares = self._shares(transaction, size)
        if is_own := ownership.rule(transaction, limits.everyone):
            self._rows = {key: row for key, row in self._rows.items() if is_own(row)}
            self.excess = max(round(sum(shares.get(key, 0) for key in self._rows)) - limits.max_bytes, 0)
        if not self.excess and all(row.updated_at >= cutoff for row in self._rows.values()):
            return
        self._date_by_files(transaction)
        self._tied = self._ties(transaction)
        self._occupied, self._leased = active_sessions.in_use(transaction), leases.leased_sessions(transaction)
        groups = {key: self._group(key) for key in self._rows}
        newest = {key: max(self._rows[each].updated_at for each in group) for key, group in groups.items()}
        excess = float(self.excess)
        if not at_once and excess > limits.max_bytes * _CLOSE_ENOUGH:
            excess *= _PART
        for key in sorted(self._rows, key=lambda key: (newest[key], len(groups[key]), key)):
            row = self._rows[key]
            if key in self.going or (row.updated_at >= cutoff and excess <= 0):
                continue
            is_wanted = newest[key] < cutoff or excess > 0
            if why := self._hold_on(row, groups[key], is_wanted):
                self.kept.append((row, why))
            else:
                excess -= sum(shares.get(each, 0) for each in groups[key] - self.going)
                self.going |= groups[key]

    def _date_by_files(self, transaction: Transaction) -> None:
        """A session whose file has grown since the last sync is as new as that file."""
        for file in sources.transcript_files(transaction, machines.own_name(transaction)):
            with suppress(OSError):
                if (status := os.stat(file.path)).st_size != file.size and (row := self._rows.get(file.session)):
                    row.updated_at = max(row.updated_at, status.st_mtime_ns // 1_000_000)

    def _ties(self, transaction: Transaction) -> dict[int, list[int]]:
        tied, named = defaultdict(list), defaultdict(list)
        keys = list(self._rows)
        for tie in erasure.dependents(transaction, keys) + erasure.rotations(transaction, keys):
            tied[tie.session].append(tie.other)
        for row in self._rows.values():
            named[row.pusher, row.agent, row.id].append(row.key)
        for row in self._rows.values():
            for parent in named[row.pusher, row.agent, row.parent_id or ""] if row.parent_kind == "subagent" else ():
                tied[parent].append(row.key)
                tied[row.key].append(parent)
        return tied

    def _group(self, key: int) -> set[int]:
        group, waiting = {key}, [key]
        while waiting:
            more = {other for other in self._tied[waiting.pop()] if other in self._rows} - group
            group |= more
            waiting += more
        return group

    def _shares(self, transaction: Transaction, size: int) -> dict[int, float]:
        """An estimate of each session's part of the store's size."""
        if not self.excess:
            return {}
        stored = erasure.stored_bytes(transaction, list(self._rows), blobs=True)
        plain = erasure.uncompressed_bytes(transaction)
        weights = {
            key: stored[key] + _INDEX_SHARE * plain.get(key, 0) + _ENTRY_BYTES * (row.event_count + 1)
            for key, row in self._rows.items()
        }
        scale = size / max(sum(weights.values()), 1)
        return {key: weight * scale for key, weight in weights.items()}

    def _hold_on(self, row: SessionRow, group: set[int], is_wanted: bool) -> str | None:
        if own := self._protection(row):
            return f"it is {own}"
        for other in map(self._rows.__getitem__, sorted(group)):
            if why := self._protection(other):
                return f"{other.id} needs it, and is {why}"
        newest = max(map(self._rows.__getitem__, group), key=lambda other: other.updated_at)
        return None if is_wanted else f"{newest.id} needs it, and is newer"

    def _protection(self, row: SessionRow) -> str | None:
        if row.pinned:
            return "pinned"
        is_live = (row.agent, row.id) in self._occupied or row.key in self._leased
        return "live" if is_live or abs(self._now - row.updated_at) < ACTIVE else None
