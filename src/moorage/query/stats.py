"""How the work went: tool calls and their failures, use of the cache, and what compactions cost."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct, field, to_builtins
from msgspec.structs import replace

from moorage.core.model import Filters, Totals
from moorage.formats.tools import HANDOFF_CALL_PREFIX
from moorage.query import cost
from moorage.query.prices import PriceBook
from moorage.store import entries, ledger, sessions
from moorage.store.database import Transaction
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow


class Tally(Struct):
    totals: Totals = field(default_factory=Totals)
    summaries: Totals = field(default_factory=Totals)  # the part of those that went on writing compactions
    calls: int = 0
    answered: int = 0
    failed: int = 0
    compactions: int = 0

    @property
    def failure_rate(self) -> float | None:
        return self.failed / self.answered if self.answered else None

    @property
    def cache_hit_rate(self) -> float | None:
        given = self.totals.input + self.totals.cache_read + self.totals.cache_write
        return self.totals.cache_read / given if given > 0 else None

    def of_calls(self) -> dict[str, Any]:
        return {"toolCalls": self.calls, "failedCalls": self.failed, "failureRate": self.failure_rate}

    def as_json(self) -> dict[str, Any]:
        compacting = {"compactions": self.compactions, "compactionUsage": self.summaries}
        return {**to_builtins(self.totals), "cacheHitRate": self.cache_hit_rate, **self.of_calls(), **compacting}


class Stats(Struct):
    total: Tally
    tools: dict[str, Tally]
    projects: dict[str, Tally]
    models: dict[str, Tally]
    sessions: list[tuple[SessionRow, Tally]]  # the costliest

    def as_json(self) -> dict[str, Any]:
        return {
            "total": self.total.as_json(),
            "tools": [{"key": key, **tally.of_calls()} for key, tally in self.tools.items()],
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
    """What a fork or a handoff copied counts for the original alone."""
    listed = sessions.newest(transaction, filters, everything=True, limit=None)
    billed = list(cost.cells(transaction, prices, filters))
    known = sessions.by_keys(transaction, list({cell.session for cell in billed})) | {row.key: row for row in listed}
    total, tools, projects, models = Tally(), *(defaultdict[str, Tally](Tally) for _ in range(3))
    own = defaultdict[int, Tally](Tally)

    def tallies(session: int, model: str) -> tuple[Tally, ...]:
        return total, projects[known[session].project or cost.UNKNOWN], models[model or cost.UNKNOWN], own[session]

    for cell in billed:
        for tally in tallies(cell.session, cell.model):
            tally.totals += cell.totals
    for cell in cost.cells(transaction, prices, replace(filters, compactions=True)):
        for tally in tallies(cell.session, cell.model):
            tally.summaries += cell.totals
    price_keys = ledger.price_keys(transaction)
    for done, session in enumerate(listed):
        progress(done, len(listed))
        replies = ledger.at_entries(transaction, session.key, 0, session.last_seq)
        seqs = [reply.seq for reply in replies]
        for seq, tool, failed in _happenings(transaction, session, filters):
            model = price_keys[replies[max(bisect_right(seqs, seq) - 1, 0)].price_key].model if replies else ""
            for tally in (*tallies(session.key, model), *([] if tool is None else [tools[tool]])):
                tally.compactions += tool is None
                tally.calls += tool is not None
                tally.answered += failed is not None
                tally.failed += bool(failed)
    real = [
        (known[key], tally) for key, tally in own.items() if known[key].kept_by != "store" and tally.totals.total_tokens
    ]
    by_use = dict(sorted(tools.items(), key=lambda each: (-each[1].calls, each[0])))
    by_cost = (dict(sorted(group.items(), key=_dearest_first)) for group in (projects, models))
    return Stats(total, by_use, next(by_cost), next(by_cost), sorted(real, key=_dearest_first)[:costliest])


def _dearest_first(each: tuple[object, Tally]) -> tuple[int, int]:
    return -each[1].totals.cost_micros, -each[1].totals.total_tokens


def _happenings(
    transaction: Transaction, session: SessionRow, filters: Filters
) -> Iterator[tuple[int, str | None, bool | None]]:
    """The seq of each call with its tool and whether it failed, if it has a result; and of each compaction."""
    reader, waiting = EventReader(transaction), dict[str, tuple[int, str]]()
    for row in entries.after(transaction, session.key, 0, 2**62, bookkeeping=False):
        at = row.at or session.updated_at
        is_counted = not row.copied and (filters.since or 0) <= at < (filters.until or at + 1)
        if row.kind == "compaction" and is_counted:
            yield row.seq, None, None
        elif (row.role == "assistant" and is_counted) or (waiting and row.role in ("tool", "user")):
            content = reader.event(session.agent, row).content
            for part in content.parts if content else ():
                if part.kind in ("call", "result") and (made := waiting.pop(part.call_id, None)):
                    yield *made, part.failed if part.kind == "result" and not part.refused else None
                if part.kind == "call" and not part.call_id.startswith(HANDOFF_CALL_PREFIX):
                    waiting[part.call_id] = row.seq, part.name or cost.UNKNOWN
    yield from ((*made, None) for made in waiting.values())
