"""Keeping a run going after it has met a usage limit, in the way that the user asked for."""

from msgspec.structs import replace

from moorage.core import times
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.runs import limit_policy, pane_io, records
from moorage.runs.observe import Observed, observe
from moorage.runs.ownership import owned_pane
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor

AFTER_RESET = "The usage limit that stopped you has been reset. Continue from where you were interrupted."
AFTER_HANDOFF = (
    "You are taking over from another agent, which was stopped by its usage limit."
    " Continue the work on my last request."
)

_UNKNOWN_RESET_MS = 30 * 60_000
_SETTLING_MS = 3_000  # an agent writes the time of the reset a moment after it reports the limit


def check(supervisor: Supervisor, observed: Observed) -> None:
    """Act on a usage limit if the run is at one and the time has come. Each limit is acted on at most once."""
    run = observed.run
    if observed.activity == "idle" and run.limit_tries:
        records.amend(supervisor.database, run, limit_tries=0)
    if not _is_due(supervisor, observed):
        return
    with supervisor.lock_run(run, wait=False) as run:
        observed = observe(run)
        if _is_due(supervisor, observed):
            _act(supervisor, observed)


def _is_due(supervisor: Supervisor, observed: Observed) -> bool:
    run = observed.run
    if observed.activity != "limited" or not (run.pane and run.pane.on_limit) or run.is_on_trial:
        return False
    met_at = observed.signs[0].at or 0
    if met_at <= (run.handled_limit or 0):
        return False
    settings = supervisor.config.settings.runs
    due = met_at + _SETTLING_MS
    if run.pane.on_limit == limit_policy.WAIT and run.limit_tries < settings.limit_tries:
        margin = times.parse_duration(settings.limit_margin)
        due = max(due, (observed.resets_at or met_at + _UNKNOWN_RESET_MS) + margin, met_at + margin)
    return times.now() >= due


def _act(supervisor: Supervisor, observed: Observed) -> None:
    run, database = observed.run, supervisor.database
    assert run.pane
    assert run.pane.on_limit
    policy, most_tries = run.pane.on_limit, supervisor.config.settings.runs.limit_tries
    if run.limit_tries >= most_tries:
        _give_up(supervisor, run, f"Gave up, because it was still limited after {count(most_tries, 'try', 'tries')}.")
        return
    # This is stored first, so that nothing is typed twice even if this process is killed.
    run = records.amend(database, run, handled_limit=times.now(), limit_tries=run.limit_tries + 1)
    try:
        if policy == limit_policy.WAIT:
            pane_io.send_locked(run, AFTER_RESET, on_draft="put aside")
            records.log(
                database, run, f"Continued the turn after a usage limit (try {run.limit_tries} of {most_tries})."
            )
        else:
            from moorage.services.handoff.run import hand_over

            owned_pane(run)
            agent, flags = limit_policy.successor(policy)
            hand_over(supervisor, run, agent, flags, AFTER_HANDOFF)
            records.log(database, run, f"Handed the conversation from {run.agent} to {agent.name}, at a usage limit.")
    except MoorageError as error:
        cause = error.message.partition("\n")[0].rstrip(":.")
        _give_up(supervisor, run, f"Gave up at a usage limit, because {cause}.")


def _give_up(supervisor: Supervisor, run: Run, why: str) -> None:
    """Log why nothing more will be done for this launch."""
    pane = records.reread(supervisor.database, run.id).pane
    records.log(supervisor.database, run, why, pane=pane and replace(pane, on_limit=None), limit_tries=0)
