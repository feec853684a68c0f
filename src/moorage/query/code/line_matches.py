"""Deciding which edit wrote each line of a file or a diff, by matching consecutive lines.

One line proves little, because `}` and `return None` are everywhere. A match is a series of lines that an edit and a
file have in the same order, and it proves more the longer it is. Each line of an edit is used at most once.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from moorage.formats.line_hashes import ADDED, BLANK
from moorage.platform.git_history import TIME_STEP, Commit
from moorage.query.code.edit_history import FileEdit
from moorage.query.code.kinship import Kinship

# A match's weight is the number of its characters, not counting spaces.
_STRONG = 60  # is proof on its own
_FAIR = 30  # is proof if at least half of the edit is still there
_WEAK = 12  # is proof in a commit that has a better match of the same edit
_LEAST = 3  # is proof if it is the whole edit, and the edit was made in this repository
_LATELY = 86_400_000  # milliseconds. A match below _WEAK is no proof of a line committed this long after the edit
_MOST_REPEATS = 8  # a line that a file has more often than this starts no match


class Line(Struct, gc=False):
    hash: int
    weight: int
    commit: Commit | None  # None if it is not committed
    is_wanted: bool = True  # False for a line that is only there as context

    def can_be_from(self, edit: FileEdit) -> bool:
        return self.is_wanted and (self.commit is None or edit.call.at < self.commit.committed_at + TIME_STEP)


class _Match(Struct, gc=False):
    edit: FileEdit
    start: int  # in the file
    edit_start: int
    length: int
    weight: int
    is_sure: bool = False
    is_intact: bool = False  # most of its edit is still there

    def pairs(self) -> "zip[tuple[int, int]]":
        return zip(range(self.start, self.start + self.length), range(self.edit_start, 2**62), strict=False)


class Authors:
    """The edit that wrote each line, or None where there is no proof."""

    def __init__(self, lines: Sequence[Line], edits: Sequence[FileEdit]) -> None:
        self.lines = lines
        self.edits: list[FileEdit | None] = [None] * len(lines)
        self.used: dict[FileEdit, set[int]] = defaultdict(set)  # the lines of each edit that have been given out
        self._places = defaultdict[int, list[int]](list)
        for number, line in enumerate(lines):
            if line.hash != BLANK and line.weight:
                self._places[line.hash].append(number)
        self._removals = defaultdict[int, list[FileEdit]](list)  # the edits that removed a line like one here
        for edit in edits:
            for line_hash in self._places.keys() & edit.removed:
                self._removals[line_hash].append(edit)
        wanted = {line.hash | mark for line in lines if line.is_wanted and line.hash != BLANK for mark in (0, ADDED)}
        matches = [match for edit in edits if not wanted.isdisjoint(edit.lines) for match in self._proven_matches(edit)]
        self._seen_by: dict[int, FileEdit] = {}  # for a line, the first edit that found it there already
        for match in sorted(
            (match for match in matches if match.is_sure), key=lambda match: match.edit.order, reverse=True
        ):
            self._seen_by |= {
                number: match.edit for number, theirs in match.pairs() if not match.edit.lines[theirs] & ADDED
            }
        for match in sorted(matches, key=_precedence):
            for number, edit_number in match.pairs():
                if self.is_free(number, match.edit) and self._is_unused(match.edit, edit_number):
                    self.give(number, match.edit, edit_number)

    def is_free(self, number: int, edit: FileEdit) -> bool:
        if edit.is_whole_file and number in self._seen_by and self._seen_by[number].order < edit.order:
            return False
        line = self.lines[number]
        return self.edits[number] is None and line.can_be_from(edit) and not self._was_put_back(line, edit)

    def _was_put_back(self, line: Line, edit: FileEdit) -> bool:
        """Tell whether an edit only restored a line of an older commit, which a rebase has since made look newer."""
        if line.commit is None or edit.call.at < line.commit.authored_at + TIME_STEP:
            return False
        return any(
            line.commit.authored_at < other.call.at < edit.call.at for other in self._removals.get(line.hash, ())
        )

    def _is_coincidence(self, match: _Match) -> bool:
        """Tell whether a short match may be a person's, because the edit's own lines were removed or are old."""
        lines = [line for line in self.lines[match.start : match.start + match.length] if line.can_be_from(match.edit)]
        if any(other.order > match.edit.order for line in lines for other in self._removals.get(line.hash, ())):
            return True
        return match.weight < _WEAK and any(
            line.commit and line.commit.authored_at > match.edit.call.at + _LATELY for line in lines
        )

    def give(self, number: int, edit: FileEdit, edit_number: int) -> None:
        self.edits[number] = edit
        self.used[edit].add(edit_number)

    def unused_lines(self, edit: FileEdit) -> list[int]:
        """Return the numbers of the lines that an edit added, and that no line here has been traced to."""
        used = self.used.get(edit, ())
        return [
            number for number, line in enumerate(edit.lines) if line > ADDED and line & ADDED and number not in used
        ]

    def _is_unused(self, edit: FileEdit, edit_number: int) -> bool:
        return bool(edit.lines[edit_number] & ADDED) and edit_number not in self.used[edit]

    def _proven_matches(self, edit: FileEdit) -> list[_Match]:
        matches = sorted(self._matches(edit), key=lambda match: -match.weight)
        weights: dict[int, int] = {}  # of the edit's lines that are still there
        for match in matches:
            if match.weight >= _LEAST:
                weights.update((edit_number, self.lines[number].weight) for number, edit_number in match.pairs())
        present, weight = sum(map(bool, weights.values())), sum(weights.values())
        written = sum(line > ADDED for line in edit.lines)
        is_clone = edit.kinship == Kinship.CLONE
        survives = (2 * present >= written and weight >= _FAIR) or (is_clone and present == written)
        commits: set[str | None] = set()
        proven: list[_Match] = []
        for match in matches:
            own_commits = {
                _commit_id(self.lines[number]) for number, _ in match.pairs() if self.lines[number].can_be_from(edit)
            }
            if not own_commits or (not proven and match.weight < _FAIR and self._is_coincidence(match)):
                continue
            is_whole = match.weight == weight
            match.is_intact = 3 * present >= 2 * written
            match.is_sure = match.weight >= _STRONG or (survives and is_whole and match.weight >= _WEAK)
            is_best = survives and not proven and match.weight >= _LEAST
            is_beside_better = match.weight >= _WEAK and not commits.isdisjoint(own_commits)
            if match.is_sure or is_best or is_beside_better or (survives and match.weight >= _FAIR):
                proven.append(match)
                commits |= own_commits
        return proven

    def _matches(self, edit: FileEdit) -> list[_Match]:
        """Return every longest match between the edit and the file."""
        lines = self.lines
        hashes = [line & ~ADDED for line in edit.lines]
        reached: dict[int, int] = {}  # for each offset between the two, where the last match ended in the edit
        matches = []
        for seed, line_hash in enumerate(hashes):
            places = self._places.get(line_hash, ())
            for place in places if len(places) <= _MOST_REPEATS else ():
                offset = place - seed
                if seed < reached.get(offset, 0):
                    continue
                start, end = seed, seed + 1
                while start > 0 and start + offset > 0 and lines[start + offset - 1].hash == hashes[start - 1]:
                    start -= 1
                while end < len(hashes) and end + offset < len(lines) and lines[end + offset].hash == hashes[end]:
                    end += 1
                reached[offset] = end
                weight = sum(line.weight for line in lines[start + offset : end + offset])
                matches.append(_Match(edit, start + offset, start, end - start, weight))
        return matches


def _commit_id(line: Line) -> str | None:
    return line.commit.id if line.commit else None


def _precedence(match: _Match) -> tuple[int, ...]:
    """Order the matches so that the likeliest author takes a line first.

    Whoever writes a whole file repeats the lines that were there already, so those edits come last, the oldest first.
    One of which little is left was more likely thrown away than built on.
    """
    edit = match.edit
    if match.is_sure and edit.is_whole_file:
        age = 1 if match.is_intact else -1
        return 0, -edit.kinship, 1, -age, age * edit.call.at, age * edit.call.seq, -match.weight
    return int(not match.is_sure), -edit.kinship, 0, -match.weight, -edit.call.at, -edit.call.seq
