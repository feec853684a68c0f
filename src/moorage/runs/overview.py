"""Gather what `ls` shows without changing anything, with one call per tmux server and one git call per folder."""

import os
import shlex
from typing import Any

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.core.model import Totals
from moorage.core.text import one_line
from moorage.indexes import projects
from moorage.query import live_cost
from moorage.query.prices.book import PriceBook
from moorage.runs import activity, branches, git_status, records
from moorage.runs.branches import Standing
from moorage.runs.git_status import GitStatus
from moorage.runs.hooks import LaunchFiles
from moorage.runs.observe import Observed, observe
from moorage.runs.ownership import PaneSnapshot
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor


class RunListing(Struct):
    """One row of `ls`."""

    observed: Observed
    git_status: GitStatus | None  # None outside git
    totals: Totals
    task: str | None
    project_label: str
    standing: Standing | None  # None if it has no branch of its own, or no commits on it

    def as_json(self, *, evidence: bool = False) -> dict[str, Any]:
        fields = self.observed.as_json() | {"task": self.task, "dirty": self.git_status and self.git_status.dirty}
        fields["inGit"] = self.git_status is not None
        if self.git_status and self.git_status.branch:
            fields["branch"] = self.git_status.branch
        fields |= {"totalTokens": self.totals.total_tokens, "costMicros": self.totals.cost_micros}
        fields |= {"unpricedTokens": self.totals.unpriced_tokens, "uncountedCalls": self.totals.uncounted_calls}
        fields |= {"estimatedOutput": self.totals.estimated_output, "projectLabel": self.project_label}
        fields |= {"estimatedCostMicros": self.totals.estimated_cost_micros}
        fields |= {"merge": self.standing and self.standing.state, "ahead": self.standing.ahead if self.standing else 0}
        if evidence:
            fields["evidence"] = [sign.as_json() for sign in self.observed.signs]
        return fields


def list_runs(supervisor: Supervisor, *, decommissioned: bool) -> list[RunListing]:
    runs = records.read_all(supervisor.database)
    return describe(supervisor, [run for run in runs if decommissioned or run.state != "decommissioned"])


def describe(supervisor: Supervisor, runs: list[Run]) -> list[RunListing]:
    with git_status.query_in_background(
        run.cwd for run in runs if run.is_local and run.state != "deleted"
    ) as git_statuses:
        survey = PaneSnapshot(activity.screen_phrases([run for run in runs if run.state == "active"]))
        observations = [observe(run, survey) for run in runs]
        with supervisor.database.read() as transaction:
            costs = live_cost.current_costs(
                transaction, PriceBook(supervisor.config), [_sessions(observed.run) for observed in observations]
            )
            labels = projects.labels_of_checkouts(transaction, (run.project for run in runs))
        statuses = [git_statuses().get(run.cwd) if run.is_local else None for run in runs]
    standings = branches.standings(runs, [status.branch if status else None for status in statuses])
    return [
        RunListing(
            observed, status, cost.totals, _task(observed.run, cost.title), labels[observed.run.project], standing
        )
        for observed, status, cost, standing in zip(observations, statuses, costs, standings, strict=True)
    ]


def _sessions(run: Run) -> list[live_cost.LiveSession]:
    return [
        live_cost.LiveSession(visit.agent, visit.session_id, visit.transcript if run.is_local else None)
        for visit in reversed(run.visits)
    ]


def _task(run: Run, title: str | None) -> str | None:
    if run.task or title:
        return run.task or title
    if run.agent not in AGENTS:
        if not run.arguments:
            return None
        program, *arguments = run.arguments
        return one_line(shlex.join([os.path.basename(program), *arguments]), 200)
    return one_line(str(LaunchFiles(run).payload("first-prompt")[0].get("prompt") or ""), 200) or None
