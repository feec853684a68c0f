"""Which parts of a session get a vector: the start of each prompt, and of each reply that says something."""

from msgspec import Struct

from moorage.store import vectors
from moorage.store.database import Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import Event, EventReader

_ENTRIES_AT_ONCE = 50
_LONGEST = 400  # characters
# These are bytes of UTF-8, because a few Chinese characters say as much as many Latin ones.
_SHORTEST = 20  # what is shorter is mostly "yes" or "done"
_SHORTEST_WITHIN_A_TURN = 200  # a shorter reply that is no final answer mostly announces a tool call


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
    answers = vectors.final_answers(transaction, [row.key for row in rows if row.role == "assistant"])
    texts = {}
    for row in rows:
        text = _start_of_prose(reader.event(agent, row))
        shortest = _SHORTEST if row.role == "user" or row.key in answers else _SHORTEST_WITHIN_A_TURN
        if len(text.encode(errors="replace")) >= shortest:
            texts[row.key] = text
    return texts


def _start_of_prose(event: Event) -> str:
    if event.payload is None or event.content is None:
        return ""
    prose = " ".join(part.text for part in event.content.parts if part.kind == "text")
    return " ".join(prose.split(maxsplit=_LONGEST))[:_LONGEST]
