"""Measuring the similarity below which a passage has nothing to do with a query.

No fixed figure would do: each model has its own scale, and a larger history has more chance resemblances. So some
queries about assorted subjects are tried on the store, and a real query has to do clearly better than those.

A vague passage, such as "what does this error mean?", is somewhat like every query. To make up for that, a part of the
average technical query is subtracted from each real one. That part is called the baseline.
"""

from functools import lru_cache
from itertools import permutations
from statistics import median

import numpy as np
from msgspec.structs import replace

from moorage.core.model import Filters
from moorage.indexes.meaning.encoder import Encoder
from moorage.store import similarity, vectors
from moorage.store.database import Database
from moorage.store.search_index import Scope
from moorage.store.similarity import Vector

_EVERYDAY_QUERIES = (
    "pruning roses before winter",
    "why does the moon cause two tides a day?",
    "violin bow rosin",
    "my cat keeps scratching the sofa",
    "who painted the ceiling of the Sistine Chapel?",
    "mortgage interest fixed or variable",
    "how do bees find their way home?",
    "knitting a woollen scarf",
    "the car makes a grinding noise when I brake",
    "wedding speech for a brother",
    "what do Buddhists believe about death?",
    "volcano lava basalt",
    "we got soaked on the walk back from the lake",
    "how often should a baby be bathed?",
    "chess opening queen's gambit",
    "the neighbours complained about the noise last night",
    "which wine goes with fish?",
    "sonnet rhyme metre",
    "how are judges appointed in Canada?",
    "a tap that drips in the bathroom",
    "grumbet olwick fazzle",
    "jkqw vbnxr ptlk",
    "what is a drindle for?",
    "h7x2 ouzzle kremb",
)
# These are compared with each other, to see how alike unrelated texts about computers are.
_TECHNICAL_QUERIES = (
    "audio driver latency on a sound card",
    "3d printer firmware bed levelling",
    "how does a ray tracer sample light?",
    "the spreadsheet formula gives a circular reference",
    "satellite telemetry packet decoder",
    "cobol mainframe batch job",
    "the printer is not found on the wifi",
    "matlab plot of a fourier transform",
    "game physics collision detection",
    "why does the robot arm overshoot?",
    "map projection of gps coordinates",
    "genome sequence alignment pipeline",
    "font kerning in a pdf",
    "payroll tax calculation module",
    "quantum circuit simulator",
    "the smart watch app drains the battery",
)
_DEVIATIONS = 2.5
_BASELINE_SHARE = 0.4
_GROWTH = 1.25  # the floor is measured again when the number of vectors has changed by this factor


def update(database: Database, encoder: Encoder) -> None:
    """Measure and save the floor, unless the saved one still holds."""
    with database.read() as transaction:
        model, count = vectors.model(transaction), vectors.count(transaction)
        if not model or model.checksum != encoder.checksum or count / _GROWTH <= model.floor_vectors <= count * _GROWTH:
            return
        everyday, technical = _query_vectors(encoder)
        baseline = (_BASELINE_SHARE * np.mean(technical, axis=0)).astype("<f4")
        found = (similarity.compare(transaction, query - baseline, Scope(Filters())) for query in everyday)
        best_in_store = [float(similarities.values.max(initial=0)) for similarities in found]
    best_pair = max(float((one - baseline) @ other) for one, other in permutations(technical, 2))
    floor = max(_above_chance(best_in_store), best_pair)
    measured = replace(model, floor=round(floor * 1e6), floor_vectors=count, baseline=baseline.tobytes())
    with database.write() as transaction:
        vectors.set_floor(transaction, measured)


@lru_cache(maxsize=1)
def _query_vectors(encoder: Encoder) -> tuple[list[Vector], list[Vector]]:
    return list(map(encoder.query, _EVERYDAY_QUERIES)), list(map(encoder.query, _TECHNICAL_QUERIES))


def _above_chance(best: list[float]) -> float:
    # Medians, so that it does not matter if the history is in fact about a few of those subjects.
    typical = median(best)
    return typical + _DEVIATIONS * median(abs(value - typical) for value in best)
