"""Finding damaged blocks, and reading them again from whatever is proven to have the same bytes."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial

from moorage.core.errors import Damaged
from moorage.ingest import reparse
from moorage.ingest.discovery import signature
from moorage.ingest.source_files import OpenFile, Unreadable
from moorage.store import blocks, entries, machines, sources
from moorage.store.blocks import BLOCK_BYTES, Block
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow
from moorage.store.sources import JOURNAL, TRANSCRIPT, Generation

_Read = Callable[[], Iterator[bytes]]  # a file's blocks


def damaged(transaction: Transaction, session: int) -> list[tuple[Generation, int]]:
    found = []
    for kept in (each for slot in sources.of_session(transaction, session).values() for each in slot):
        numbers: list[int] = []
        for _ in blocks.stream(transaction, kept.key, kept.size, numbers.append):
            pass
        found += [(kept, number) for number in numbers]
    return found


def is_given_up(transaction: Transaction, kept: Generation, number: int) -> bool:
    return bool(blocks.state(transaction, kept.key, number).is_lost)


def mend(transaction: Transaction, session: SessionRow, kept: Generation, number: int) -> bool:
    """Returns whether it is whole again. If not, it is given up as lost."""
    state = blocks.state(transaction, kept.key, number)
    checksum = state.checksum
    length = min(kept.size - number * BLOCK_BYTES, BLOCK_BYTES)
    # The file of a block in which lines were erased has those lines.
    for read, is_unchanged in () if state.was_blanked or kept.is_partial else _copies(transaction, session, kept):
        with suppress(OSError, Unreadable, Damaged):
            data = next((block for at, block in enumerate(read()) if at == number), b"")[:length]
            is_same = (
                blocks.checksum(data) == checksum
                if checksum
                else is_unchanged or _has_the_lines(transaction, session, kept, number, read)
            )
            if is_same and len(data) == length:
                blocks.put(transaction, kept.key, blocks.Packer().pack(number, data, None))
                return True
    blocks.put(transaction, kept.key, Block(number, checksum, None, b""))
    return False


def _copies(transaction: Transaction, session: SessionRow, kept: Generation) -> Iterator[tuple[_Read, bool]]:
    """Its files, each with whether it is as it was when it was read; then what has been synced in its place since."""
    for source in (
        () if kept.slot == JOURNAL else sources.of_generation(transaction, machines.own_name(transaction), kept.key)
    ):
        with suppress(OSError, Unreadable), closing(OpenFile(source.path)) as file:
            yield (
                file.blocks if kept.slot == TRANSCRIPT else file.raw_blocks,
                source.signature.startswith(signature(file.status)),
            )
    for other in sources.of_slot(transaction, session.name, kept.slot):
        if other.number > kept.number and not other.is_partial:
            yield partial(blocks.stream, transaction, other.key, other.size), False


def _has_the_lines(transaction: Transaction, session: SessionRow, kept: Generation, number: int, read: _Read) -> bool:
    """With even the checksum lost, the entries in the block still say what each of its lines was, and where."""
    low, high = number * BLOCK_BYTES, (number + 1) * BLOCK_BYTES
    rows = entries.in_generation(transaction, session.key, kept.key)
    wanted = {
        (row.start, row.length, row.fingerprint) for row in rows if low < row.start + row.length and row.start < high
    }
    if not wanted or kept.form != "lines" or session.kept_by != "sync":
        return False
    return wanted <= {(e.start, e.length, e.fingerprint) for e in reparse.parse(session, kept, read()).entries}
