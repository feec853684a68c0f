"""The statistics of a store's connections."""

from msgspec import Struct


class PoolStats(Struct, frozen=True, kw_only=True):
    """The database connections of one open store, in this process."""

    limit: int | None  # `pool_size`; None on SQLite, which opens as many as it needs
    in_use: int
    idle: int
    waiting: int = 0  # callers that are waiting for a connection now
    waits: int = 0  # how many have had to wait since the store was opened
    wait_seconds: float = 0  # and for how long in all
