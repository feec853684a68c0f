"""Finding damaged blocks, and repairing them from any source that is proven to have the same bytes."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain

from moorage.core.errors import Damaged
from moorage.ingest import reparse
from moorage.ingest.discovery import signature
from moorage.ingest.source_files import OpenFile, Unreadable
from moorage.store import blocks, entries, machines, sources
from moorage.store.blocks import BLOCK_BYTES, Block
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow
from moorage.store.sources import JOURNAL, TRANSCRIPT, Generation

_ReadBlocks = Callable[[], Iterator[bytes]]  # yields a file's blocks


def find(transaction: Transaction, session: int) -> list[tuple[Generation, int]]:
    """Return the generation and number of each damaged block of a session."""
    damaged = []
    for generation in chain.from_iterable(sources.of_session(transaction, session).values()):
        numbers: list[int] = []
        for _ in blocks.stream(transaction, generation.key, generation.size, numbers.append):
            pass
        damaged += [(generation, number) for number in numbers]
    return damaged


def is_lost(transaction: Transaction, generation: Generation, number: int) -> bool:
    """Tell whether an earlier repair has already recorded this block as lost."""
    return bool(blocks.state(transaction, generation.key, number).is_lost)


def repair_block(transaction: Transaction, session: SessionRow, generation: Generation, number: int) -> bool:
    """Replace a damaged block with a proven copy, and return True. If there is none, record the block as lost."""
    state = blocks.state(transaction, generation.key, number)
    checksum = state.checksum
    length = min(generation.size - number * BLOCK_BYTES, BLOCK_BYTES)
    # If lines were erased from this block, reading the file again would bring them back.
    copies = () if state.was_blanked or generation.is_partial else _copies(transaction, session, generation)
    for read, is_unchanged in copies:
        with suppress(OSError, Unreadable, Damaged):
            data = next((block for at, block in enumerate(read()) if at == number), b"")[:length]
            is_same = (
                blocks.checksum(data) == checksum
                if checksum
                else is_unchanged or _has_expected_lines(transaction, session, generation, number, read)
            )
            if is_same and len(data) == length:
                blocks.put(transaction, generation.key, blocks.Packer().pack(number, data, None))
                return True
    blocks.put(transaction, generation.key, Block(number, checksum, None, b""))
    return False


def _copies(
    transaction: Transaction, session: SessionRow, generation: Generation
) -> Iterator[tuple[_ReadBlocks, bool]]:
    """Yield ways to read a generation again, each with whether that source is unchanged since it was synced.

    The agent's files come first, and then the later generations of the same slot.
    """
    files = (
        ()
        if generation.slot == JOURNAL
        else sources.of_generation(transaction, machines.own_name(transaction), generation.key)
    )
    for source in files:
        with suppress(OSError, Unreadable), closing(OpenFile(source.path)) as file:
            yield (
                file.blocks if generation.slot == TRANSCRIPT else file.raw_blocks,
                source.signature.startswith(signature(file.status)),
            )
    for other in sources.of_slot(transaction, session.name, generation.slot):
        if other.number > generation.number and not other.is_partial:
            yield partial(blocks.stream, transaction, other.key, other.size), False


def _has_expected_lines(
    transaction: Transaction, session: SessionRow, generation: Generation, number: int, read: _ReadBlocks
) -> bool:
    """Tell whether a copy has the lines that the block's entries describe.

    This works even if the checksum is lost, since each entry has its line's fingerprint and position.
    """
    low, high = number * BLOCK_BYTES, (number + 1) * BLOCK_BYTES
    rows = entries.in_generation(transaction, session.key, generation.key)
    expected = {
        (row.start, row.length, row.fingerprint) for row in rows if low < row.start + row.length and row.start < high
    }
    if not expected or generation.form != "lines" or session.kept_by != "sync":
        return False
    return expected <= {(e.start, e.length, e.fingerprint) for e in reparse.parse(session, generation, read()).entries}
