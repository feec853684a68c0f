"""Turning the errors of pywin32 into Python's own."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

assert sys.platform == "win32"

import pywintypes


@contextmanager
def as_os_errors(path: object = None) -> Iterator[None]:
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), path and str(path), error.winerror) from None
