"""The handlers of the routes that connect sessions to code.

Those that read a repository show more than the history. So they work only on a server that listens on loopback alone,
and only for a repository that has sessions in the store.
"""

import os

from msgspec.structs import replace

from moorage.core import times
from moorage.core.errors import InvalidInput, NotFound, Refused
from moorage.core.model import Filters
from moorage.query.code.repository import Repository
from moorage.query.session_names import find
from moorage.server import parameters
from moorage.server.handlers import resolve_filters, session_ref
from moorage.server.state import ServerState
from moorage.services import code_results
from moorage.services import recap as recaps
from moorage.store import sessions


def blame(server: ServerState, query: parameters.BlameQuery) -> code_results.Blame:
    from moorage.services.blame import blame_file

    top = _checkout(server, query.folder)
    return blame_file(server.database, query.file, folder=query.folder, within=top)


def commits(server: ServerState, query: parameters.CommitsQuery) -> code_results.CommitSessions:
    from moorage.services.commits import sessions_behind

    return sessions_behind(server.context(), _checkout(server, query.folder), query.rev, Filters())


def changes(server: ServerState, query: parameters.SessionChoice, id: str) -> code_results.Changes:
    from moorage.services.commits import changes_of

    ref = session_ref(server, id, query)
    with server.database.read() as transaction:
        return changes_of(transaction, find(transaction, ref), None, reads_repository=server.is_loopback)


def diff(server: ServerState, query: parameters.SessionChoice, id: str) -> code_results.Diff:
    from moorage.services.commits import diff_of

    ref = session_ref(server, id, query)
    with server.database.read() as transaction:
        return diff_of(transaction, find(transaction, ref))


def recap(server: ServerState, query: parameters.RecapQuery) -> recaps.Recap:
    _require_loopback(server, "Use `moorage recap`.")
    filters = resolve_filters(server, query)
    if filters.since is None and query.branch is None:
        filters = replace(filters, since=(filters.until or times.now()) - times.parse_duration("7d"))
    return recaps.recap(server.context(), filters, query.branch, None)


def _require_loopback(server: ServerState, hint: str) -> None:
    if not server.is_loopback:
        raise Refused("a server that other machines can reach does not read repositories", hint=hint)


def _checkout(server: ServerState, folder: str) -> str:
    """Return the top of the checkout that a folder is in, if it may be read."""
    _require_loopback(server, "Use `moorage blame` or `moorage sessions --commit` in a clone.")
    if not os.path.isabs(folder):
        raise InvalidInput("the folder has to be a full path")
    with server.database.read() as transaction:
        repository = Repository.around(transaction, folder)
        if not sessions.count(transaction, Filters(projects=repository.projects), everything=True):
            raise NotFound(f"no stored session worked in the repository {repository.top}")
    return repository.top
