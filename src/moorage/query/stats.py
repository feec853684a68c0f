"""Statistics: tool calls and their failures, use of the cache, and what compactions cost."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct, field, to_builtins
from msgspec.structs import replace

from moorage.core.model import Filters, Totals
from moorage.formats.tools import HANDOFF_CALL_PREFIX
from moorage.query import cost
from moorage.query.prices.book import PriceBook
from moorage.store import entries, ledger, sessions
from moorage.store.database import Transaction
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow


class Tally(Struct):
    """The counts for one tool, project, model or session, or for all of history."""

    totals: Totals = field(default_factory=Totals)
    compaction_totals: Totals = field(default_factory=Totals)  # the part of `totals` that was spent on compactions
    calls: int = 0
    answered: int = 0
    failed: int = 0
    compactions: int = 0

    @property
    def failure_rate(self) -> float | None:
        return self.failed / self.answered if self.answered else None

    @property
    def cache_hit_rate(self) -> float | None:
        prompt_tokens = self.totals.input + self.totals.cache_read + self.totals.cache_write
        return self.totals.cache_read / prompt_tokens if prompt_tokens > 0 else None

    def _call_fields(self) -> dict[str, Any]:
        return {"toolCalls": self.calls, "failedCalls": self.failed, "failureRate": self.failure_rate}

    def as_json(self) -> dict[str, Any]:
        compacting = {"compactions": self.compactions, "compactionUsage": self.compaction_totals}
        return {**to_builtins(self.totals), "cacheHitRate": self.cache_hit_rate, **self._call_fields(), **compacting}


class Stats(Struct):
    total: Tally
    tools: dict[str, Tally]
    projects: dict[str, Tally]
    models: dict[str, Tally]
    sessions: list[tuple[SessionRow, Tally]]  # the costliest

    def as_json(self) -> dict[str, Any]:
        return {
            "total": self.total.as_json(),
            "tools": [{"key": key, **tally._call_fields()} for key, tally in self.tools.items()],
            "projects": [{"key": key, **tally.as_json()} for key, tally in self.projects.items()],
            "models": [{"key": key, **tally.as_json()} for key, tally in self.models.items()],
            "sessions": [
                {"key": row.id, "title": row.title, "agent": row.agent, "project": row.project, **tally.as_json()}
                for row, tally in self.sessions
            ],
        }


def gather(
    transaction: Transaction, prices: PriceBook, filters: Filters, costliest: int, progress: Callable[[int, int], None]
) -> Stats:
    """Compute the statistics. History that a fork or a handoff copied counts only for the original."""
    rows = sessions.newest(transaction, filters, everything=True, limit=None)
    billed = list(cost.cells(transaction, prices, filters))
    session_rows = sessions.by_keys(transaction, list({cell.session for cell in billed})) | {
        row.key: row for row in rows
    }
    total = Tally()
    tools, projects, models = (defaultdict[str, Tally](Tally) for _ in range(3))
    by_session = defaultdict[int, Tally](Tally)

    def tallies(session: int, model: str) -> tuple[Tally, ...]:
        return (
            total,
            projects[session_rows[session].project or cost.UNKNOWN],
            models[model or cost.UNKNOWN],
            by_session[session],
        )

    for cell in billed:
        for tally in tallies(cell.session, cell.model):
            tally.totals += cell.totals
    for cell in cost.cells(transaction, prices, replace(filters, compactions=True)):
        for tally in tallies(cell.session, cell.model):
            tally.compaction_totals += cell.totals
    price_keys = ledger.price_keys(transaction)
    for done, session in enumerate(rows):
        progress(done, len(rows))
        replies = ledger.at_entries(transaction, session.key, 0, session.last_seq)
        seqs = [reply.seq for reply in replies]
        for seq, tool, failed in _calls_and_compactions(transaction, session, filters):
            model = price_keys[replies[max(bisect_right(seqs, seq) - 1, 0)].price_key].model if replies else ""
            for tally in (*tallies(session.key, model), *([] if tool is None else [tools[tool]])):
                if tool is None:
                    tally.compactions += 1
                else:
                    tally.calls += 1
                if failed is not None:
                    tally.answered += 1
                if failed:
                    tally.failed += 1
    billed_sessions = [
        (session_rows[key], tally)
        for key, tally in by_session.items()
        if session_rows[key].kept_by != "store" and tally.totals.total_tokens
    ]
    by_use = dict(sorted(tools.items(), key=lambda item: (-item[1].calls, item[0])))
    by_project = dict(sorted(projects.items(), key=_costliest_first))
    by_model = dict(sorted(models.items(), key=_costliest_first))
    return Stats(total, by_use, by_project, by_model, sorted(billed_sessions, key=_costliest_first)[:costliest])


def _costliest_first(item: tuple[object, Tally]) -> tuple[int, int]:
    return -item[1].totals.cost_micros, -item[1].totals.total_tokens


def _calls_and_compactions(
    transaction: Transaction, session: SessionRow, filters: Filters
) -> Iterator[tuple[int, str | None, bool | None]]:
    """Yield the seq, tool name and failure flag of each tool call and each compaction.

    The flag is None for a call that has no result or was refused. For a compaction, both the name and the flag are
    None.
    """
    reader = EventReader(transaction)
    waiting: dict[str, tuple[int, str]] = {}  # the seq and tool of each call that has no result yet, by call id
    for row in entries.after(transaction, session.key, 0, 2**62, bookkeeping=False):
        at = row.at or session.updated_at
        is_counted = not row.copied and (filters.since or 0) <= at < (filters.until or at + 1)
        if row.kind == "compaction" and is_counted:
            yield row.seq, None, None
        elif (row.role == "assistant" and is_counted) or (waiting and row.role in ("tool", "user")):
            content = reader.event(session.agent, row).content
            for part in content.parts if content else ():
                call = waiting.pop(part.call_id, None) if part.kind in ("call", "result") else None
                if call:
                    yield *call, part.failed if part.kind == "result" and not part.refused else None
                if part.kind == "call" and not part.call_id.startswith(HANDOFF_CALL_PREFIX):
                    waiting[part.call_id] = row.seq, part.name or cost.UNKNOWN
    yield from ((*call, None) for call in waiting.values())
