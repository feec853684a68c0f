"""Printing the sessions behind a commit, and a session's commits, files and diff."""

import os
from collections.abc import Iterator

from moorage.cli import terminal
from moorage.cli.terminal import Column
from moorage.core import times
from moorage.core.model import Filters
from moorage.core.text import count, one_line, terminal_safe
from moorage.query.session_names import short_ids
from moorage.render import formatting
from moorage.render.terminal_layout import BOLD, CYAN, DIM, GREEN, RED, YELLOW
from moorage.services.code_results import Changes, CommitSession, Diff
from moorage.services.commits import sessions_behind
from moorage.services.context import Context

_COLUMNS = (
    Column("ID", style=YELLOW),
    Column("AGENT"),
    Column("AGE", right=True, style=DIM),
    Column("API COST", right=True),
    Column("EVIDENCE", style=CYAN),
    Column("TITLE", shrinks=True),
)
_FILES_LISTED = 40
_DIFF_STYLES = {"+": GREEN, "-": RED, "@": CYAN, "\\": DIM}


def print_sessions_behind(context: Context, revision: str, filters: Filters, limit: int | None, as_json: bool) -> None:
    found = sessions_behind(context, os.getcwd(), revision, filters)
    unlisted = len(found.sessions[limit:]) if limit else 0
    found.sessions = found.sessions[:limit]
    if as_json:
        return terminal.print_json(found)
    if not found.commits:
        return terminal.note("That range has no commit.")
    with context.database.read() as transaction:
        abbreviations = short_ids(transaction)
    rows = [
        [
            abbreviations[session.id],
            session.agent,
            formatting.age(times.from_record(session.updated_at) or 0),
            formatting.dollars(session.totals),
            session.evidence[0].description if found.commits == 1 else _over_a_range(session),
            one_line(session.title or "(untitled)", 80),
        ]
        for session in found.sessions
    ]
    if rows:
        terminal.say(*terminal.table(_COLUMNS, rows))
    if unlisted:
        terminal.note(f"{count(unlisted, 'more session')} with --all.")
    if found.unexplained:
        which = "this commit" if found.commits == 1 else f"{len(found.unexplained):,} of the {found.commits:,} commits"
        terminal.note(
            f"Can't tell who is behind {which}: it is a merge or a person's work, or its session is not stored."
        )
    elif not rows:
        terminal.note("No session behind it matches those filters.")
    elif seq := found.sessions[0].evidence[0].seq:
        terminal.note(one_line(f"To jump there: moorage show {rows[0][0]} --around {seq}"))
    return None


def _over_a_range(session: CommitSession) -> str:
    proven = [evidence for evidence in session.evidence if evidence.proven]
    if not proven:
        return f"no proof: at work near {count(len(session.evidence), 'commit')}"
    made = sum(evidence.made for evidence in proven)
    lines = sum(evidence.added_lines + evidence.removed_lines for evidence in proven)
    reasons = [f"made {count(made, 'commit')}"] if made else []
    if lines:
        written_in = sum(bool(evidence.added_lines + evidence.removed_lines) for evidence in proven)
        reasons.append(f"wrote {count(lines, 'line')} in {count(written_in, 'commit')}")
    return "; ".join(reasons)


def changes_lines(changes: Changes, *, full: bool) -> Iterator[str]:
    """Yield a session's commits, pull requests and changed files, as they follow its conversation."""
    if changes.commits:
        yield from ("", terminal.paint("Commits", BOLD))
    for commit in changes.commits:
        remark = commit.description + ("; not in this checkout" if changes.repository and not commit.found else "")
        subject = one_line(commit.subject, 80)
        yield f"  {terminal.paint(commit.commit[:8].ljust(8), YELLOW)}  {subject}  {terminal.paint(f'({remark})', DIM)}"
    if changes.pull_requests:
        yield from ("", terminal.paint("Pull requests", BOLD), *(f"  {address}" for address in changes.pull_requests))
    if changes.files:
        yield from ("", terminal.paint("Changed files", BOLD))
    listed = changes.files if full else changes.files[:_FILES_LISTED]
    for file in listed:
        remark = "deleted" if file.deleted else count(file.edits, "edit")
        yield f"  {one_line(terminal.home_relative(file.path))}  {terminal.paint(f'({remark})', DIM)}"
    if len(listed) < len(changes.files):
        yield f"  and {len(changes.files) - len(listed):,} more with --full"


def diff_lines(diff: Diff) -> Iterator[str]:
    for file in diff.files:
        for number, line in enumerate(terminal_safe(file.diff).removesuffix("\n").split("\n")):
            yield terminal.paint(line, BOLD if number < 2 else _DIFF_STYLES.get(line[:1], ""))
