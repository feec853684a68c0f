"""Finding the sessions that are behind commits: those that ran `git commit`, and those whose edits a commit has."""

from collections import Counter, defaultdict
from typing import Literal

from msgspec import Struct

from moorage.core.model import Filters
from moorage.formats import line_hashes
from moorage.formats.line_hashes import BLANK
from moorage.formats.tool_facts import COMMITS
from moorage.platform import git_history
from moorage.platform.git_history import TIME_STEP, Commit, FileDiff
from moorage.query.code.edit_history import EditHistory, FileEdit
from moorage.query.code.kinship import Kinship
from moorage.query.code.line_matches import Authors, Line
from moorage.query.code.repository import Repository
from moorage.query.sessions import top_sessions
from moorage.store import tool_queries
from moorage.store.sessions import SessionRow
from moorage.store.tool_queries import GitCall

# How it is known that a call made a commit: git printed its id; git printed its subject, and it has been rebased or
# amended since; or git printed nothing, and the commit is dated while the command ran.
Proof = Literal["id", "subject", "time"]

_GAP = -2  # stands for the lines between two hunks, and is no line's hash
_LONGEST_COMMAND = 600_000  # milliseconds
_TELLING_SUBJECT = 20  # characters; a shorter one, such as "fix tests", needs the time to agree too
_LEAST_REMOVED = 30  # characters
_MANY_LINES = 30
_LONG_AGO = 12 * 3_600_000


class Link(Struct):
    """The evidence that a session, with its subagents, is behind a commit."""

    session: SessionRow
    commit: Commit
    changed_lines: int  # that the commit has in all, not counting blank lines
    file_names: set[str]  # of all the files that the commit changed, without their folders
    call: GitCall | None = None  # that made the commit
    proof: Proof | None = None
    added: int = 0  # lines
    removed: int = 0
    paths: dict[str, None] = {}
    edits: list[FileEdit] = []
    squashed_into: "Link | None" = None  # set if the commit is on a branch whose work HEAD has in another commit

    @property
    def likelihood(self) -> tuple[float, int]:
        share = (self.added + self.removed) / max(self.changed_lines, 1)
        return share + (0.5 if self.call else 0), self.edited_at

    @property
    def edited_at(self) -> int:
        return max((edit.call.at for edit in self.edits), default=0)

    @property
    def moments(self) -> list[tuple[int, int]]:
        """Return the time and the seq of each edit that the commit has, and of the call that made it."""
        made = [(self.call.at, self.call.seq)] if self.call else []
        return [*((edit.call.at, edit.call.seq) for edit in self.edits), *made]

    @property
    def is_chance(self) -> bool:
        """Tell whether the evidence is only a few lines from long ago, such as a person may have copied or retyped."""
        is_old = self.edited_at < self.commit.authored_at - _LONG_AGO
        is_slight = self.added < _MANY_LINES and 5 * (self.added + self.removed) < self.changed_lines
        return self.call is None and is_old and is_slight


