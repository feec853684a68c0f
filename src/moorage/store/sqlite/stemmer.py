"""The Porter stemmer that SQLite has built in. It needs no store, so it serves PostgreSQL too."""

from collections.abc import Iterable
from contextlib import closing
from typing import cast

import apsw


def stems(words: Iterable[str]) -> list[str]:
    """Return the stem of each word. The words must consist of ASCII letters."""
    with closing(apsw.Connection(":memory:")) as connection:
        tokenize = connection.fts5_tokenizer("porter", ["ascii"])
        text = " ".join(words).encode()
        tokens = tokenize(text, apsw.FTS5_TOKENIZE_QUERY, None, include_offsets=False, include_colocated=False)
    return cast(list[str], tokens)
