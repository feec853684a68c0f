from contextlib import closing
from pathlib import Path

import click

from moorage import store, times
from moorage.agents import AGENTS
from moorage.cli import common, terminal
from moorage.config import Config
from moorage.history.sync import Report
from moorage.history.sync.discovery import agent_folders
from moorage.server.units import unit_file
from moorage.store import problems, sessions
from moorage.text import count


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path, readable=False))
@click.option("--reimport", is_flag=True, help="Read even unchanged files again; with PATH, undo their erasure.")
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
    common.mention_if_off(chosen)
    if not (paths or chosen.named_store or empty):
        _warn_of_clean_up(chosen)


def _warn_of_clean_up(chosen: Config) -> None:
    deleting = [(days, agent.label) for agent in AGENTS.values() if (days := agent.clean_up_days())]
    if deleting and not unit_file().exists():
        days, label = min(deleting)
        day = times.local(times.now() + days * 86_400_000)
        offer = " Or let `moorage service install` keep them as they are written." * chosen.captures
        terminal.note(
            f"{label} deletes transcripts after {count(days, 'day')}: sync again before {day:%Y-%m-%d}.{offer}"
        )


def summary(report: Report) -> str:
    added = f"{count(report.entries, 'new entry', 'new entries')} in {count(report.sessions, 'session')}"
    text = f"Kept {added}, from {count(report.files, 'file')}." if report.files else "Nothing new."
    if report.skipped:
        text += f" Passed over {count(len(report.skipped), 'file')} of no known agent."
    return text + (f" {count(len(report.problems), 'problem')}." if report.problems else "")
