"""A session's current context: what its model would be given now, whichever agent or program wrote it."""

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
    """Return the events in the context, with any summary first, and the first prompt if a compaction removed it."""
    agent = AGENTS.get(session.agent)
    events = _with_inherited(transaction, session)
    visible_ids = agent.parser.context_message_ids(_every_record(transaction, session)) if agent else None
    if not visible_ids:
        branch = _branch_to(events, _tip(transaction, session, events))
        branch = _apply_edits(agent, branch) if agent else branch
        visible = _since_compaction(transaction, session, branch)
    else:
        positions = {entry_id: index for index, entry_id in enumerate(visible_ids)}
        branch = events
        visible = sorted((e for e in events if e.row.id in positions), key=lambda e: positions[e.row.id or ""])
        visible.sort(key=lambda event: event.row.kind != "compaction")
    visible = [event for event in visible if event.content and not event.content.aside]
    task = next((event for event in branch if _is_a_prompt(event.content)), None)
    is_lost = any(event.row.kind == "compaction" for event in visible) and not any(event is task for event in visible)
    return visible, task if is_lost else None


def _every_record(transaction: Transaction, session: SessionRow) -> Iterator[Record]:
    """Yield all records of the transcript, including those that repeat a message and so have no entry."""
    for generation in restore.transcripts(sources.of_session(transaction, session.key))[:1]:
        yield from journals.read(transaction, generation)


def _with_inherited(transaction: Transaction, session: SessionRow) -> list[Event]:
    """Return the events of the session's current file, after those of the files that it continues from."""
    rows = select(transaction, session, Selection(bookkeeping=True))
    files = base_files.segments(session, sources.of_session(transaction, session.key).get(sources.TRANSCRIPT, []))
    superseded = {generation.key for versions in files[1:] for generation in versions}
    rows = [row for row in rows if row.generation not in superseded]
    for base in base_files.lineage_of(transaction, session, files[0][0]).bases if files else ():
        slots = sources.of_session(transaction, base.session.key)
        groups = base_files.segments(base.session, slots.get(sources.TRANSCRIPT, []))
        versions = {version.key for group in groups if base.generation in group for version in group}
        earlier = select(transaction, base.session, Selection(bookkeeping=True))
        rows[:0] = [row for row in earlier if row.generation in versions and row.start < base.size]
    reader = EventReader(transaction)
    return [reader.event(session.agent, row) for row in rows if not row.flags & PLAIN_TEXT]


def _apply_edits(agent: Agent, branch: list[Event]) -> list[Event]:
    """Apply the edits that the agent recorded to earlier messages of the branch."""
    visible = agent.parser.apply_edits([(as_dict(event.payload), event.content) for event in branch])
    return [replace(event, content=content) for event, content in zip(branch, visible, strict=True)]


def _is_a_prompt(content: Content | None) -> bool:
    return content is not None and content.role == "user" and not (content.aside or content.mid_turn)


def _id(event: Event) -> str:
    return event.row.id or derived_id(event.row.fingerprint or 0)


def _tip(transaction: Transaction, session: SessionRow, events: list[Event]) -> int | None:
    """Return the index of the event at the tip of the current branch."""
    if session.kept_by == library_sessions.LIBRARY:
        tip = library_sessions.load(transaction, session.key).tip
        return next((index for index, event in enumerate(events) if event.row.seq == tip), None)
    return next(
        (
            index
            for index in reversed(range(len(events)))
            if _is_a_turn(events[index].content) and not _is_unlinked_mid_turn(events[index])
        ),
        None,
    )


def _is_unlinked_mid_turn(event: Event) -> bool:
    """Tell whether this is a message that the agent took in mid-turn, with no id for later records to name."""
    return event.row.id is None and event.content is not None and event.content.mid_turn


def _is_a_turn(content: Content | None) -> bool:
    """Tell whether this is part of the conversation.

    A notice, such as of a shell command that the user ran, is not, and can have any parent.
    """
    return bool(
        content
        and not content.aside
        and (content.kind != "message" or any(part.kind != "notice" for part in content.parts))
    )


def _branch_to(events: list[Event], tip: int | None) -> list[Event]:
    """Return the events from the root to the tip, without abandoned branches.

    An event whose parent is missing follows the message that was written before it.
    """
    positions: dict[str, int] = {}
    parents: list[int | None] = []
    last = None
    for index, event in enumerate(events):
        is_root = event.row.parent_id is None and event.row.id is not None and event.row.kind != "compaction"
        parents.append(None if is_root else positions.get(event.row.parent_id or "", last))
        positions[_id(event)] = index
        if event.content and not event.content.aside:
            last = index
    branch = set()
    end = len(events) if tip is None else tip
    while tip is not None:
        branch.add(tip)
        tip = parents[tip]
    # Parallel calls and their results are children of the branch, but not on it. So are edits made after its tip.
    for index, event in enumerate(events):
        is_later_edit = index > end and not _is_a_turn(event.content)
        if parents[index] in branch and (_is_call_or_result(event) or _is_unlinked_mid_turn(event) or is_later_edit):
            branch.add(index)
    return [events[index] for index in sorted(branch)]


def _is_call_or_result(event: Event) -> bool:
    if event.content is None or event.row.fingerprint is None:
        return False
    kinds = {part.kind for part in event.content.parts}
    return bool(kinds & {"call", "result"}) and ("text" not in kinds or event.content.mid_turn)


def _is_readable_compaction(events: list[Event]) -> bool:
    """Tell whether the first event is a compaction with a readable summary, in itself or in the next event.

    A summary that the provider encrypted is of no use to another model.
    """
    parts = (part for event in events if event.content and event.row.role == "system" for part in event.content.parts)
    return events[0].row.kind == "compaction" and any(part.kind == "text" and part.text for part in parts)


def _since_compaction(transaction: Transaction, session: SessionRow, branch: list[Event]) -> list[Event]:
    """Return the last readable compaction, followed by the events that it does not cover."""
    last = next(
        (index for index in reversed(range(len(branch))) if _is_readable_compaction(branch[index : index + 2])), None
    )
    if last is None:
        return branch
    compaction = branch[last]
    agent = AGENTS.get(session.agent)
    if session.kept_by == library_sessions.LIBRARY:
        summary = tree.at_seq(transaction, session.key, compaction.row.seq)
        covered = summary.covers if summary else 0
        start = next(index for index, event in enumerate(branch) if event.row.seq > covered)
    else:
        first_kept = agent.parser.first_kept_id(compaction.payload) if agent else None
        start = next((index for index in range(last) if first_kept and branch[index].row.id == first_kept), last)
    return [compaction, *(event for event in branch[start:] if event.row.kind != "compaction")]
