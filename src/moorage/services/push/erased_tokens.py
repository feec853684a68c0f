"""Adding the tokens of erased sessions to a team's totals, unless a push sent them before the erasure."""

from moorage.services.push.batches import BatchBuilder
from moorage.store import entry_writer, erased_totals, ledger, library_sessions, team_duplicates
from moorage.store.database import Database


def send(
    local: Database, team: Database, builder: BatchBuilder, source: str, user: str, projects: list[str] | None
) -> None:
    """Send the replies of erased sessions.

    Each session gets an anonymous row on the team's store, which also records that it has been sent.
    """
    with local.read() as transaction:
        erased = erased_totals.anonymous_sessions(transaction, projects)
    with team.read() as transaction:
        sent_scopes = library_sessions.internal_scopes(transaction, erased_totals.ERASED) if erased else set()
    for key, agent in erased.items():
        scope = f"{source} {key}"
        if scope in sent_scopes:
            continue
        with local.read() as transaction:
            replies = ledger.of_session(transaction, key)
        salted = [builder.salted(reply, is_from_library=agent == library_sessions.LIBRARY) for reply in replies]
        with team.write() as transaction:
            transaction.lock("import")
            row = library_sessions.internal(transaction, erased_totals.ERASED, scope, user, agent)
            new = ledger.unbilled_replies(transaction, salted)
            claimed = team_duplicates.claim(transaction, row, user, team_duplicates.users(transaction), new)
            entry_writer.add_replies(transaction, [(row, reply) for reply in claimed])
