"""The import error that tells the user which extra an adapter needs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def requiring_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        advice = (
            f"Install Moorage with its `{extra}` extra: pip install 'moorage[{extra}] @ git+REPOSITORY_URL',"
            " where REPOSITORY_URL is the address of Moorage's git repository."
        )
        raise ImportError(f"this adapter needs its SDK ({error})\n{advice}", name=error.name) from error
