"""References to code that is imported only when it is first needed."""

from functools import cache
from importlib import import_module
from typing import TypeVar, cast

_T = TypeVar("_T")


def load(reference: str | _T) -> _T:
    """Import the object that a "module:name" string refers to. Any other value is returned as it is."""
    if isinstance(reference, str):
        return cast(_T, _import_reference(reference))
    return reference


@cache
def _import_reference(reference: str) -> object:
    module, _, name = reference.partition(":")
    return getattr(import_module(module), name)
