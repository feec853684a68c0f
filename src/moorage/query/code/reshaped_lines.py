"""Tracing the lines that are not, as a whole, lines of any edit.

A formatter may have split or joined an edit's lines, or the edit may have changed only a part of a line. Both need the
edit's text, which is slower to get than its hashes.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

from moorage.formats import line_hashes
from moorage.formats.edits import Edit
from moorage.formats.line_hashes import ADDED
from moorage.query.code.edit_history import EditHistory, FileEdit
from moorage.query.code.line_matches import Authors

_MOST_EDITS = 200
_LEAST_REWRAPPED = 20  # characters
_PUNCTUATION = str.maketrans("", "", " \t\r,;()'\"\\")  # what a formatter adds or drops when it wraps a line

HashesBefore = Callable[[int], set[int]]  # returns the lines that the file had before the commit of a line


def trace(
    authors: Authors, texts: Sequence[str], edits: list[FileEdit], history: EditHistory, hashes_before: HashesBefore
) -> None:
    """Give more of the lines, whose texts these are, to the edits that wrote them."""
    if all(authors.edits[number] or not line.weight for number, line in enumerate(authors.lines)):
        return
    tight = [text.translate(_PUNCTUATION) for text in texts]
    ever_written = {line & ~ADDED for edit in edits for line in edit.lines}
    # An edit that has other lines in the file is likelier to have these too.
    unfinished = [edit for edit in edits if authors.unused_lines(edit)]
    unfinished.sort(key=lambda edit: (bool(authors.used.get(edit)), edit.order), reverse=True)
    for edit in unfinished[:_MOST_EDITS]:
        free = [number for number in range(len(texts)) if authors.is_free(number, edit) and texts[number].strip()]
        if not free or (text := history.texts.of_edit(edit.session, edit.call)) is None:
            continue
        _trace_rewrapped(authors, tight, free, edit, text)
        if text.old.strip() and "\n" not in text.old.strip() + text.new.strip():
            _trace_within_line(authors, texts, free, edit, text, lambda n: ever_written | hashes_before(n))
        elif text.old:
            _trace_ends(authors, texts, free, edit, text)


def _trace_rewrapped(authors: Authors, tight: list[str], free: list[int], edit: FileEdit, text: Edit) -> None:
    """Find stretches of an edit that the file has with the same characters but other line breaks."""
    new_lines = text.new.split("\n")
    pieces = [(number, new_lines[number].translate(_PUNCTUATION)) for number in authors.unused_lines(edit)]
    pieces = [(number, piece) for number, piece in pieces if piece]
    joined = "".join(tight[number] for number in free)
    offsets = [0, *accumulate(len(tight[number]) for number in free)]
    starts = {offset: index for index, offset in enumerate(offsets)}  # lines of only punctuation go with the one before
    for first, (edit_number, piece) in enumerate(pieces):
        start = joined.find(piece)
        while start >= 0 and start not in starts:
            start = joined.find(piece, start + 1)
        if start < 0 or edit_number in authors.used[edit]:
            continue
        end = start
        for last in range(first, len(pieces)):
            if not joined.startswith(pieces[last][1], end):
                break
            end += len(pieces[last][1])
            if end in starts:
                numbers = free[starts[start] : starts[end]]
                is_rewrapped = len(numbers) != last - first + 1 or last > first
                if is_rewrapped and end - start >= _LEAST_REWRAPPED and _are_adjacent_and_free(authors, numbers, edit):
                    authors.used[edit].update(number for number, _ in pieces[first : last + 1])
                    for number in numbers:
                        authors.give(number, edit, edit_number)
                break


def _are_adjacent_and_free(authors: Authors, numbers: list[int], edit: FileEdit) -> bool:
    return numbers[-1] - numbers[0] == len(numbers) - 1 and all(authors.is_free(number, edit) for number in numbers)


def _trace_within_line(
    authors: Authors, texts: Sequence[str], free: list[int], edit: FileEdit, text: Edit, hashes_before: HashesBefore
) -> None:
    """Find the lines that become a line which the file once had, if the edit is undone in them."""
    old, new = text.old.strip(), text.new.strip()
    for number in free:
        if new and new in texts[number] and authors.is_free(number, edit):
            undone = {texts[number].replace(new, old, count) for count in (1, -1)}
            hashes = {line_hashes.of_text(line)[0] for line in undone} - {authors.lines[number].hash}
            if not hashes.isdisjoint(hashes_before(number)):
                authors.give(number, edit, 0)


def _trace_ends(authors: Authors, texts: Sequence[str], free: list[int], edit: FileEdit, text: Edit) -> None:
    """Find the lines in which an edit of several lines began or ended."""
    last = len(edit.lines) - 1
    new_lines, unused = text.new.split("\n"), authors.unused_lines(edit)
    for edit_number, step, has_piece in ((0, 1, str.endswith), (last, -1, str.startswith)):
        if last < 1 or edit_number not in unused or edit.lines[edit_number + step] <= ADDED:
            continue
        for number in free:
            neighbour = number + step
            is_beside = (
                0 <= neighbour < len(texts) and authors.lines[neighbour].hash == edit.lines[edit_number + step] & ~ADDED
            )
            is_proven = is_beside and (
                authors.edits[neighbour] is edit or authors.lines[neighbour].weight >= _LEAST_REWRAPPED
            )
            if (
                is_proven
                and authors.is_free(number, edit)
                and has_piece(texts[number].strip(), new_lines[edit_number].strip())
            ):
                authors.give(number, edit, edit_number)
                break
