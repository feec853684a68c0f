"""Turning what a user typed into a reference to a session, where a run's name or number stands for its session."""

from moorage.core.errors import MoorageError, NotFound
from moorage.core.text import one_line
from moorage.query import session_names
from moorage.query.session_names import Matching, SessionRef
from moorage.store.database import Database, Transaction
from moorage.store.runs import any_recorded
from moorage.store.sessions import SessionRow


def resolve(transaction: Transaction, name: str, matching: Matching = "guess") -> SessionRef:
    """Return the reference for a name. Raise if it is both a run's and another session's.

    Unless guessing is allowed, even the start of another session's id makes it ambiguous.
    """
    ref = SessionRef(name, matching)
    if not any_recorded(transaction):
        return ref
    from moorage.runs import activity, records

    if (run := records.find_exact(records.all_runs_in(transaction), name)) is None:
        return ref
    run = activity.follow_session(run)
    is_guess = matching == "guess"
    rivals = session_names.named_exactly(transaction, name) if is_guess else session_names.candidates(transaction, ref)
    if run.session_id is None and rivals:
        return ref
    if others := [row for row in rivals if row.id != run.session_id]:
        lines = [f"  {one_line(run.session_id or '')}  the session of {run}"]
        lines += [f"  {one_line(row.id)}  a session of {row.agent}" for row in others[:10]]
        raise MoorageError(
            f"{one_line(name)!r} could be any of these:\n" + "\n".join(lines), hint="Name one by its id."
        )
    rows = session_names.candidates(transaction, SessionRef(run.session_id or "", "id", run.agent))
    if (row := run.session_among(rows)) is None:
        hint = f"`moorage peek {run.num}` shows its screen."
        raise NotFound(f"the store has no conversation of {run}", hint=hint)
    return SessionRef(row.id, "id", row.agent, row.scope, row.user or "")


def find(transaction: Transaction, name: str, matching: Matching = "guess") -> SessionRow:
    return session_names.find(transaction, resolve(transaction, name, matching))


def resolve_in(database: Database, name: str) -> SessionRef:
    with database.read() as transaction:
        return resolve(transaction, name)
