"""A Codex fork only points into its ancestors' files. If they are erased without it, it gets the part it needs."""

import os

from moorage.store import blocks, sources
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow
from moorage.store.sources import ANCESTOR, TRANSCRIPT, Generation


def needed_generation(transaction: Transaction, kept: list[Generation], needed: int | None) -> Generation | None:
    """A fork points into its ancestor by offset, so it needs a generation that has a line's end there."""
    spans = blocks.Spans(transaction)
    for each in kept:
        if not each.is_partial and (
            not needed or (each.size >= needed and spans.read(each.key, needed - 1, 1) == b"\n")
        ):
            return each
    return None


def hand_on_ancestors(transaction: Transaction, erased: list[SessionRow], kept: list[SessionRow]) -> None:
    going = {(row.pusher, row.agent, row.id): row for row in erased} if kept else {}
    for heir in kept:
        fork, passed = heir, set()
        while (base := going.get((fork.pusher, fork.agent, fork.base_id or ""))) and base.key not in passed:
            passed.add(base.key)
            slots = sources.of_session(transaction, base.key)
            if not (own := needed_generation(transaction, slots.get(TRANSCRIPT, []), fork.base_bytes)):
                break
            _copy(transaction, own, fork.base_bytes or own.size, heir.key, ANCESTOR + base.id)
            for slot, [inherited, *_] in slots.items():
                if slot.startswith(ANCESTOR):
                    _copy(transaction, inherited, inherited.size, heir.key, slot)
            fork = base
        if fork is not heir:  # it now needs whatever the last of them did
            sql = "UPDATE sessions SET base_id = ?, base_bytes = ? WHERE key = ?"
            transaction.run(sql, fork.base_id, fork.base_bytes, heir.key)


def _copy(transaction: Transaction, source: Generation, size: int, heir: int, slot: str) -> None:
    key, (whole, rest) = transaction.free_keys("generations"), divmod(size, BLOCK_BYTES)
    if not transaction.run(
        "INSERT INTO generations (key, session, slot, number, place, form, size, modified_at, sound, cursor,"
        " is_partial) SELECT ?, ?, ?, 1, place, 'opaque', ?, modified_at, 1, ?, 0 FROM generations WHERE key = ?"
        " ON CONFLICT DO NOTHING",
        *(key, heir, os.fsencode(slot), size, b"{}", source.key),
    ):
        return
    columns = ("generation", "number", "checksum", "data")
    transaction.run(
        f"INSERT INTO blocks ({', '.join(columns)}) SELECT ?, number, checksum, data FROM blocks"
        " WHERE generation = ? AND number < ?",
        *(key, source.key, whole),
    )
    if rest:
        last = blocks.Packer().pack(whole, blocks.load(transaction, source.key, whole)[:rest], None)
        transaction.insert("blocks", columns, [(key, whole, last.checksum, last.data)])
