"""Making a digest fit a number of bytes.

Long texts are cut first. If that is not enough, the turns in the middle go, because a session's start says what was
wanted and its end says what came of it.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from moorage.core.text import one_line
from moorage.render.digest import text
from moorage.render.digest.model import Command, Digest, File, LeftOut, Passage, Turn

_Item = TypeVar("_Item", File, Command)

_LINE_OVERHEAD = 3  # bytes for the end of a line, and for the mark that quotes it
_NOTES_BYTES = 120  # for the headings, and for saying what was left out
_LIST_SHARE = 0.15  # of the room, which the files can count on, and so can the commands
_SHORTEST_TEXT = 90  # characters; with fewer, it is better to leave turns out
_KEY_TEXT_FACTOR = 4  # the first prompt and the last answer may be this many times as long as the others
_COMMAND_CHARACTERS = 100
_ONLY_LOOKS = re.compile(
    r"(?:cd \S+ && )?(?:ls|cat|head|tail|grep|rg|find|wc|pwd|which|echo|sed -n|git (?:status|diff|log|show|branch))\b"
)


def shorten(digest: Digest, room: int) -> Digest:
    """Return as much of a digest as fits in `room` bytes of text."""
    room -= _NOTES_BYTES
    files = sorted(digest.files, key=lambda file: (file.action != "changed", -file.calls, -file.seq))
    commands = sorted(
        map(_cut_command, digest.commands),
        key=lambda command: (bool(_ONLY_LOOKS.match(command.text)), -command.runs, -command.seq),
    )
    share = int(room * _LIST_SHARE)
    for_commands = _size(map(text.command_line, _first(commands, text.command_line, share)))
    for_files = _size(map(text.file_line, _first(files, text.file_line, share)))
    turns, left_out = _fit_turns(digest.turns, room - for_files - for_commands)
    # The lists also get whatever the turns did not need.
    room -= _turns_size(turns)
    files = _first(files, text.file_line, max(for_files, room - max(for_commands, room // 2)))
    commands = _first(commands, text.command_line, room - _size(map(text.file_line, files)))
    left_out.files, left_out.commands = len(digest.files) - len(files), len(digest.commands) - len(commands)
    return Digest(turns, files, commands, left_out)


def _fit_turns(turns: list[Turn], room: int) -> tuple[list[Turn], LeftOut]:
    def ends(number: int) -> tuple[int, int]:
        """Return where the gap starts and ends if `number` turns stay. Two thirds of them are the last ones."""
        start = -(-number // 3)
        return start, len(turns) - (number - start)

    def kept(number: int, limit: int) -> list[Turn]:
        start, end = ends(number)
        return _cut_turns(turns[:start] + turns[end:], limit)

    if not turns:
        return [], LeftOut()
    most = min(len(turns), max(room // _LINE_OVERHEAD, 1))
    number = _largest(most, lambda number: _turns_size(kept(number, _SHORTEST_TEXT)) <= room)
    limit = _largest(max(room, 1), lambda limit: _turns_size(kept(number, limit)) <= room)
    start, end = ends(number)
    gap = LeftOut(end - start, turns[start].seq, turns[end - 1].last_seq) if start < end else LeftOut()
    return kept(number, limit), gap


def _largest(most: int, fits: Callable[[int], bool]) -> int:
    """Return the largest number from 1 to `most` that fits, or 1 if none does."""
    return max(bisect_left(range(1, most + 1), True, key=lambda number: not fits(number)), 1)


def _cut_turns(turns: list[Turn], limit: int) -> list[Turn]:
    longer = limit * _KEY_TEXT_FACTOR
    last_answered = next((turn for turn in reversed(turns) if turn.answer), None)
    return [
        replace(
            turn,
            prompt=_cut(turn.prompt, longer if turn is turns[0] else limit),
            answer=_cut(turn.answer, longer if turn is last_answered else limit),
        )
        for turn in turns
    ]


def _cut(passage: Passage | None, limit: int) -> Passage | None:
    return passage and Passage(passage.seq, *_start_of(passage.text, limit))


def _cut_command(command: Command) -> Command:
    start, shortened = _start_of(command.text, _COMMAND_CHARACTERS)
    return replace(command, text=start, shortened=shortened)


def _start_of(whole: str, limit: int) -> tuple[str, bool]:
    """Return the start of a text on one line, and whether any of it was cut off."""
    line = one_line(whole[: limit * 8])  # enough for all but a text that is mostly spaces
    if len(line) <= limit and len(whole) <= limit * 8:
        return line, False
    return line[: limit - 1].rstrip() + "…", True


def _first(ranked: list[_Item], line: Callable[[_Item], str], room: int) -> list[_Item]:
    """Return the first items, as many as fit, in the order of their seqs."""
    chosen = []
    for item in ranked:
        if (size := _size([line(item)])) <= room:
            chosen.append(item)
            room -= size
        elif chosen:
            break
    return sorted(chosen, key=lambda item: item.seq)


def _turns_size(turns: list[Turn]) -> int:
    return _size(line for turn in turns for line in text.turn_lines(turn))


def _size(lines: Iterable[str]) -> int:
    return sum(len(line.encode()) + _LINE_OVERHEAD for line in lines)
