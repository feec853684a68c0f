"""Reads that share a transaction and its round trips."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from moorage.library.store_state import StoreState
from moorage.store.database import Transaction

T = TypeVar("T")
Steps = Generator[None, None, T]  # a read that yields between asking for rows and using them


def read_together(core: StoreState, reads: Sequence[Callable[[Transaction], Steps[T]]]) -> list[T]:
    """Take one step of each read in turn, so that their queries go to the server together. Return their results."""
    results: dict[int, T] = {}
    with core, core.observing("read"), core.database.read() as transaction:
        unfinished = {place: read(transaction) for place, read in enumerate(reads)}
        while unfinished:
            for place, steps in list(unfinished.items()):
                try:
                    next(steps)
                except StopIteration as end:
                    results[place] = end.value
                    del unfinished[place]
    return [results[place] for place in range(len(reads))]
