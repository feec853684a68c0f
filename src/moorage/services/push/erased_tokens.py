"""Adding the tokens of erased sessions to a team's totals, as far as no push took them there before the erasure."""

from moorage.services.push.batches import Packer
from moorage.store import entry_writer, erased_totals, ledger, library_sessions, team_duplicates
from moorage.store.database import Database


def send(local: Database, team: Database, packer: Packer, source: str, user: str, projects: list[str] | None) -> None:
    """Each erased session gets a nameless row on the team's store, which also shows that it has been dealt with."""
    with local.read() as transaction:
        leftovers = erased_totals.anonymous_sessions(transaction, projects)
    with team.read() as transaction:
        done = library_sessions.internal_scopes(transaction, erased_totals.ERASED) if leftovers else set()
    for key, agent in leftovers.items():
        if (scope := f"{source} {key}") in done:
            continue
        with local.read() as transaction:
            replies = ledger.of_session(transaction, key)
        salted = [packer.salted(reply, is_the_librarys=agent == library_sessions.LIBRARY) for reply in replies]
        with team.write() as transaction:
            transaction.lock("import")
            row = library_sessions.internal(transaction, erased_totals.ERASED, scope, user, agent)
            new = ledger.unbilled_replies(transaction, salted)
            own = team_duplicates.claim(transaction, row, user, team_duplicates.users(transaction), new)
            entry_writer.add_replies(transaction, [(row, reply) for reply in own])
