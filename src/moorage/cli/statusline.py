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
from moorage.ingest.progress import WaitLimit
from moorage.ingest.sync import sync
from moorage.platform.config import Config
from moorage.query import cost, live_cost, quotas
from moorage.query.prices import PriceBook
from moorage.render import formatting
from moorage.store.database import Database, JobLocked

_AGENT = "claude"
_LONGEST_INPUT = 2**20
_SYNC_EVERY_SECONDS = 60


@click.command()
@common.reading_options
def statusline() -> None:
    """Be Claude Code's status line: this session's and today's cost at API prices, and the quota that is used.

    \b
    In ~/.claude/settings.json:
      "statusLine": {"type": "command", "command": "moorage statusline"}
    """
    given = _input()
    transcript = folder(given.get("transcript_path"))
    reported = parse_quotas(given, _last_written(transcript))
    pieces = [as_string(as_dict(given.get("model")).get("display_name"))]
    try:
        chosen = common.settings()
        if chosen.history_enabled:
            quotas.note(chosen.home, reported)
        pieces += _costs(chosen, live_cost.Wanted(_AGENT, identifier(given.get("session_id")) or "", transcript))
    except (MoorageError, OSError) as error:  # Claude Code shows nothing of a command that fails
        pieces.append(f"cost unknown: {one_line(str(error), 80)}")
    pieces += [f"{quotas.window(quota)} {quota.used_percent:.0f}%" for quota in reported if not quotas.has_reset(quota)]
    terminal.say(one_line(" · ".join(filter(None, pieces))))


def _input() -> dict[str, object]:
    with suppress(ValueError):
        if sys.stdin and not sys.stdin.isatty():
            return as_dict(codec.decode(sys.stdin.buffer.read(_LONGEST_INPUT)))
    raise InvalidInput("this takes the JSON that Claude Code gives its status line", hint="See --help to set it up.")


def _last_written(transcript: str | None) -> int:
    """A reading came with the session's last reply, however often it is shown."""
    with suppress(OSError):
        return min(os.stat(transcript or "").st_mtime_ns // 10**6, times.now())
    return times.now()


def _costs(chosen: Config, session: live_cost.Wanted) -> list[str]:
    with closing(common.connect(chosen)) as database:
        if common.catches_up(chosen):
            _catch_up(database, chosen.home / "statusline-synced", session.transcript)
        with database.read() as transaction:
            prices = PriceBook(chosen)
            [spent] = live_cost.so_far(transaction, prices, [[session]])
            today = cost.report(transaction, prices, "day", Filters(since=times.parse_bound("today"))).total
    return [
        f"{formatting.dollars(spent.totals)} session",
        *[f"{formatting.dollars(today)} today"] * chosen.history_enabled,
    ]


def _catch_up(database: Database, stamp: Path, transcript: str | None) -> None:
    """It runs after every message, so only this session's files are looked at each time."""
    with suppress(JobLocked, StorageError), database.waiting_briefly():
        if not stamp.exists() or not 0 <= time.time() - stamp.stat().st_mtime < _SYNC_EVERY_SECONDS:
            sync(database, progress=WaitLimit(0))
            stamp.touch(0o600)
        elif transcript and os.path.isfile(transcript):
            sync(database, [Path(transcript)], progress=WaitLimit(0))
