"""The teams' stores that have copies of this store's sessions, and that an erasure therefore has to reach."""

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


def url_to_save(url: str) -> str:
    """Return a store's URL as it is saved: without its password, which the settings or ~/.pgpass supply later."""
    if "://" not in url:
        return str(Path(url).expanduser().absolute())
    url = re.sub(r"(://[^/:@]*):(?:[^?]*|[^/]*)@", r"\1@", url, count=1)
    return re.sub(r"(?<=[?&])password=[^&]*&?", "", url).rstrip("?&")


def forward_to_all_teams(local: Database, config: Config) -> Iterator[tuple[str, int | MoorageError]]:
    """Forward erasures to each team's store. Yield its URL with the number of copies erased, or with the error."""
    with local.read() as transaction:
        urls = list(push_source.teams(transaction))
    configured_url = config.settings.push.url
    with_password = {url_to_save(configured_url): configured_url} if configured_url else {}
    for url in urls:
        try:
            with closing(store.connect(with_password.get(url, url), create=False)) as team:
                outcome: int | MoorageError = forward_erasures(local, team, user_name(config))
        except MoorageError as error:
            outcome = error
        yield url, outcome
