"""All that `ls` shows, gathered without changing anything: one call of each tmux server, and one of git per folder."""

import os
import shlex
from typing import Any

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.core.model import Totals
from moorage.core.text import one_line
from moorage.indexes import projects
from moorage.query import live_cost
from moorage.query.prices import PriceBook
from moorage.runs import activity, git_status, records
from moorage.runs.git_status import Standing
from moorage.runs.hooks import LaunchFiles
from moorage.runs.observe import Observed, observe
from moorage.runs.ownership import Survey
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor


class Listed(Struct):
    observed: Observed
    standing: Standing | None  # None outside git
    totals: Totals
    task: str | None
    project_label: str

    def as_json(self, *, evidence: bool = False) -> dict[str, Any]:
        shown = self.observed.as_json() | {"task": self.task, "dirty": self.standing and self.standing.dirty}
        shown |= {"branch": self.standing.branch} if self.standing else {}
        shown |= {"totalTokens": self.totals.total_tokens, "costMicros": self.totals.cost_micros}
        shown |= {"unpricedTokens": self.totals.unpriced_tokens, "uncountedCalls": self.totals.uncounted_calls}
        shown |= {"estimatedOutput": self.totals.estimated_output, "projectLabel": self.project_label}
        shown |= {"estimatedCostMicros": self.totals.estimated_cost_micros}
        return shown | ({"evidence": [sign.as_json() for sign in self.observed.signs]} if evidence else {})


def everything(supervisor: Supervisor, *, decommissioned: bool) -> list[Listed]:
    runs = records.read_all(supervisor.database)
    return describe(supervisor, [run for run in runs if decommissioned or run.state != "decommissioned"])


def describe(supervisor: Supervisor, runs: list[Run]) -> list[Listed]:
    with git_status.asking(run.cwd for run in runs if run.is_local and run.state != "deleted") as standings:
        survey = Survey(activity.phrases([run for run in runs if run.state == "active"]))
        observed = [observe(run, survey) for run in runs]
        with supervisor.database.read() as transaction:
            spent = live_cost.so_far(
                transaction, PriceBook(supervisor.config), [_sessions(each.run) for each in observed]
            )
            labels = projects.labels_of_checkouts(transaction, (run.project for run in runs))
        return [
            Listed(
                each,
                standings().get(each.run.cwd) if each.run.is_local else None,
                own.totals,
                _task(each.run, own.title),
                labels[each.run.project],
            )
            for each, own in zip(observed, spent, strict=True)
        ]


def _sessions(run: Run) -> list[live_cost.Wanted]:
    visited = [(run.session_id, run.transcript), *run.earlier.items()]
    return [live_cost.Wanted(run.agent, each, path if run.is_local else None) for each, path in visited if each]


def _task(run: Run, title: str | None) -> str | None:
    if run.task or title:
        return run.task or title
    if run.agent not in AGENTS:
        return (
            one_line(shlex.join([os.path.basename(run.arguments[0]), *run.arguments[1:]]), 200)
            if run.arguments
            else None
        )
    return one_line(str(LaunchFiles(run).payload("first-prompt")[0].get("prompt") or ""), 200) or None
