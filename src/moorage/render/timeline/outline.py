"""A whole session at a glance: its prompts, its compactions, and how its context grew."""

from typing import TypeVar

from msgspec import Struct

from moorage.core.text import one_line
from moorage.render import formatting
from moorage.store import entries, ledger
from moorage.store.database import Transaction
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow

_T = TypeVar("_T")
_MOST_PROMPTS, _MOST_MARKS, _MOST_POINTS = 150, 150, 400


class Landmark(Struct):
    seq: int
    kind: str
    text: str


class Point(Struct):
    seq: int
    tokens: int


class Outline(Struct, rename="camel"):
    landmarks: list[Landmark]  # of a long session, an even sample
    total_prompts: int
    context: list[Point]  # of a long session, the largest in each chunk


def read(transaction: Transaction, session: SessionRow) -> Outline:
    found, reader = entries.landmarks(transaction, session.key), EventReader(transaction)
    prompts = [seq for seq, kind in found.items() if kind not in formatting.MARKS]
    marks = [Landmark(seq, kind, formatting.MARKS[kind]) for seq, kind in found.items() if kind in formatting.MARKS]
    landmarks = [group[0] for group in _grouped(marks, _MOST_MARKS)]
    rows = entries.at_seqs(transaction, session.key, [group[0] for group in _grouped(prompts, _MOST_PROMPTS)])
    landmarks += [Landmark(row.seq, "prompt", one_line(reader.event(session.agent, row).text, 120)) for row in rows]
    groups = _grouped(ledger.context_sizes(transaction, session.key), _MOST_POINTS)
    largest = (max(group, key=lambda size: size.tokens) for group in groups)
    context = [Point(size.seq, size.tokens) for size in largest]
    return Outline(sorted(landmarks, key=lambda each: each.seq), len(prompts), context)


def _grouped(values: list[_T], most: int) -> list[list[_T]]:
    size = max(-(-len(values) // most), 1)
    return [values[start : start + size] for start in range(0, len(values), size)]