class CommitLinker:
    """Links commits to any sessions, or to `only` those with these keys."""

    def __init__(self, repository: Repository, only: set[int] | None = None) -> None:
        self._only = only
        self._repository = repository
        self._transaction = repository.transaction
        self._history = EditHistory(repository)
        self._tops: dict[int, SessionRow] = {}
        self._by_id = defaultdict[str, list[tuple[str, GitCall]]](list)  # by the first characters of the printed id
        self._by_subject = defaultdict[str, list[GitCall]](list)
        self._quiet: list[GitCall] = []
        for call in tool_queries.git_calls(self._transaction, Filters(sessions=None if only is None else tuple(only))):
            for printed in call.commits:
                self._by_id[printed.short_id[:7]].append((printed.short_id, call))
                self._by_subject[printed.subject].append(call)
            if call.effects & COMMITS and not call.commits and call.outcome == "ok":
                self._quiet.append(call)

    def links(self, commits: list[Commit]) -> list[list[Link]]:
        """Return the sessions behind each commit, the likeliest first."""
        found = []
        for start in range(0, len(commits), git_history.COMMITS_AT_ONCE):
            batch = commits[start : start + git_history.COMMITS_AT_ONCE]
            diffs = git_history.diffs(self._repository.top, [commit.id for commit in batch])
            found += [self._links_of(commit, diffs.get(commit.id, [])) for commit in batch]
        return found

    def makers(self, commit: Commit) -> list[tuple[GitCall, Proof]]:
        """Return the calls that made a commit, or the commit that it was before a rebase."""
        calls: list[tuple[GitCall, Proof]]
        calls = [
            (call, "id") for short_id, call in self._by_id.get(commit.id[:7], ()) if commit.id.startswith(short_id)
        ]
        namesakes = [call for call in self._by_subject.get(commit.subject, ()) if self._kinship(call) != Kinship.OTHER]
        calls += [(call, "subject") for call in namesakes if _ran_at(call, commit.authored_at)]
        if not calls:
            ran_then = (call for call in self._quiet if _ran_at(call, commit.authored_at))
            calls = [(call, "time") for call in ran_then if self._kinship(call) == Kinship.CLONE]
        if not calls and len(commit.subject) >= _TELLING_SUBJECT and len({call.session for call in namesakes}) == 1:
            # An amended commit keeps the date of its first version.
            amended = [call for call in namesakes if commit.authored_at <= call.at <= commit.committed_at]
            calls = [(call, "subject") for call in amended if self._kinship(call) == Kinship.CLONE]
        return calls

    def _links_of(self, commit: Commit, diffs: list[FileDiff]) -> list[Link]:
        lines_by_diff = [_diff_lines(diff, commit) for diff in diffs]
        changed = [
            (text[0], line)
            for diff, lines in zip(diffs, lines_by_diff, strict=True)
            for text, line in zip(diff.lines, lines, strict=True)
            if text[0] in "+-" and line.hash != BLANK
        ]
        removed_anywhere = Counter(line.hash for sign, line in changed if sign == "-")
        file_names = {diff.path.rpartition("/")[2] for diff in diffs}
        links: dict[int, Link] = {}

        def link_of(key: int) -> Link:
            session = self._top_session(key)
            return links.setdefault(session.key, Link(session, commit, len(changed), file_names))

        for call, proof in self.makers(commit):
            link = link_of(call.session)
            if link.call is None:
                link.call, link.proof = call, proof
        for diff, lines in zip(diffs, lines_by_diff, strict=True):
            edits = [edit for path in {diff.path, diff.former_path} for edit in self._history.of_file(path)]
            edits = [edit for edit in edits if edit.call.at < commit.committed_at + TIME_STEP]
            if not any(self._is_wanted(edit) for edit in edits):
                continue
            before = [line for text, line in zip(diff.lines, lines, strict=True) if text[0] == "-"]
            after = [line for text, line in zip(diff.lines, lines, strict=True) if text[0] != "-"]
            added, removed = _added_by(after, edits, removed_anywhere), _removed_by(before, edits)
            for edit in filter(self._is_wanted, dict.fromkeys([*added, *removed])):
                link = link_of(edit.session.key)
                link.added += added[edit]
                link.removed += removed[edit]
                link.paths[diff.path] = None
                link.edits.append(edit)
        proven = (link for link in links.values() if not link.is_chance)
        return sorted(proven, key=lambda link: link.likelihood, reverse=True)

    def _is_wanted(self, edit: FileEdit) -> bool:
        """Tell whether to report an edit. The others are still matched, so that none of their lines is misplaced."""
        return self._only is None or edit.session.key in self._only

    def _kinship(self, call: GitCall) -> Kinship:
        return self._repository.kinship(self._history.load_sessions([call.session])[call.session].project)

    def _top_session(self, key: int) -> SessionRow:
        if key not in self._tops:
            self._tops |= top_sessions(self._transaction, [self._history.load_sessions([key])[key]])
        return self._tops[key]


def _diff_lines(diff: FileDiff, commit: Commit) -> list[Line]:
    hashed = line_hashes.with_lengths([text[1:] for text in diff.lines])
    return [
        Line(_GAP, 0, commit, is_wanted=False) if text == "@@" else Line(line_hash, weight, commit, text[0] != " ")
        for text, (line_hash, weight) in zip(diff.lines, hashed, strict=True)
    ]


def _ran_at(call: GitCall, at: int) -> bool:
    # Some agents date a call and its result alike.
    end = min(call.ended_at or call.at, call.at + _LONGEST_COMMAND)
    return call.at - TIME_STEP <= at <= end + TIME_STEP


def _added_by(lines: list[Line], edits: list[FileEdit], removed_anywhere: Counter[int]) -> Counter[FileEdit]:
    """Count the lines that each edit added. A line that the commit only moves or reformats is older work."""
    authors = Authors(lines, edits)
    counts = Counter[FileEdit]()
    for line, edit in zip(lines, authors.edits, strict=True):
        if edit and line.hash != BLANK and not removed_anywhere[line.hash]:
            counts[edit] += 1
    return counts


def _removed_by(lines: list[Line], edits: list[FileEdit]) -> Counter[FileEdit]:
    """Count the lines that each edit removed. An edit counts if the commit lacks most of what it removed."""
    remaining = Counter(line.hash for line in lines if line.hash != BLANK)
    weights = {line.hash: line.weight for line in lines}
    counts = Counter[FileEdit]()
    for edit in sorted(edits, key=lambda edit: edit.order, reverse=True) if remaining else ():
        if remaining.keys().isdisjoint(edit.removed):
            continue
        removed = Counter(line for line in edit.removed if line != BLANK)
        shared = removed & remaining
        if 2 * shared.total() > removed.total() and sum(map(weights.__getitem__, shared)) >= _LEAST_REMOVED:
            counts[edit] = shared.total()
            remaining -= shared
    return counts
