"""Running the dashboard's work in the background."""

from collections.abc import Awaitable, Callable
from typing import Any, cast

from textual.dom import DOMNode


def in_background(node: DOMNode, work: Callable[[], Awaitable[object]], *, exclusive_group: str | None = None) -> None:
    """Run `work` until its node is removed, or until other work starts in the same `exclusive_group`."""
    node.run_worker(cast(Any, work), group=exclusive_group or "default", exclusive=exclusive_group is not None)
