"""The teams' stores that hold copies, which an erasure has to reach."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from moorage import store
from moorage.core.errors import MoorageError
from moorage.platform.config import Config, user_name
from moorage.services.push.push import forward_erasures
from moorage.store import push_source
from moorage.store.database import Database


def remembered_as(url: str) -> str:
    """Without its password, which the settings or ~/.pgpass have to supply later."""
    if "://" not in url:
        return str(Path(url).expanduser().absolute())
    url = re.sub(r"(://[^/:@]*):(?:[^?]*|[^/]*)@", r"\1@", url, count=1)
    return re.sub(r"(?<=[?&])password=[^&]*&?", "", url).rstrip("?&")


def reach_copies(local: Database, chosen: Config) -> Iterator[tuple[str, int | MoorageError]]:
    """For each team's store, how many copies were erased there, or why that could not be done."""
    with local.read() as transaction:
        urls = list(push_source.teams(transaction))
    with_password = {remembered_as(url): url} if (url := chosen.settings.push.url) else {}
    for url in urls:
        try:
            with closing(store.connect(with_password.get(url, url), create=False)) as team:
                outcome: int | MoorageError = forward_erasures(local, team, user_name(chosen))
        except MoorageError as error:
            outcome = error
        yield url, outcome
