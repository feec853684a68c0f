"""Finding the sessions that an agent is working in now."""

from moorage.store.database import Transaction
from moorage.store.runs import any_recorded


def occupied(transaction: Transaction) -> set[tuple[str, str]]:
    """Return the agent and id of each session that a run on this machine is proven to be in."""
    if not any_recorded(transaction):
        return set()
    from moorage.runs import activity, records

    runs = [run for run in records.all_runs_in(transaction) if run.is_alive()]
    return {(run.agent, run.session_id) for run in map(activity.follow_session, runs) if run.session_id}


def in_use(transaction: Transaction) -> set[tuple[str, str]]:
    """Return the agent and id of each session that may be in use.

    That includes those that a run on any machine may be in, and those that an agent outside Moorage reports being in.
    """
    from moorage.agents import AGENTS
    from moorage.agents.base.launcher import launcher_of
    from moorage.runs import activity, records

    runs = records.all_runs_in(transaction)
    runs = [run for run in runs if run.state in ("provisioning", "active") or (run.is_local and run.is_alive())]
    used = [(run.agent, run.session_id) for run in map(activity.follow_session, runs) if run.is_alive() is not False]
    for name, agent in AGENTS.items():
        statuses = launcher_of(agent).statuses() if agent.spec.launcher else ()
        used += [(name, status.session_id) for status in statuses if activity.is_current(status)]
    return {(agent, session_id) for agent, session_id in used if session_id}
