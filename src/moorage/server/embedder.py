"""The background job that gives new history its vectors, while search by meaning is on."""

from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.server.state import ServerState, log
from moorage.services import semantic

_INTERVAL_SECONDS = 5.0
_RETRY_SECONDS = 60.0


def run(server: ServerState) -> None:
    wait, last_failure = _INTERVAL_SECONDS, None
    while not server.stopping.wait(wait):
        try:
            semantic.catch_up(server.database, stop=server.stopping)
            wait, last_failure = _INTERVAL_SECONDS, None
        except Exception as error:
            failure = one_line(str(error))
            if failure != last_failure:
                log.error("Embedding failed: %s", failure, exc_info=not isinstance(error, MoorageError))
            wait, last_failure = _RETRY_SECONDS, failure
