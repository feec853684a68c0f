"""The `moorage recap` command."""

import re
import textwrap
from collections.abc import Iterator

import click
from msgspec.structs import replace

from moorage.cli import common, terminal
from moorage.core import times
from moorage.core.text import count, one_line
from moorage.platform import paths
from moorage.query.session_names import short_ids
from moorage.render import formatting
from moorage.render.markdown_export import escape
from moorage.render.terminal_layout import BOLD, CYAN, DIM, YELLOW, truncate
from moorage.services.context import Context
from moorage.services.recap import BranchRecap, LooseEnd, Recap, recap

_FILES_NAMED = 8
_NO_BRANCH = "(no branch)"


@click.command("recap")
@click.option(
    "--branch", metavar="NAME", help="Include only the work on this git branch, of any date unless you give one."
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "markdown", "json"]),
    default="text",
    show_default=True,
    help="Choose markdown for a stand-up or a pull request.",
)
@click.option("--markdown", "as_markdown", is_flag=True, help="The same as --format markdown.")
@common.filter_options
@common.reading_options
@common.json_option
def recap_command(branch: str | None, output_format: str, as_markdown: bool, as_json: bool) -> None:
    """Summarise what was done, by project and branch.

    It lists the goals, commits, files, cost and loose ends of the last seven days, or of the period that you give. It
    uses no model, and masks likely credentials.
    """
    if as_markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    config = common.load_config()
    with common.open_store(config) as database:
        filters = common.filters(database)
        if filters.since is None and branch is None:
            filters = replace(filters, since=(filters.until or times.now()) - times.parse_duration("7d"))
        result = recap(Context.of(database, config), filters, branch, paths.current_folder())
        with database.read() as transaction:
            abbreviations = short_ids(transaction)
    if as_json or output_format == "json":
        terminal.print_json(result)
    elif not result.projects:
        terminal.say(f"No session was active{' on that branch' if branch else ''} {_period(result)}.")
    elif as_markdown or output_format == "markdown":
        terminal.say(*_markdown(result))
    else:
        terminal.say(*_text(result, abbreviations))


def _period(result: Recap) -> str:
    since, until = times.from_record(result.since), times.from_record(result.until)
    start = f"from {times.local(since):%Y-%m-%d}" if since else "from the start"
    return f"{start} to {times.local(until - 1 if until else times.now()):%Y-%m-%d}"


def _summary(result: Recap) -> str:
    branches = [branch for project in result.projects for branch in project.branches]
    sessions = count(len({(goal.agent, goal.session_id) for branch in branches for goal in branch.goals}), "session")
    commits = count(len({commit.commit for branch in branches for commit in branch.commits}), "commit")
    return f"{sessions}, {commits}, {formatting.dollars(result.total)} at API prices"


def _more_files(branch: BranchRecap) -> str:
    return f" and {len(branch.files) - _FILES_NAMED:,} more" if len(branch.files) > _FILES_NAMED else ""


def _text(result: Recap, abbreviations: dict[str, str]) -> Iterator[str]:
    def short(session_id: str | None) -> str:
        return terminal.paint(one_line(abbreviations.get(session_id or "", "")).ljust(8), YELLOW)

    room = max((terminal.width() or 9999) - 26, 20)
    yield f"Recap {_period(result)}: {_summary(result)}"
    for project in result.projects:
        yield from ("", f"{terminal.paint(one_line(project.label), BOLD)}  {formatting.dollars(project.total)}")
        for branch in project.branches:
            yield f"  {terminal.paint(one_line(branch.branch or _NO_BRANCH), CYAN)}  {formatting.dollars(branch.total)}"
            files = one_line(", ".join(branch.files[:_FILES_NAMED]) + _more_files(branch))
            sections = {
                "Goals": [
                    f"{short(goal.session_id)}  {truncate(one_line(goal.title, 100), room)}" for goal in branch.goals
                ],
                "Commits": [
                    f"{commit.commit[:8]:8}  {truncate(one_line(commit.subject), room)}" for commit in branch.commits
                ],
                "PRs": branch.pull_requests,
                "Files": textwrap.wrap(files, room + 10, break_on_hyphens=False),
                "Unfinished": [
                    f"{short(end.session_id)}  {truncate(one_line(end.text), room)}" for end in branch.unfinished
                ],
            }
            for heading, lines in sections.items():
                for number, line in enumerate(lines):
                    yield f"    {terminal.paint((heading if number == 0 else '').ljust(10), DIM)}  {line}"


def _markdown(result: Recap) -> Iterator[str]:
    yield from (f"# Recap {_period(result)}", "", f"{_summary(result)}.")
    for project in result.projects:
        yield from ("", f"## {_plain(project.label)} ({formatting.dollars(project.total)})")
        for branch in project.branches:
            yield from ("", f"### {_plain(branch.branch or _NO_BRANCH)} ({formatting.dollars(branch.total)})")
            sections = {
                "Goals": [_plain(goal.title) for goal in branch.goals],
                "Commits": [f"{commit.commit[:8]} {_plain(commit.subject)}" for commit in branch.commits],
                "Pull requests": [f"<{address}>" for address in branch.pull_requests],
                "Files": [", ".join(map(_plain, branch.files[:_FILES_NAMED])) + _more_files(branch)]
                if branch.files
                else [],
                "Unfinished": [_plain(_with_goal(end, branch)) for end in branch.unfinished],
            }
            for heading, lines in sections.items():
                if lines:
                    yield from ("", f"**{heading}**", "", *(f"- {line}" for line in lines))


def _with_goal(end: LooseEnd, branch: BranchRecap) -> str:
    """Say which goal a loose end belongs to, for a reader who cannot look up a session's id."""
    titles = [goal.title for goal in branch.goals if goal.session_id == end.session_id]
    return f"{end.text} ({one_line(titles[0], 60)})" if titles and len(branch.goals) > 1 else end.text


def _plain(text: str) -> str:
    """Escape text, so that it starts no list and mentions nobody where it is pasted."""
    return re.sub(r"^([-+]|\d+(?=[.)]))", r"\1&#8203;", escape(text)).replace("@", "@&#8203;")
