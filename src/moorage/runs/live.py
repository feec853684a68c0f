"""Sessions as they are listed: one is active while a live run is in it, however quiet."""

from moorage.history import sessions
from moorage.history.prices import PriceBook
from moorage.history.sessions import Summary
from moorage.store import runs as kept
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow


def occupied(transaction: Transaction) -> set[tuple[str, str]]:
    """The agent and id of each session that a run of this machine is proven to be in."""
    if not kept.any_recorded(transaction):
        return set()
    from moorage.runs import activity, records

    runs = [run for run in records.everything(transaction) if run.is_alive()]
    return {(run.agent, run.session_id) for run in map(activity.followed, runs) if run.session_id}


def summarise(transaction: Transaction, prices: PriceBook, rows: list[SessionRow]) -> list[Summary]:
    summaries, live = sessions.summarise(transaction, prices, rows), occupied(transaction)
    for summary in summaries:
        summary.has_run = (summary.row.agent, summary.row.id) in live
    return summaries
