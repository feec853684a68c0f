"""Which parts of a session get a vector: the start of each prompt, and of each reply that says something."""

from msgspec import Struct

from moorage.store import vectors
from moorage.store.database import Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import Event, EventReader

_ENTRIES_AT_ONCE = 50
_LONGEST = 600  # characters
# Shorter prompts are mostly "yes" or "go on", and shorter replies mostly announce a tool call. These are bytes of
# UTF-8, because a few Chinese characters say as much as many Latin ones.
_SHORTEST = {"user": 20, "assistant": 200}


class Batch(Struct):
    """The passages of one session, from after one seq through another."""

    session: int
    after: int
    through: int
    is_last: bool
    texts: dict[int, str]  # by the entry's key


def next_batch(transaction: Transaction, session: int) -> Batch | None:
    """Return a session's next passages, or None if it is done or gone."""
    if not (progress := vectors.progress(transaction, session)):
        return None
    rows = vectors.prose_without_vectors(transaction, session, progress.seq, progress.last_seq, _ENTRIES_AT_ONCE)
    through = rows[-1].seq if len(rows) == _ENTRIES_AT_ONCE else progress.last_seq
    texts = _texts(transaction, progress.agent, rows)
    return Batch(session, progress.seq, through, through == progress.last_seq, texts)


def has_changed(transaction: Transaction, batch: Batch) -> bool:
    """Tell whether any of a batch was erased or replaced since it was read. If not, it stays so until the commit.

    The texts themselves are compared, because a new entry can get the key of an erased one.
    """
    progress = vectors.progress(transaction, batch.session)
    if not progress or progress.seq != batch.after:
        return True
    rows = vectors.prose_without_vectors(
        transaction, batch.session, batch.after, batch.through, _ENTRIES_AT_ONCE, locks=True
    )
    return _texts(transaction, progress.agent, rows) != batch.texts


def _texts(transaction: Transaction, agent: str, rows: list[EntryRow]) -> dict[int, str]:
    # Credentials are masked, so that no vector can give one away.
    reader = EventReader(transaction, redacts=True)
    return {row.key: text for row in rows if (text := _passage(reader.event(agent, row)))}


def _passage(event: Event) -> str | None:
    if event.payload is None or event.content is None:
        return None
    prose = " ".join(part.text for part in event.content.parts if part.kind == "text")
    text = " ".join(prose.split(maxsplit=_LONGEST))[:_LONGEST]
    return text if len(text.encode(errors="replace")) >= _SHORTEST[event.row.role or "user"] else None
