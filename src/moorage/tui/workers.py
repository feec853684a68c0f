"""Running the dashboard's work in the background."""

from collections.abc import Awaitable, Callable
from typing import Any, cast

from textual.dom import DOMNode


def in_background(node: DOMNode, work: Callable[[], Awaitable[object]], *, instead_of: str | None = None) -> None:
    """It ends with its node, or when other work is given the same `instead_of`."""
    node.run_worker(cast(Any, work), group=instead_of or "default", exclusive=instead_of is not None)
