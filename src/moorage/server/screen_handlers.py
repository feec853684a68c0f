"""What the routes for the screens answer, in the manner of `answers`."""

import tempfile
from typing import IO, Any

from msgspec import Struct

from moorage.core.errors import InvalidInput, StorageError
from moorage.indexes import projects
from moorage.render.timeline import outline as outlines
from moorage.render.timeline import pages as timelines
from moorage.render.timeline.items import Item
from moorage.server import schemas
from moorage.server.handlers import exactly
from moorage.server.state import ServerState
from moorage.services import active_sessions
from moorage.services import export as exports
from moorage.store import sessions

_LARGEST_IMAGE = 400_000  # characters; a larger one comes only with `whole`
_SPOOLED_BYTES = 8 * 2**20


class Download(Struct):
    file: IO[bytes]
    suffix: str


def timeline(site: ServerState, query: schemas.TimelineQuery, id: str) -> dict[str, Any]:
    if [query.before, query.after, query.around].count(None) < 2:
        raise InvalidInput("give only one of before, after and around")
    window = timelines.Window(query.limit, query.before, query.after, query.around, query.whole)
    with site.database.read() as transaction:
        session = exactly(transaction, id, query)
        [summary] = active_sessions.summarise(transaction, site.prices(), [session], site.started_at)
        page = timelines.read(transaction, site.prices(), session, window)
    for item in page.items:
        if query.html:
            _render(item, is_whole=item.seq == query.whole)
        item.data = ""
    return {
        "session": summary.as_json(),
        "items": page.items,
        "nextBefore": page.next_before,
        "nextAfter": page.next_after,
        "settledSeq": page.settled_seq,
    }


def outline(site: ServerState, query: schemas.Exact, id: str) -> dict[str, Any]:
    with site.database.read() as transaction:
        session = exactly(transaction, id, query)
        found = outlines.read(transaction, session)
        children = active_sessions.summarise(
            transaction, site.prices(), sessions.children(transaction, session), site.started_at
        )
    return {
        "landmarks": found.landmarks,
        "totalPrompts": found.total_prompts,
        "context": found.context,
        "children": [each.as_json() for each in children],
    }


def export(site: ServerState, query: schemas.ExportQuery, id: str) -> Download:
    """Written out first, so that a slow reader holds no transaction open."""
    file = tempfile.SpooledTemporaryFile(_SPOOLED_BYTES)  # noqa: SIM115 (whoever sends it closes it)
    try:
        with site.database.read() as transaction:
            [summary] = active_sessions.summarise(
                transaction, site.prices(), [exactly(transaction, id, query)], site.started_at
            )
            for chunk in exports.export(transaction, summary, query.format, redacts=query.redact):
                file.write(chunk)
    except BaseException as error:
        file.close()
        if isinstance(error, OSError):
            raise StorageError(f"cannot write a temporary file: {error.strerror}") from None
        raise
    file.seek(0)
    return Download(file, exports.SUFFIXES[query.format])


def filters(site: ServerState, query: schemas.Nothing) -> dict[str, Any]:
    with site.database.read() as transaction:
        listers = (sessions.agents, sessions.projects, sessions.users, sessions.machines)
        choices = {lister.__name__: sorted(lister(transaction)) for lister in listers}
        return choices | {"projectLabels": projects.labels(transaction)}


def _render(item: Item, *, is_whole: bool) -> None:
    from moorage.render.timeline.html import body

    if len(item.data) > _LARGEST_IMAGE and not is_whole:
        item.data, item.cut = "", True
    item.html = body(item)
    item.text = item.input = ""
