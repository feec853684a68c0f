"""What a session's model would be given now, whichever agent or program wrote it."""

from collections.abc import Iterator

from moorage.agents import AGENTS
from moorage.agents.base import Record
from moorage.history import restore
from moorage.history.events import Event, Selection, read
from moorage.history.sync import journals
from moorage.model import Content, derived_id
from moorage.store import heads, sessions, sources, tree
from moorage.store.batch import PLAIN_TEXT
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow


def current(transaction: Transaction, session: SessionRow) -> tuple[list[Event], Event | None]:
    """The events, with any summary first; and the first prompt, if a compaction has taken that out."""
    agent, events = AGENTS.get(session.agent), _with_inherited(transaction, session, set())
    standing = agent.standing(_every_record(transaction, session)) if agent else None
    if not standing:
        line = _line_of(events, _tip(transaction, session, events))
        seen = _since_compaction(transaction, session, line)
    else:
        places = {entry_id: at for at, entry_id in enumerate(standing)}
        line, seen = events, sorted((e for e in events if e.row.id in places), key=lambda e: places[e.row.id or ""])
        seen.sort(key=lambda event: event.row.kind != "compaction")
    seen = [event for event in seen if event.content and not event.content.aside]
    task = next((event for event in line if event.row.role == "user"), None)
    is_lost = any(event.row.kind == "compaction" for event in seen) and not any(event is task for event in seen)
    return seen, task if is_lost else None


def _every_record(transaction: Transaction, session: SessionRow) -> Iterator[Record]:
    """Those too that repeat a message, and so are no entries."""
    for generation in restore.transcripts(sources.of_session(transaction, session.key))[:1]:
        yield from journals.read(transaction, generation)


def _with_inherited(transaction: Transaction, session: SessionRow, passed: set[int]) -> list[Event]:
    """A Codex fork holds only its own turns."""
    events = [e for e in read(transaction, session, Selection(bookkeeping=True)) if not e.row.flags & PLAIN_TEXT]
    named = sessions.by_id(transaction, session.base_id) if session.base_id else []
    for base in (row for row in named if (row.agent, row.pusher) == (session.agent, session.pusher)):
        if base.key not in (passed := passed | {session.key}):
            before, end = _with_inherited(transaction, base, passed), session.base_bytes or 2**62
            return [e for e in before if e.row.session != base.key or (e.row.start or 0) < end] + events
    return events


def _id(event: Event) -> str:
    return event.row.id or derived_id(event.row.fingerprint or 0)


def _tip(transaction: Transaction, session: SessionRow, events: list[Event]) -> int | None:
    """Its place among the events."""
    if session.kept_by == heads.LIBRARY:
        tip = heads.load(transaction, session.key).tip
        return next((at for at, event in enumerate(events) if event.row.seq == tip), None)
    return next((at for at in reversed(range(len(events))) if _is_a_turn(events[at].content)), None)


def _is_a_turn(said: Content | None) -> bool:
    """A notice, such as of a shell command that the user ran, can hang from anywhere."""
    return bool(
        said and not said.aside and (said.kind != "message" or any(part.kind != "notice" for part in said.parts))
    )


def _line_of(events: list[Event], tip: int | None) -> list[Event]:
    """From the root to the tip, without the branches that were given up. A gap is bridged by the order of writing."""
    places: dict[str, int] = {}
    parents: list[int | None] = []
    last = None
    for at, event in enumerate(events):
        is_root = event.row.parent_id is None and event.row.id is not None and event.row.kind != "compaction"
        parents.append(None if is_root else places.get(event.row.parent_id or "", last))
        places[_id(event)], last = at, at if event.content else last
    line = set()
    while tip is not None:
        line.add(tip)
        tip = parents[tip]
    # Calls that were made together, and their results, hang beside the line.
    for at, event in enumerate(events):
        kinds = {part.kind for part in event.content.parts} if event.content else set()
        if (
            parents[at] in line
            and kinds & {"call", "result"}
            and "text" not in kinds
            and event.row.fingerprint is not None
        ):
            line.add(at)
    return [events[at] for at in sorted(line)]


def _is_readable_compaction(events: list[Event]) -> bool:
    """Its summary is in it, or in the next line. One that the provider encrypted is of no use to another model."""
    said = (part for event in events if event.content and event.row.role == "system" for part in event.content.parts)
    return events[0].row.kind == "compaction" and any(part.kind == "text" and part.text for part in said)


def _since_compaction(transaction: Transaction, session: SessionRow, line: list[Event]) -> list[Event]:
    last = next((at for at in reversed(range(len(line))) if _is_readable_compaction(line[at : at + 2])), None)
    if last is None:
        return line
    mark, agent = line[last], AGENTS.get(session.agent)
    if session.kept_by == heads.LIBRARY:
        covered = (tree.at_seq(transaction, session.key, mark.row.seq) or (0, 0, 0))[2] or 0
        start = next(at for at, event in enumerate(line) if event.row.seq > covered)
    else:
        first_kept = agent.kept_from(mark.payload) if agent else None
        start = next((at for at in range(last) if first_kept and line[at].row.id == first_kept), last)
    return [mark, *(event for event in line[start:] if event.row.kind != "compaction")]
