"""Callbacks for `fork()`, on the systems that have it."""

import os
import sys
from collections.abc import Callable


def register(**callbacks: Callable[[], object]) -> None:
    """Take what `os.register_at_fork` does."""
    if sys.platform != "win32":
        os.register_at_fork(**callbacks)
