"""The bases of Codex forks, which only point into their ancestors' files.

When the ancestors are erased and the fork is not, the fork gets a copy of the part that it needs.
"""

import os

from moorage.store import blocks, session_tables
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sources import Generation


def needed_generation(transaction: Transaction, generations: list[Generation], needed: int | None) -> Generation | None:
    """Return the first complete generation that has a line ending at `needed`, the offset that a fork points to."""
    spans = blocks.RangeReader(transaction)
    for generation in generations:
        if not generation.is_partial and (
            not needed or (generation.size >= needed and spans.read(generation.key, needed - 1, 1) == b"\n")
        ):
            return generation
    return None


def set_base(transaction: Transaction, session: int, base_id: str | None, size: int | None) -> None:
    session_tables.update(transaction, session, base_id=base_id, base_bytes=size)


def copy(transaction: Transaction, source: Generation, size: int, fork: int, slot: str) -> None:
    """Copy the first `size` bytes of a generation into a slot of the fork, unless it has that slot already."""
    key = transaction.next_free_key("generations")
    full_blocks, rest = divmod(size, BLOCK_BYTES)
    if not transaction.execute(
        "INSERT INTO generations (key, session, slot, number, place, form, size, modified_at, sound, cursor,"
        " is_partial) SELECT ?, ?, ?, 1, place, 'opaque', ?, modified_at, 1, ?, 0 FROM generations WHERE key = ?"
        " ON CONFLICT DO NOTHING",
        *(key, fork, os.fsencode(slot), size, b"{}", source.key),
    ):
        return
    columns = ("generation", "number", "checksum", "data")
    transaction.execute(
        f"INSERT INTO blocks ({', '.join(columns)}) SELECT ?, number, checksum, data FROM blocks"
        " WHERE generation = ? AND number < ?",
        *(key, source.key, full_blocks),
    )
    if rest:
        last = blocks.Packer().pack(full_blocks, blocks.load(transaction, source.key, full_blocks)[:rest], None)
        transaction.insert("blocks", columns, [(key, full_blocks, last.checksum, last.data)])
