"""The `moorage statusline` command."""

import os
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import click

from moorage.agents.claude.quota import parse_quotas
from moorage.cli import common, terminal
from moorage.core import codec, times
from moorage.core.errors import InvalidInput, MoorageError, StorageError
from moorage.core.model import Filters
from moorage.core.text import one_line
from moorage.formats.values import as_dict, as_string, folder, identifier
from moorage.indexes import projects
from moorage.ingest import watched_folders
from moorage.ingest.progress import WaitLimit
from moorage.ingest.sync import sync
from moorage.platform import paths
from moorage.platform.config import Config
from moorage.query import cost, live_cost, quotas
from moorage.query.prices.book import PriceBook
from moorage.render import formatting
from moorage.services.context import Context
from moorage.store.database import Database, JobLocked

_MAX_INPUT_BYTES = 2**20
_SYNC_EVERY_SECONDS = 60


@click.command("statusline")
@click.option("--agent", default="claude", metavar="NAME", help="The agent that shows the line, if not Claude Code.")
@common.reading_options
def statusline_command(agent: str) -> None:
    """Show cost and quota in Claude Code's status line.

    The line shows the cost of the current session and of today at API prices, your budgets, and how much of your
    quota is used. To turn it on, run `moorage setup`, or add this to ~/.claude/settings.json:

    \b
      "statusLine": {"type": "command", "command": "moorage statusline"}
    """
    payload = _read_input()
    transcript = folder(payload.get("transcript_path"))
    reported = parse_quotas(payload, _last_written(transcript))
    segments = [as_string(as_dict(payload.get("model")).get("display_name"))]
    try:
        config = common.load_config()
        if config.history_enabled:
            quotas.save_readings(config.home, reported)
        session = live_cost.LiveSession(agent, identifier(payload.get("session_id")) or "", transcript)
        working_folder = folder(as_dict(payload.get("workspace")).get("current_dir") or payload.get("cwd"))
        segments += _costs(config, session, working_folder or paths.current_folder())
    except (MoorageError, OSError) as error:  # Claude Code shows no output from a command that fails
        segments.append(f"cost unknown: {one_line(str(error), 80)}")
    segments += [
        f"{quotas.window_label(quota)} {quota.used_percent:.0f}%" for quota in reported if not quotas.has_reset(quota)
    ]
    terminal.say(one_line(" · ".join(filter(None, segments))))


def _read_input() -> dict[str, object]:
    with suppress(ValueError):
        if sys.stdin and not sys.stdin.isatty():
            return as_dict(codec.decode(sys.stdin.buffer.read(_MAX_INPUT_BYTES)))
    raise InvalidInput("this takes the JSON that Claude Code gives its status line", hint="See --help to set it up.")


def _last_written(transcript: str | None) -> int:
    """Return when the transcript was last written, or else the current time.

    This dates the quota reading, which came with the session's last reply however often it is shown afterwards.
    """
    with suppress(OSError):
        return min(os.stat(transcript or "").st_mtime_ns // 10**6, times.now())
    return times.now()


def _costs(config: Config, session: live_cost.LiveSession, project_folder: str | None) -> list[str]:
    with closing(common.connect(config)) as database:
        if common.syncs_before_reading(config):
            _catch_up(database, config.home, session.transcript)
        with database.read() as transaction:
            prices = PriceBook(config)
            [spent] = live_cost.current_costs(transaction, prices, [[session]])
            today = cost.report(transaction, prices, "day", Filters(since=times.parse_bound("today"))).total
        warnings = _budgets(Context(database, config, prices), project_folder) if config.settings.budget.is_set else []
    segments = [f"{formatting.dollars(spent.totals)} session"]
    if config.history_enabled:
        segments.append(f"{formatting.dollars(today)} today")
    return segments + warnings


def _budgets(context: Context, project_folder: str | None) -> list[str]:
    """Describe the overall budgets and those of the session's project."""
    from moorage.query.filters import FilterText, resolve
    from moorage.services import budgets

    current = budgets.current(context)
    budgets.announce_crossings(context.config, current)
    with context.database.read() as transaction:
        here = {projects.of_folder(transaction, project_folder)} if project_folder else set()
        shown = [
            budget
            for budget in current
            if not budget.project
            or here.intersection(resolve(transaction, FilterText(project=budget.project)).projects or ())
        ]
    return [f"{'OVER ' if budget.state == 'over' else ''}{budget.description}" for budget in shown]


def _catch_up(database: Database, home: Path, transcript: str | None) -> None:
    """Sync everything at most once a minute, and otherwise only this session's files.

    The status line is redrawn after every message, so this has to be quick.
    """
    synced = watched_folders.ask(home, database)
    if transcript and any(transcript.startswith(folder + os.sep) for folder in synced):
        return  # the server has just stored it, and keeps up with the rest
    stamp_file = home / "statusline-synced"
    with suppress(JobLocked, StorageError), database.waiting_briefly():
        if not stamp_file.exists() or not 0 <= time.time() - stamp_file.stat().st_mtime < _SYNC_EVERY_SECONDS:
            sync(database, progress=WaitLimit(0), synced_folders=synced)
            stamp_file.touch(0o600)
        elif transcript and os.path.isfile(transcript):
            sync(database, [Path(transcript)], progress=WaitLimit(0))
