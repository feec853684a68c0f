"""Which git branch a session was on at each moment."""

from bisect import bisect_right
from collections import defaultdict

from moorage.core.model import BranchChange, Filters
from moorage.formats.values import branch
from moorage.query.sessions import top_sessions
from moorage.store import entries, git_branches, tool_queries
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow


class BranchFinder:
    """Finds branches for these sessions. A subagent that states none is on the branch of the session that it is for."""

    def __init__(self, transaction: Transaction, rows: list[SessionRow]) -> None:
        self._transaction = transaction
        self.tops = top_sessions(transaction, rows)
        everyone = {row.key: row for row in (*rows, *self.tops.values())}
        self._histories = {key: git_branches.changes(row.branches) for key, row in everyone.items()}
        # Some agents state the branch only at the start, or never. Then the branch that a commit went to is better.
        undated = tuple(key for key, history in self._histories.items() if not any(change.at for change in history))
        commits = defaultdict[int, list[BranchChange]](list)
        for call in tool_queries.git_calls(transaction, Filters(sessions=undated)):
            if call.commits and (name := branch(call.commits[0].branch)):
                commits[call.session].append(BranchChange(call.at, name))
        for key, made in commits.items():
            self._add_commits(key, made)

    def branch_at(self, session: int, at: int) -> str | None:
        return git_branches.name_at(self._histories[session] or self._histories[self.tops[session].key], at)

    def _add_commits(self, session: int, commits: list[BranchChange]) -> None:
        """Put a session on each commit's branch, from the start of that turn or else from the commit before."""
        turns = [0, *sorted(row.at for row in entries.prompts(self._transaction, session) if row.at)]
        earliest = 0
        for commit in commits:
            start = max(turns[bisect_right(turns, commit.at) - 1], earliest)
            self._histories[session].append(BranchChange(start, commit.name))
            earliest = commit.at + 1
