"""Taking this store's erasures to its copies on a team's store. Only on proof: a mere absence erases nothing."""

from moorage.core import redaction, times
from moorage.store import erasure, hosts, machines, push_source, push_target, scrub, sessions, tombstones
from moorage.store.database import Database
from moorage.store.push_batch import PushedCopy
from moorage.store.sessions import SessionRow


def forward(local: Database, team: Database, source: str, user: str) -> int:
    """Returns how many copies it erased whole."""
    with team.read() as transaction:
        sent, own = push_target.copies_from(transaction, source), push_target.copies_of(transaction, user)
    with local.read() as transaction:
        present = sessions.by_keys(transaction, [copy.origin for copy in sent])
        absent = [copy for copy in sent if copy.origin not in present]
        proofs = push_source.erased_ids(transaction, [copy.origin for copy in absent]) if absent else {}
        erased = {copy.session for copy in absent if copy.id in proofs.get(copy.origin, ())}
        # A recording that turned out to be part of an agent's session, which has its replies now.
        merged = [
            copy.session
            for copy in absent
            if copy.id and any(row.former_id == copy.id for row in sessions.by_id(transaction, copy.id))
        ]
    originals = {
        copy.session: row
        for copy in sent
        if copy.id and (row := present.get(copy.origin)) and copy.id in (row.id, row.former_id)
    }
    erased |= _erased_by_name(local, team, [copy for copy in own if copy.session not in originals])
    if going := list({*erased, *merged}):
        with team.write() as transaction:
            erasure.lock_for_erasure(transaction)
            erasure.lock_sessions(transaction, going)
            push_target.unbill(transaction, merged)
            rows = list(sessions.by_keys(transaction, going).values())
            erasure.erase(transaction, rows, times.now(), everything=False)
            push_target.forget(transaction, going)
    if _take_back_entries(local, team, originals) or going:
        scrub.finish(team)
    return len(erased)


def _erased_by_name(local: Database, team: Database, strays: list[PushedCopy]) -> set[int]:
    """Of copies that an earlier store of this person's made, or this one before it was restored from a backup."""
    with team.read() as transaction:
        rows = sessions.by_keys(transaction, [copy.session for copy in strays]).values()
    with local.read() as transaction:
        names = {machines.own_name(transaction), *hosts.machines(transaction)}
        ours = [row for row in rows if row.machine in names]
        erased = tombstones.last_seqs(transaction, [row.original_name for row in ours])
    return {row.key for row in ours if row.original_name in erased}


def _take_back_entries(local: Database, team: Database, originals: dict[int, SessionRow]) -> bool:
    """Those that were erased from a session that stays, even if its project is no longer pushed."""
    with local.read() as transaction:
        shrunk = push_source.with_retractions(transaction)
    with team.read() as transaction:
        reached = push_target.load_progress(transaction, [key for key, row in originals.items() if row.key in shrunk])
        held = {key: push_source.entry_counts(transaction, key, each.last_seq)[0] for key, each in reached.items()}
    with local.read() as transaction:
        staying = {
            key: push_source.copied_by_seq(transaction, originals[key].key, each.last_seq)
            for key, each in reached.items()
        }
    if stale := [key for key in reached if len(staying[key]) < held[key]]:
        with team.write() as transaction:
            erasure.lock_for_erasure(transaction)
            erasure.lock_sessions(transaction, stale)
            for key in stale:
                push_target.erase_other_entries(
                    transaction, key, staying[key], redaction.mask_title(originals[key].title)
                )
    return bool(stale)
