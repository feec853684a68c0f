"""Waiting until runs reach an activity."""

import time
from collections.abc import Collection, Iterator

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.core import times
from moorage.core.errors import InvalidInput, MoorageError, Unproven
from moorage.runs import activity, records
from moorage.runs.activity import BETWEEN_TURNS, DETAILS
from moorage.runs.observe import Observed, observe
from moorage.runs.ownership import PaneSnapshot
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor, is_run_locked

ENDED = "exited"

_POLL_SECONDS = 0.1


class Outcome(Struct):
    observed: Observed
    error: MoorageError | None = None  # why the run will not get there, or has not in time

    @property
    def reached(self) -> str:
        return ENDED if self.observed.is_over else self.observed.activity


def wait(supervisor: Supervisor, runs: list[Run], until: Collection[str], timeout: int | None) -> Iterator[Outcome]:
    """Yield each run once its activity is one of `until`, or can no longer be, or `timeout` ms have passed."""
    for run in runs:
        if run.agent not in AGENTS and not {ENDED, "unknown"} & set(until):
            raise InvalidInput(f"{run} is a plain command, whose activity is never known", hint=f"Use --until {ENDED}.")
    began = time.monotonic()
    while runs:
        runs = [records.reread(supervisor.database, run.id) for run in runs]
        snapshot = PaneSnapshot(activity.screen_phrases(runs))
        is_late = timeout is not None and time.monotonic() - began >= timeout / 1000
        for run in list(runs):
            observed = observe(run, snapshot)
            outcome = _outcome(supervisor, run, observed, until)
            if outcome is None and is_late:
                message = f"after {times.duration(timeout or 0)}, the activity of {run} is {observed.activity}"
                outcome = Outcome(observed, MoorageError(message, hint=f"`moorage peek {run.num}` shows its screen."))
            if outcome:
                runs.remove(run)
                yield outcome
        if runs:
            time.sleep(_POLL_SECONDS if time.monotonic() < began + 10 else 5 * _POLL_SECONDS)


def _outcome(supervisor: Supervisor, run: Run, observed: Observed, until: Collection[str]) -> Outcome | None:
    """Return the outcome of the wait for one run, or None if it has to go on."""
    # A run that is being handed to another agent is stopped for a moment.
    if observed.is_over and (is_run_locked(run) or records.reread(supervisor.database, run.id) != run):
        return None
    outcome = Outcome(observed)
    if outcome.reached in until:
        return outcome
    if observed.activity == "limited":
        if observed.on_limit:
            return None
        if "failed" in until:
            return outcome
    verdict = observed.verdict
    if "idle" in until and observed.activity in BETWEEN_TURNS:
        hint = f"`moorage peek {run.num}` shows its screen, and `moorage send {run.num} TEXT` makes it go on."
        outcome.error = MoorageError(
            f"{run} is not done: {DETAILS[observed.activity]} ({observed.activity})", hint=hint
        )
    elif observed.is_over:
        outcome.error = MoorageError(f"{run} is {observed.run.state}: {observed.run.why or 'it is not running'}")
    elif verdict and verdict.kind == "unverifiable" and not verdict.only_process_left:
        outcome.error = Unproven(f"cannot tell what {run} is doing: {verdict.why}", hint=verdict.hint)
    return outcome if outcome.error else None
