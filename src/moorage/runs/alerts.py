"""Telling the user that a run needs them: by the terminal's bell, a command, or a webhook."""

import os
import subprocess
from contextlib import suppress

from moorage.core.errors import MoorageError
from moorage.platform import notifications
from moorage.runs import records, tmux
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor

_COMMAND_SECONDS = 30
_WEBHOOK_SECONDS = 10


def alert(supervisor: Supervisor, run: Run, activity: str, why: str) -> None:
    settings = supervisor.config.settings.runs
    if settings.bell and run.pane:
        with suppress(MoorageError):
            for terminal in tmux.call(run.pane.socket, ["list-clients", "-F", "#{client_tty}"]).split():
                notifications.ring_bell(terminal)
    # The webhook may be a public service, so it is told nothing of the conversation or the screen.
    if settings.webhook and (failure := _post(settings.webhook, f"Run {run.num} ({run.name}) is {activity}.")):
        records.log(supervisor.database, run, f"The webhook failed: {failure}")
    if settings.on_waiting and activity == "waiting":
        details = {"NUM": run.num, "NAME": run.name, "AGENT": run.agent, "WHY": why}
        variables = os.environ | {f"MOORAGE_{name}": str(value) for name, value in details.items()}
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(settings.on_waiting, shell=True, env=variables, timeout=_COMMAND_SECONDS, check=False)


def _post(url: str, text: str) -> str | None:
    """Post a line of text. Return why that failed, if it did, without the URL, which is often a secret."""
    import httpx2

    headers = {"Content-Type": "text/plain; charset=utf-8", "Title": "Moorage"}
    try:
        response = httpx2.post(url, content=text.encode(errors="replace"), headers=headers, timeout=_WEBHOOK_SECONDS)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return type(error).__name__
    return None if response.is_success else f"it answered with status {response.status_code}"
