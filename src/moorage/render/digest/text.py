"""A digest as lines of text, for `show --brief` and for the MCP tools."""

from collections.abc import Iterator

from moorage.core import times
from moorage.core.text import count, one_line, terminal_safe
from moorage.render import formatting
from moorage.render.digest.model import Command, Digest, File, LeftOut, Passage, Turn

_OUTLINE_CHARACTERS = 100


def lines(digest: Digest) -> Iterator[str]:
    """Yield the text of a digest. It is safe to print."""
    left_out = digest.left_out
    gap = [f"… {count(left_out.turns, 'turn')} left out, seq {left_out.first_seq} to {left_out.last_seq}"]
    before_gap = [turn for turn in digest.turns if left_out.first_seq is None or turn.seq < left_out.first_seq]
    for turn in before_gap:
        yield from turn_lines(turn)
    yield from gap if left_out.turns else ()
    for turn in digest.turns[len(before_gap) :]:
        yield from turn_lines(turn)
    for heading, items in (("Files:", map(file_line, digest.files)), ("Commands:", map(command_line, digest.commands))):
        if listed := list(items):
            yield heading
            yield from listed
    if note := _left_out_note(left_out):
        yield note


def turn_lines(turn: Turn) -> list[str]:
    passages = (("user", turn.prompt), ("assistant", turn.answer))
    return [_passage(speaker, passage) for speaker, passage in passages if passage]


def file_line(file: File) -> str:
    return f"[seq {file.seq}] {file.action} {one_line(file.path)}{_times(file.calls)}"


def command_line(command: Command) -> str:
    outcome = " (failed)" if command.failed else ""
    return f"[seq {command.seq}] {_indented(command.text)}{_times(command.runs)}{outcome}"


def outline_line(turn: Turn) -> str:
    """Return a turn on one line: when it began, the start of its prompt, and what followed."""
    at = times.from_record(turn.at)
    facts = [one_line(turn.prompt.text, _OUTLINE_CHARACTERS) if turn.prompt else "(no prompt)"]
    if turn.calls:
        facts.append(count(turn.calls, "call") + (f", {turn.failed_calls} failed" if turn.failed_calls else ""))
    facts += [f"compacted at seq {seq}" for seq in turn.compactions]
    if turn.answer:
        facts.append(f"answer at seq {turn.answer.seq}")
    return f"[seq {turn.seq}{f', {formatting.local_time(at)}' if at else ''}] {' · '.join(facts)}"


def _passage(speaker: str, passage: Passage) -> str:
    return f"[seq {passage.seq}, {speaker}] {_indented(passage.text)}"


def _indented(text: str) -> str:
    """Indent all lines but the first, so that none can pass for an item of the digest."""
    return terminal_safe(text).replace("\n", "\n  ")


def _times(number: int) -> str:
    return f" ({number} times)" if number > 1 else ""


def _left_out_note(left_out: LeftOut) -> str:
    counts = [
        count(number, noun) for number, noun in ((left_out.files, "file"), (left_out.commands, "command")) if number
    ]
    return f"Left out: {' and '.join(counts)}." if counts else ""
