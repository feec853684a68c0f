from contextlib import closing
from pathlib import Path

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.history.sync import Report
from moorage.history.sync.discovery import agent_folders
from moorage.store import problems, sessions
from moorage.text import count


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path, readable=False))
@click.option("--reimport", is_flag=True, help="Compare each file with what is kept, even if it looks unchanged.")
@click.option("--problems", "all_problems", is_flag=True, help="List every problem found so far, not only new ones.")
@common.store_option
@common.json_option
def sync(paths: tuple[Path, ...], reimport: bool, all_problems: bool, as_json: bool) -> None:
    """Keep what is new in Claude Code's, Codex's and pi's folders, or in each PATH.

    A PATH is a transcript or any folder; its agent is told by content. A bad line, file or link is reported once,
    and stops nothing.
    """
    chosen = common.settings()
    with closing(store.connect(chosen.store)) as database:
        report = common.run_sync(database, paths, reimport=reimport)
        with database.read() as transaction:
            empty = not sessions.any_kept(transaction)
            if all_problems:
                report.problems = problems.everything(transaction)
    if as_json:
        terminal.emit({name: getattr(report, name) for name in ("files", "sessions", "entries", "problems")})
    elif all_problems:
        terminal.say(
            *map(common.describe, report.problems), summary(report) + " No problems so far." * (not report.problems)
        )
    else:
        common.report_problems(report)
        terminal.say(summary(report))
    if empty:
        common.explain_emptiness(chosen, paths or agent_folders())


def summary(report: Report) -> str:
    added = f"{count(report.entries, 'new entry', 'new entries')} in {count(report.sessions, 'session')}"
    text = f"Kept {added}, from {count(report.files, 'file')}." if report.files else "Nothing new."
    if report.skipped:
        text += f" Passed over {count(len(report.skipped), 'file')} of no known agent."
    return text + (f" {count(len(report.problems), 'problem')}." if report.problems else "")
