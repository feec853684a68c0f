"""Going from commits to the sessions behind them, and from a session to its commits and changes."""

from contextlib import suppress

from msgspec.structs import asdict

from moorage.core import times
from moorage.core.codec import replace_surrogates
from moorage.core.model import Filters
from moorage.core.text import count
from moorage.indexes import words
from moorage.platform import git_history
from moorage.platform.git import GitError
from moorage.platform.git_history import Commit
from moorage.query import pull_requests
from moorage.query.code import landed_work, session_changes
from moorage.query.code.commit_sessions import CommitLinker, Link
from moorage.query.code.edit_texts import EditTexts
from moorage.query.code.nearby_sessions import Lead, leads
from moorage.query.code.repository import Repository
from moorage.query.sessions import with_subagents
from moorage.services import results
from moorage.services.code_results import (
    ChangedFile,
    Changes,
    CommitSession,
    CommitSessions,
    Diff,
    Evidence,
    FileDiff,
    SessionCommit,
)
from moorage.services.context import Context
from moorage.services.sessions import as_result, summarise
from moorage.store import sessions, tool_queries
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow

_COMMITS_SEARCHED = 2_000  # from a session's start on
_MOST_COMMITS_WITH_LEADS = 50
_PROOFS = {"id": "made it", "subject": "made it, before a rebase or an amend", "time": "ran git commit at that moment"}
_SIGNS = {"changed": "changed its files", "read": "read its files", "previous": "is behind the commit before"}


def sessions_behind(context: Context, folder: str, revision: str, filters: Filters) -> CommitSessions:
    """Return the sessions behind a commit or a range of commits, the likeliest first."""
    words.catch_up_briefly(context.database)
    with context.database.read() as transaction:
        repository = Repository.around(transaction, folder)
        commits = git_history.commits_named(repository.top, revision)
        linker = CommitLinker(repository)
        links = linker.links(commits)
        unexplained = [commit for commit, found in zip(commits, links, strict=True) if not found]
        scored = [(link.session, link.likelihood[0], _evidence(link)) for found in links for link in found]
        if len(unexplained) <= _MOST_COMMITS_WITH_LEADS:
            for commit in unexplained:
                scored += [(lead.session, 0, _lead(commit, lead)) for lead in leads(repository, linker, commit)]
        allowed = sessions.keys(transaction, filters)
        rows: dict[int, SessionRow] = {}
        scores: dict[int, float] = {}
        evidence: dict[int, list[Evidence]] = {}
        for session, score, reason in scored:
            if session.key in allowed:
                rows[session.key] = session
                scores[session.key] = scores.get(session.key, 0) + score
                evidence.setdefault(session.key, []).append(reason)
        summaries = summarise(context, transaction, sorted(rows.values(), key=lambda row: -scores[row.key]))
    listed = [CommitSession(**asdict(as_result(each)), evidence=evidence[each.row.key]) for each in summaries]
    return CommitSessions(listed, len(commits), [commit.id for commit in unexplained])


def changes_of(
    transaction: Transaction, session: SessionRow, folder: str | None, *, reads_repository: bool = True
) -> Changes:
    """Return a session's commits and changed files. `folder` is one more place to look for its repository."""
    family = with_subagents(transaction, session)
    files = session_changes.changed_files(transaction, family)
    calls = tool_queries.git_calls(transaction, Filters(sessions=tuple(row.key for row in family)))
    top, links = None, []
    if reads_repository and (files or calls):
        with suppress(GitError):  # the transcript still says which commits the session made
            if repository := Repository.of_session(transaction, session, folder):
                links = landed_work.links_of_sessions(repository, family, most_commits=_COMMITS_SEARCHED)
                top = replace_surrogates(repository.top)
    commits = commit_list(links, calls, with_squashed=True)
    changed = []
    for file in files:
        author, last = file.edits[-1]
        changed.append(ChangedFile(file.path, len(file.edits), author.id, last.seq, last.access == "delete"))
    linked = pull_requests.of_sessions(transaction, family)
    return Changes(top, commits, changed, list(dict.fromkeys(each for row in family for each in linked[row.key])))


def commit_list(links: list[Link], calls: list[tool_queries.GitCall], *, with_squashed: bool) -> list[SessionCommit]:
    """List the commits of these links, and those that these calls made but that the repository lacks, oldest first."""
    commits = {
        link.commit.id: SessionCommit(
            link.commit.id,
            replace_surrogates(link.commit.subject),
            results.time(link.commit.authored_at),
            True,
            _describe(link),
        )
        for link in links
    }
    subjects = {commit.subject for commit in commits.values()}
    if not with_squashed:
        squashed = {link.commit.id for link in links if link.squashed_into}
        commits = {name: commit for name, commit in commits.items() if name not in squashed}
    for call in calls:
        for printed in call.commits:
            short_id, subject = printed.short_id, printed.subject
            if subject not in subjects:  # an amended commit takes the place of its first version
                commits[subject] = SessionCommit(short_id, subject, results.time(call.at), False, _PROOFS["id"])
    return sorted(commits.values(), key=lambda commit: commit.at)


def diff_of(transaction: Transaction, session: SessionRow, *, redacts: bool = False) -> Diff:
    """Return the net change that a session and its subagents made, file by file."""
    texts = EditTexts(transaction, redacts=redacts)
    files = session_changes.changed_files(transaction, with_subagents(transaction, session))
    return Diff([FileDiff(file.path, diff) for file in files if (diff := session_changes.net_diff(texts, file))])


def _evidence(link: Link) -> Evidence:
    steps = [link.call] if link.call else sorted((edit.call for edit in link.edits), key=lambda call: -call.seq)
    return Evidence(
        commit=link.commit.id,
        subject=replace_surrogates(link.commit.subject),
        proven=True,
        description=_describe(link),
        seq=next((step.seq for step in steps if step.session == link.session.key), None),
        made=link.call is not None,
        added_lines=link.added,
        removed_lines=link.removed,
        changed_lines=link.changed_lines,
        files=tuple(map(replace_surrogates, link.paths)),
    )


def _describe(link: Link) -> str:
    reasons = [_PROOFS[link.proof]] if link.proof else []
    if link.added or link.removed:
        reasons.append(f"wrote {link.added + link.removed:,} of its {count(link.changed_lines, 'changed line')}")
    if link.squashed_into:
        reasons.append(f"squashed into {link.squashed_into.commit.id[:8]}")
    return "; ".join(reasons)


def _lead(commit: Commit, lead: Lead) -> Evidence:
    signs = [
        text for sign, text in _SIGNS.items() if sign in lead.signs and (sign != "read" or "changed" not in lead.signs)
    ]
    description = f"no proof: at work {times.duration(commit.authored_at - lead.at)} before, and {' and '.join(signs)}"
    return Evidence(commit.id, replace_surrogates(commit.subject), False, description, None)
