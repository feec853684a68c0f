"""Applying this store's erasures to its copies on a team's store. A session that is merely absent is not erased."""

from moorage.core import redaction, times
from moorage.store import erasure, hosts, machines, push_source, push_target, scrub, sessions, tombstones
from moorage.store.database import Database
from moorage.store.push_batch import PushedCopy
from moorage.store.sessions import SessionRow


def forward(local: Database, team: Database, source: str, user: str) -> int:
    """Erase the copies of sessions and entries that are proven to be erased here.

    Return how many copies were erased whole.
    """
    with team.read() as transaction:
        sent = push_target.copies_from(transaction, source)
        users_copies = push_target.copies_of(transaction, user)
    with local.read() as transaction:
        present = sessions.by_keys(transaction, [copy.origin for copy in sent])
        absent = [copy for copy in sent if copy.origin not in present]
        proofs = push_source.erased_ids(transaction, [copy.origin for copy in absent]) if absent else {}
        erased = {copy.session for copy in absent if copy.id and {copy.id, None} & proofs.get(copy.origin, set())}
        # A recording that turned out to be part of an agent's session, which has its replies now.
        merged = [
            copy.session
            for copy in absent
            if copy.id and any(row.former_id == copy.id for row in sessions.by_id(transaction, copy.id))
        ]
    originals = {}
    for copy in sent:
        row = present.get(copy.origin)
        if copy.id and row and copy.id in (row.id, row.former_id):
            originals[copy.session] = row
    erased |= _erased_by_name(local, team, [copy for copy in users_copies if copy.session not in originals])
    to_erase = list({*erased, *merged})
    if to_erase:
        with team.write() as transaction:
            erasure.lock_for_erasure(transaction)
            erasure.lock_sessions(transaction, to_erase)
            push_target.unbill(transaction, merged)
            rows = list(sessions.by_keys(transaction, to_erase).values())
            erasure.erase(transaction, rows, times.now(), everything=False)
            push_target.forget(transaction, to_erase)
    if _erase_retracted_entries(local, team, originals) or to_erase:
        scrub.finish(team)
    return len(erased)


def _erased_by_name(local: Database, team: Database, strays: list[PushedCopy]) -> set[int]:
    """Return the copies whose names have tombstones here.

    An earlier store of this user's made these copies, or this store did before it was restored from a backup.
    """
    with team.read() as transaction:
        rows = sessions.by_keys(transaction, [copy.session for copy in strays]).values()
    with local.read() as transaction:
        names = {machines.own_name(transaction), *hosts.machines(transaction)}
        ours = [row for row in rows if row.machine in names]
        erased = tombstones.last_seqs(transaction, [row.original_name for row in ours])
    return {row.key for row in ours if row.original_name in erased}


def _erase_retracted_entries(local: Database, team: Database, originals: dict[int, SessionRow]) -> bool:
    """Erase from copies the entries that were erased from sessions which remain.

    This applies even if a session's project is no longer pushed. Return whether any copy changed.
    """
    with local.read() as transaction:
        shrunk = push_source.with_retractions(transaction)
    with team.read() as transaction:
        progress_by_key = push_target.load_progress(
            transaction, [key for key, row in originals.items() if row.key in shrunk]
        )
        copy_counts = {
            key: push_source.entry_counts(transaction, key, progress.last_seq)[0]
            for key, progress in progress_by_key.items()
        }
    with local.read() as transaction:
        remaining = {
            key: push_source.copied_by_seq(transaction, originals[key].key, progress.last_seq)
            for key, progress in progress_by_key.items()
        }
    stale = [key for key in progress_by_key if len(remaining[key]) < copy_counts[key]]
    if stale:
        with team.write() as transaction:
            erasure.lock_for_erasure(transaction)
            erasure.lock_sessions(transaction, stale)
            for key in stale:
                push_target.erase_other_entries(
                    transaction, key, remaining[key], redaction.mask_title(originals[key].title)
                )
    return bool(stale)
