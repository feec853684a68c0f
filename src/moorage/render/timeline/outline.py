"""The outline of a whole session: its prompts, its compactions, and how its context grew."""

from typing import TypeVar

from msgspec import Struct

from moorage.core.text import one_line
from moorage.render import formatting
from moorage.render.timeline.model import Landmark, Point
from moorage.store import entries, ledger
from moorage.store.database import Transaction
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow

_T = TypeVar("_T")
_MAX_PROMPTS, _MAX_DIVIDERS, _MAX_POINTS = 150, 150, 400


class Outline(Struct, rename="camel"):
    landmarks: list[Landmark]  # for a long session, an evenly spaced sample
    total_prompts: int
    context: list[Point]  # for a long session, the largest size in each group of calls


def read(transaction: Transaction, session: SessionRow) -> Outline:
    kinds = entries.landmarks(transaction, session.key)
    reader = EventReader(transaction)
    prompts = [seq for seq, kind in kinds.items() if kind not in formatting.DIVIDER_LABELS]
    dividers = [
        Landmark(seq, kind, formatting.DIVIDER_LABELS[kind])
        for seq, kind in kinds.items()
        if kind in formatting.DIVIDER_LABELS
    ]
    landmarks = [group[0] for group in _grouped(dividers, _MAX_DIVIDERS)]
    rows = entries.at_seqs(transaction, session.key, [group[0] for group in _grouped(prompts, _MAX_PROMPTS)])
    landmarks += [Landmark(row.seq, "prompt", one_line(reader.event(session.agent, row).text, 120)) for row in rows]
    groups = _grouped(ledger.context_sizes(transaction, session.key), _MAX_POINTS)
    largest = (max(group, key=lambda size: size.tokens) for group in groups)
    context = [Point(size.seq, size.tokens) for size in largest]
    return Outline(sorted(landmarks, key=lambda landmark: landmark.seq), len(prompts), context)


def _grouped(values: list[_T], max_groups: int) -> list[list[_T]]:
    """Split the values into at most `max_groups` consecutive groups of about the same size."""
    size = max(-(-len(values) // max_groups), 1)
    return [values[start : start + size] for start in range(0, len(values), size)]
