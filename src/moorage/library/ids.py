"""The generation of UUIDv7 ids."""

import os
import threading
import time
from datetime import datetime

from moorage.core.errors import InvalidInput
from moorage.platform import forks

_LOW_BITS = 2**62 - 1
_VERSION_AND_VARIANT = 7 << 76 | 2 << 62

_lock = threading.Lock()
_last = (-1, 0)  # a time, and the 74 bits that followed it


def new_id(at: datetime | float | None = None) -> str:
    """Return a UUIDv7 for now, or for `at`, a datetime or seconds since the epoch. Ids made for one time ascend."""
    seconds = time.time() if at is None else at.timestamp() if isinstance(at, datetime) else at
    if not isinstance(seconds, int | float) or not 0 <= seconds < 2**48 / 1000:
        raise InvalidInput(f"{at!r} is not a time that an id can hold", hint="Give seconds since 1970, or a datetime.")
    return minted_at(int(seconds * 1000 + 0.001))  # the nudge undoes a float's rounding down


def minted_at(millis: int) -> str:
    global _last
    random = int.from_bytes(os.urandom(10)) >> 7  # 73 bits, which leaves room to count
    with _lock:
        if _last[0] == millis:
            random = _last[1] + (random >> 41) + 1
        _last = (millis, random)
    text = (millis << 80 | (random >> 62) << 64 | random & _LOW_BITS | _VERSION_AND_VARIANT).to_bytes(16).hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def _after_fork() -> None:
    global _lock, _last
    _lock, _last = threading.Lock(), (-1, 0)


forks.register(after_in_child=_after_fork)
