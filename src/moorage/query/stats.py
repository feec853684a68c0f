"""Statistics: tool calls and their failures, use of the cache, and what compactions cost."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import Any, Self

from msgspec import Struct, field, to_builtins
from msgspec.structs import replace

from moorage.core.model import Filters, Totals
from moorage.query import cost
from moorage.query.prices.book import PriceBook
from moorage.store import ledger, sessions, tool_queries
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow
from moorage.store.tool_queries import ToolCall, ToolCount


class Tally(Struct):
    """The counts for one tool, project, model or session, or for all of history."""

    totals: Totals = field(default_factory=Totals)
    compaction_totals: Totals = field(default_factory=Totals)  # the part of `totals` that was spent on compactions
    calls: int = 0
    answered: int = 0
    failed: int = 0
    compactions: int = 0

    def __iadd__(self, other: "Tally") -> Self:
        self.totals += other.totals
        self.compaction_totals += other.compaction_totals
        self.calls += other.calls
        self.answered += other.answered
        self.failed += other.failed
        self.compactions += other.compactions
        return self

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


def gather(transaction: Transaction, prices: PriceBook, filters: Filters, costliest: int) -> Stats:
    """Compute the statistics. History that a fork or a handoff copied counts only for the original."""
    parts, tools = _tallies(transaction, prices, filters)
    known = sessions.projects_of_all(transaction)
    by_project_and_model = defaultdict[tuple[str, str], Tally](Tally)
    by_session: dict[int, list[Tally]] = {}
    for (session, model), part in parts.items():
        by_project_and_model[known[session].project or cost.UNKNOWN, model or cost.UNKNOWN] += part
        if known[session].is_conversation:
            by_session.setdefault(session, []).append(part)
    total = Tally()
    projects, models = defaultdict[str, Tally](Tally), defaultdict[str, Tally](Tally)
    for (project, model), part in by_project_and_model.items():
        total += part
        projects[project] += part
        models[model] += part
    summed = ((key, found[0] if len(found) == 1 else reduce(iadd, found, Tally())) for key, found in by_session.items())
    top = sorted((pair for pair in summed if pair[1].totals.total_tokens), key=_costliest_first)[:costliest]
    session_rows = sessions.by_keys(transaction, [key for key, _ in top])
    return Stats(
        total,
        dict(sorted(tools.items(), key=lambda item: (-item[1].calls, item[0]))),
        dict(sorted(projects.items(), key=_costliest_first)),
        dict(sorted(models.items(), key=_costliest_first)),
        [(session_rows[key], tally) for key, tally in top],
    )


def _tallies(
    transaction: Transaction, prices: PriceBook, filters: Filters
) -> tuple[dict[tuple[int, str], Tally], dict[str, Tally]]:
    """Return a tally for each session's use of each model, and one for each tool."""
    parts, tools = defaultdict[tuple[int, str], Tally](Tally), defaultdict[str, Tally](Tally)
    for cell in cost.cells(transaction, prices, filters):
        parts[cell.session, cell.model].totals += cell.totals
    for cell in cost.cells(transaction, prices, replace(filters, compactions=True)):
        parts[cell.session, cell.model].compaction_totals += cell.totals
    models_used = defaultdict[int, set[str]](set)
    for session, model in parts:
        models_used[session].add(model)
    model_at = _ModelFinder(transaction, models_used).model_at
    for compaction in tool_queries.compactions(transaction, filters):
        parts[compaction.session, model_at(compaction.session, compaction.seq)].compactions += 1
    # Most sessions have one model, and then the database can do the counting.
    only_models = {session: next(iter(used)) for session, used in models_used.items() if len(used) == 1}
    counts = tool_queries.counts(transaction, filters)
    by_model = [(only_models[count.session], count) for count in counts if count.session in only_models]
    if mixed := tuple({count.session for count in counts} - only_models.keys()):
        by_model += _count_by_model(tool_queries.calls(transaction, replace(filters, sessions=mixed)), model_at)
    for model, count in by_model:
        for tally in (parts[count.session, model], tools[count.tool or cost.UNKNOWN]):
            tally.calls += count.calls
            tally.answered += count.answered
            tally.failed += count.failed
    return parts, tools


def _costliest_first(item: tuple[object, Tally]) -> tuple[int, int]:
    return -item[1].totals.cost_micros, -item[1].totals.total_tokens


class _ModelFinder:
    def __init__(self, transaction: Transaction, models_used: dict[int, set[str]]) -> None:
        self._transaction = transaction
        self._models_used = models_used
        self._replies: dict[int, list[ledger.ModelAtSeq]] = {}

    def model_at(self, session: int, seq: int) -> str:
        """Return the model of the last reply up to a seq, or else that of the session's first reply."""
        if len(self._models_used[session]) == 1:
            return next(iter(self._models_used[session]))
        if session not in self._replies:
            self._replies[session] = ledger.models_by_seq(self._transaction, session)
        replies = self._replies[session]
        following = bisect_right(replies, seq, key=lambda reply: reply.seq)
        return replies[max(following - 1, 0)].model if replies else ""


def _count_by_model(calls: list[ToolCall], model_at: Callable[[int, int], str]) -> list[tuple[str, ToolCount]]:
    outcomes = Counter((call.session, model_at(call.session, call.seq), call.tool, call.outcome) for call in calls)
    return [
        (
            model,
            ToolCount(
                session, tool, calls, calls if outcome in ("ok", "failed") else 0, calls if outcome == "failed" else 0
            ),
        )
        for (session, model, tool, outcome), calls in outcomes.items()
    ]
