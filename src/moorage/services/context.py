"""The store, settings and prices that every operation on history needs."""

from msgspec import Struct

from moorage.platform.config import Config
from moorage.query.prices.book import PriceBook
from moorage.store.database import Database


class Context(Struct):
    database: Database
    config: Config
    prices: PriceBook
    server_started_at: int | None = None  # sessions that were touched since then count as resident

    @classmethod
    def of(cls, database: Database, config: Config) -> "Context":
        return cls(database, config, PriceBook(config))
