"""Measuring the similarity below which a passage has nothing to do with a query.

No fixed figure would do: each model has its own scale, and a larger history has more chance resemblances. So some
queries about assorted subjects are tried on the store, and a real query has to do clearly better than those.
"""

from statistics import median

from msgspec.structs import replace

from moorage.core.model import Filters
from moorage.indexes.meaning.encoder import Encoder
from moorage.store import similarity, vectors
from moorage.store.database import Database
from moorage.store.search_index import Scope

_UNRELATED_QUERIES = (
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
_DEVIATIONS = 3.0
_GROWTH = 1.25  # the floor is measured again when the number of vectors has changed by this factor


def update(database: Database, encoder: Encoder) -> None:
    """Measure and save the floor, unless the saved one still holds."""
    with database.read() as transaction:
        model, count = vectors.model(transaction), vectors.count(transaction)
        if not model or model.checksum != encoder.checksum or count / _GROWTH <= model.floor_vectors <= count * _GROWTH:
            return
        found = (
            similarity.compare(transaction, encoder.query(query), Scope(Filters())) for query in _UNRELATED_QUERIES
        )
        best = [float(similarities.values.max(initial=0)) for similarities in found]
    # Medians, so that it does not matter if the history is in fact about a few of those subjects.
    typical = median(best)
    floor = typical + _DEVIATIONS * median(abs(value - typical) for value in best)
    with database.write() as transaction:
        vectors.set_floor(transaction, replace(model, floor=round(floor * 1e6), floor_vectors=count))
