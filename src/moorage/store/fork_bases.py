"""A Codex fork only points into its ancestors' files. If they are erased without it, it gets the part it needs."""

import os

from moorage.store import blocks, session_tables
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sources import Generation


def needed_generation(transaction: Transaction, kept: list[Generation], needed: int | None) -> Generation | None:
    """A fork points into its ancestor by offset, so it needs a generation that has a line's end there."""
    spans = blocks.Spans(transaction)
    for each in kept:
        if not each.is_partial and (
            not needed or (each.size >= needed and spans.read(each.key, needed - 1, 1) == b"\n")
        ):
            return each
    return None


def set_base(transaction: Transaction, session: int, base_id: str | None, size: int | None) -> None:
    session_tables.update(transaction, session, base_id=base_id, base_bytes=size)


def copy(transaction: Transaction, source: Generation, size: int, heir: int, slot: str) -> None:
    key, (whole, rest) = transaction.free_keys("generations"), divmod(size, BLOCK_BYTES)
    if not transaction.execute(
        "INSERT INTO generations (key, session, slot, number, place, form, size, modified_at, sound, cursor,"
        " is_partial) SELECT ?, ?, ?, 1, place, 'opaque', ?, modified_at, 1, ?, 0 FROM generations WHERE key = ?"
        " ON CONFLICT DO NOTHING",
        *(key, heir, os.fsencode(slot), size, b"{}", source.key),
    ):
        return
    columns = ("generation", "number", "checksum", "data")
    transaction.execute(
        f"INSERT INTO blocks ({', '.join(columns)}) SELECT ?, number, checksum, data FROM blocks"
        " WHERE generation = ? AND number < ?",
        *(key, source.key, whole),
    )
    if rest:
        last = blocks.Packer().pack(whole, blocks.load(transaction, source.key, whole)[:rest], None)
        transaction.insert("blocks", columns, [(key, whole, last.checksum, last.data)])
