"""What a session's model would be given now, whichever agent or program wrote it."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.core.model import Content, derived_id
from moorage.formats.values import Record, as_dict
from moorage.ingest import base_files, journals
from moorage.services import restore
from moorage.store import library_sessions, sources, tree
from moorage.store.database import Transaction
from moorage.store.events import Event, EventReader, Selection, select
from moorage.store.sessions import SessionRow
from moorage.store.sync_batch import PLAIN_TEXT


def current(transaction: Transaction, session: SessionRow) -> tuple[list[Event], Event | None]:
    """The events, with any summary first; and the first prompt, if a compaction has taken that out."""
    agent, events = AGENTS.get(session.agent), _with_inherited(transaction, session)
    visible_ids = agent.parser.context_message_ids(_every_record(transaction, session)) if agent else None
    if not visible_ids:
        line = _line_of(events, _tip(transaction, session, events))
        line = _edited(agent, line) if agent else line
        seen = _since_compaction(transaction, session, line)
    else:
        places = {entry_id: at for at, entry_id in enumerate(visible_ids)}
        line, seen = events, sorted((e for e in events if e.row.id in places), key=lambda e: places[e.row.id or ""])
        seen.sort(key=lambda event: event.row.kind != "compaction")
    seen = [event for event in seen if event.content and not event.content.aside]
    task = next((event for event in line if _is_a_prompt(event.content)), None)
    is_lost = any(event.row.kind == "compaction" for event in seen) and not any(event is task for event in seen)
    return seen, task if is_lost else None


def _every_record(transaction: Transaction, session: SessionRow) -> Iterator[Record]:
    """Those too that repeat a message, and so are no entries."""
    for generation in restore.transcripts(sources.of_session(transaction, session.key))[:1]:
        yield from journals.read(transaction, generation)


def _with_inherited(transaction: Transaction, session: SessionRow) -> list[Event]:
    """Return the events of the session's current file, after those of the files that it goes on from."""
    rows = select(transaction, session, Selection(bookkeeping=True))
    files = base_files.segments(session, sources.of_session(transaction, session.key).get(sources.TRANSCRIPT, []))
    superseded = {generation.key for versions in files[1:] for generation in versions}
    rows = [row for row in rows if row.generation not in superseded]
    for base in base_files.lineage_of(transaction, session, files[0][0]).bases if files else ():
        slots = sources.of_session(transaction, base.session.key)
        groups = base_files.segments(base.session, slots.get(sources.TRANSCRIPT, []))
        versions = {each.key for group in groups if base.generation in group for each in group}
        earlier = select(transaction, base.session, Selection(bookkeeping=True))
        rows[:0] = [row for row in earlier if row.generation in versions and row.start < base.size]
    reader = EventReader(transaction)
    return [reader.event(session.agent, row) for row in rows if not row.flags & PLAIN_TEXT]


def _edited(agent: Agent, line: list[Event]) -> list[Event]:
    seen = agent.parser.apply_edits([(as_dict(event.payload), event.content) for event in line])
    return [replace(event, content=content) for event, content in zip(line, seen, strict=True)]


def _is_a_prompt(said: Content | None) -> bool:
    return said is not None and said.role == "user" and not (said.aside or said.mid_turn)


def _id(event: Event) -> str:
    return event.row.id or derived_id(event.row.fingerprint or 0)


def _tip(transaction: Transaction, session: SessionRow, events: list[Event]) -> int | None:
    """Its place among the events."""
    if session.kept_by == library_sessions.LIBRARY:
        tip = library_sessions.load(transaction, session.key).tip
        return next((at for at, event in enumerate(events) if event.row.seq == tip), None)
    return next(
        (at for at in reversed(range(len(events))) if _is_a_turn(events[at].content) and not _hangs_beside(events[at])),
        None,
    )


def _hangs_beside(event: Event) -> bool:
    """Tell whether this is a message that the agent took in mid-turn, and that has no id for later lines to name."""
    return event.row.id is None and event.content is not None and event.content.mid_turn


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
        places[_id(event)], last = at, at if event.content and not event.content.aside else last
    line, end = set(), len(events) if tip is None else tip
    while tip is not None:
        line.add(tip)
        tip = parents[tip]
    # Calls that were made together, and their results, hang beside the line. So do edits that came after its end.
    for at, event in enumerate(events):
        is_later_edit = at > end and not _is_a_turn(event.content)
        if parents[at] in line and (_is_of_a_call(event) or _hangs_beside(event) or is_later_edit):
            line.add(at)
    return [events[at] for at in sorted(line)]


def _is_of_a_call(event: Event) -> bool:
    if event.content is None or event.row.fingerprint is None:
        return False
    kinds = {part.kind for part in event.content.parts}
    return bool(kinds & {"call", "result"}) and ("text" not in kinds or event.content.mid_turn)


def _is_readable_compaction(events: list[Event]) -> bool:
    """Its summary is in it, or in the next line. One that the provider encrypted is of no use to another model."""
    said = (part for event in events if event.content and event.row.role == "system" for part in event.content.parts)
    return events[0].row.kind == "compaction" and any(part.kind == "text" and part.text for part in said)


def _since_compaction(transaction: Transaction, session: SessionRow, line: list[Event]) -> list[Event]:
    last = next((at for at in reversed(range(len(line))) if _is_readable_compaction(line[at : at + 2])), None)
    if last is None:
        return line
    mark, agent = line[last], AGENTS.get(session.agent)
    if session.kept_by == library_sessions.LIBRARY:
        summary = tree.at_seq(transaction, session.key, mark.row.seq)
        covered = summary.covers if summary else 0
        start = next(at for at, event in enumerate(line) if event.row.seq > covered)
    else:
        first_kept = agent.parser.first_kept_id(mark.payload) if agent else None
        start = next((at for at in range(last) if first_kept and line[at].row.id == first_kept), last)
    return [mark, *(event for event in line[start:] if event.row.kind != "compaction")]
