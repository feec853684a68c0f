"""Finding the session and the entry that wrote each line of a file."""

import os
import re
from collections import Counter
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from moorage.core import limits
from moorage.core.errors import InvalidInput
from moorage.core.text import size
from moorage.formats import line_hashes
from moorage.formats.line_hashes import ADDED, BLANK
from moorage.platform import git, git_history
from moorage.platform.git_history import TIME_STEP, BlamedLine, Commit
from moorage.query.code import reshaped_lines
from moorage.query.code.edit_history import EditHistory, FileEdit
from moorage.query.code.edit_texts import LINE_NUMBER
from moorage.query.code.line_matches import Authors, Line
from moorage.query.code.repository import Repository

_LEAST_LINES_TO_FOLLOW = 3
_BINARY_TEST_BYTES = 8_000  # git looks for a zero byte in this many


class LineOrigin(Struct, gc=False):
    text: str
    commit: Commit | None  # None if the line is not committed
    edit: FileEdit | None  # None if no session is known to have written it


def blame(repository: Repository, path: str) -> list[LineOrigin]:
    """Trace every line of a tracked file, given by its path within the repository."""
    blamed = _blamed_lines(repository, path)
    history = EditHistory(repository)
    texts = [line.text for line in blamed]
    lines = [Line(*hashed, line.commit) for hashed, line in zip(line_hashes.with_lengths(texts), blamed, strict=True)]
    paths = list(dict.fromkeys([path, *(line.path for line in blamed)]))
    authors, edits = _match(history, lines, paths)
    if former := _former_paths(history, blamed, authors, path):
        authors, edits = _match(history, lines, [*paths, *former])

    @cache
    def hashes_in(name: str | None) -> set[int]:
        return set(line_hashes.of_text(git_history.file_at(repository.top, name))) if name else set()

    reshaped_lines.trace(authors, texts, edits, history, lambda number: hashes_in(blamed[number].previous))
    return [LineOrigin(line.text, line.commit, edit) for line, edit in zip(blamed, authors.edits, strict=True)]


def _blamed_lines(repository: Repository, path: str) -> list[BlamedLine]:
    full_path = os.path.join(repository.top, path)
    if path not in repository.files:
        raise InvalidInput(f"{path} is not tracked by git; run `git add` on it first")
    if os.path.getsize(full_path) > limits.BLAME_BYTES:
        raise InvalidInput(f"{path} is larger than the {size(limits.BLAME_BYTES)} that blame reads")
    with open(full_path, "rb") as file:
        data = file.read()
    if b"\0" in data[:_BINARY_TEST_BYTES]:
        raise InvalidInput(f"{path} is a binary file to git, so it has no lines to blame")
    if git.resolve_commit(repository.top, "HEAD") is None:
        return [BlamedLine(line, None, path, None) for line in os.fsdecode(data).removesuffix("\n").split("\n") if data]
    return git_history.blame(repository.top, path)


def _match(history: EditHistory, lines: list[Line], paths: list[str]) -> tuple[Authors, list[FileEdit]]:
    edits = sorted((edit for path in paths for edit in history.of_file(path)), key=lambda edit: edit.order)
    authors = Authors(lines, edits)
    # Few edits that overwrite a file win any line, so only those are examined, and then the lines are matched again.
    examined: set[FileEdit] = set()
    while winners := {edit for edit in authors.edits if edit and edit.is_whole_file} - examined:
        narrowed = {edit: _without_repeated_lines(history, authors, edit) for edit in winners}
        examined.update(narrowed.values())
        if any(new is not old for old, new in narrowed.items()):
            edits = [narrowed.get(edit, edit) for edit in edits]
            authors = Authors(lines, edits)
    return authors, edits


def _without_repeated_lines(history: EditHistory, authors: Authors, edit: FileEdit) -> FileEdit:
    """Return an edit that wrote a whole file, without its claim to the lines that the file had before."""
    before = Counter[int]()
    texts, session = history.texts, edit.session
    for output in (*texts.read_before(session, edit.call), *texts.printed_before(session, edit.call)):
        before |= Counter(line_hashes.of_text(re.sub(LINE_NUMBER, "", output)))
    # After a rebase, a line that is older than the edit is in a newer commit, but that keeps its author's date.
    won = [line for line, author in zip(authors.lines, authors.edits, strict=True) if author is edit]
    older = [line.hash for line in won if line.commit and line.commit.authored_at + TIME_STEP <= edit.call.at]
    if len(older) < len(won):
        before |= Counter(older)
    if not before:
        return edit
    lines = []
    for line in edit.lines:
        was_there = before[line & ~ADDED] > 0
        before[line & ~ADDED] -= 1
        lines.append(line & ~ADDED if was_there else line)
    return replace(edit, lines=lines)


def _former_paths(history: EditHistory, blamed: list[BlamedLine], authors: Authors, path: str) -> list[str]:
    """Look for another name of the file, if most of the lines of its first version have no author."""
    first = [number for number, line in enumerate(blamed) if line.previous is None and line.text.strip()]
    unknown = {authors.lines[number].hash for number in first if authors.edits[number] is None} - {BLANK}
    without_author = sum(authors.edits[number] is None for number in first)
    if len(unknown) < _LEAST_LINES_TO_FOLLOW or without_author <= len(first) / 2:
        return []
    commit = blamed[first[0]].commit
    return history.former_paths(path, unknown, commit.committed_at + TIME_STEP if commit else 2**62)
