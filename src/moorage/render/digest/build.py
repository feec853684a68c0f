"""Reading a whole digest out of a session's entries."""

from collections.abc import Iterator
from itertools import pairwise

from moorage.core import portable_paths, times
from moorage.core.model import Content, Part
from moorage.formats import tools
from moorage.render.conversation import Step, steps
from moorage.render.digest.model import Command, Digest, File, Passage, Turn
from moorage.store.database import Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import Event, EventReader
from moorage.store.sessions import SessionRow


def read(transaction: Transaction, session: SessionRow, rows: list[EntryRow], *, redacts: bool) -> Digest:
    """Return the digest of these entries of a session, with nothing shortened."""
    turns: list[Turn] = []
    files: dict[str, File] = {}
    commands: dict[str, Command] = {}
    for step in steps(_events(transaction, session, rows, redacts)):
        row, content = step.event.row, step.event.content
        said = prose(session, content) if step.starts_event else ""
        is_prompt = bool(said) and row.role != "assistant"
        call = step.part if step.part and step.part.kind == "call" else None
        is_compaction = step.starts_event and row.kind == "compaction"
        if is_prompt or (not turns and (said or call or is_compaction)):
            turns.append(Turn(row.seq, rows[-1].seq, times.iso(row.at)))
        if is_prompt:
            turns[-1].prompt = Passage(row.seq, said)
        elif said:
            turns[-1].answer = Passage(row.seq, said)
        if is_compaction:
            turns[-1].compactions.append(row.seq)
        if call:
            turns[-1].calls += 1
            turns[-1].failed_calls += bool(step.result and step.result.failed)
            _note_call(step, call, session.cwd, files, commands)
    for turn, following in pairwise(turns):
        turn.last_seq = following.seq - 1
    return Digest(
        turns,
        sorted(files.values(), key=lambda file: file.seq),
        sorted(commands.values(), key=lambda command: command.seq),
    )


def prose(session: SessionRow, content: Content | None) -> str:
    """Return what the person or the agent said in an entry. A subagent's words count only in its own session."""
    if not content or content.kind != "message":
        return ""
    is_subagent = session.parent_kind == "subagent"
    # A subagent's task can come as a system message, which then has a title.
    is_speech = content.role in ("user", "assistant") or (is_subagent and content.title)
    if not is_speech or (content.aside and not is_subagent):
        return ""
    return "\n".join(part.text for part in content.parts if part.kind == "text").strip()


def _events(transaction: Transaction, session: SessionRow, rows: list[EntryRow], redacts: bool) -> Iterator[Event]:
    # Tools' output is most of a session, and a digest shows none of it. So no time is spent on masking it.
    reader, output_reader = EventReader(transaction, redacts=redacts), EventReader(transaction)
    for row in rows:
        if row.role != "tool":
            yield reader.event(session.agent, row)
        elif content := output_reader.event(session.agent, row).content:
            outcomes = [
                Part("result", call_id=part.call_id, failed=part.failed, refused=part.refused)
                for part in content.parts
                if part.kind == "result"
            ]
            yield Event(row, None, Content.of("tool", outcomes))


def _note_call(step: Step, call: Part, cwd: str | None, files: dict[str, File], commands: dict[str, Command]) -> None:
    if step.result and step.result.refused:
        return
    seq, failed = step.event.row.seq, bool(step.result and step.result.failed)
    if command := tools.command(call):
        runs = commands[command].runs + 1 if command in commands else 1
        commands[command] = Command(seq, command, failed, runs)
    for named, action in () if failed or tools.is_search(call) else tools.files(call):
        if action == "named":
            continue
        path = portable_paths.normal(portable_paths.join(tools.working_folder(call), named))
        path = portable_paths.relative_to(path, cwd or "")
        earlier = files.get(path)
        if earlier and earlier.action == action:
            earlier.seq, earlier.calls = seq, earlier.calls + 1
        elif not earlier or action == "changed":
            files[path] = File(seq, path, action)
