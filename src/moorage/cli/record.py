import os
import signal
from contextlib import suppress

import click

from moorage.cli import common, terminal
from moorage.core.text import count, one_line
from moorage.platform import resources
from moorage.proxy import record_command, upstreams
from moorage.proxy.record_command import CommandResult
from moorage.query import lost_calls


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@common.upstream_option
@common.store_option
def record(command: tuple[str, ...], upstream: tuple[str, ...]) -> None:
    """Run COMMAND with a proxy between it and its model provider, and keep each call in a session.

    \b
      moorage record -- claude
      moorage record --upstream openai=http://localhost:11434/v1 -- python agent.py
    """
    chosen, flags = common.settings(), upstreams.parse_flags(upstream)
    if not chosen.history_enabled:
        terminal.note("moorage: history.enabled is false, so this is not recorded")
    finished = record_command.record(command, chosen.absolute_store if chosen.history_enabled else None, flags)
    with suppress(OSError):  # the terminal may have gone
        if chosen.history_enabled:
            terminal.note("\n".join(f"moorage: {one_line(line)}" for line in _summary(finished)))
    if (number := -finished.status) > 0:
        resources.disable_core_dumps()
        with suppress(OSError):
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    raise click.exceptions.Exit(finished.status)


def _summary(finished: CommandResult) -> list[str]:
    recorder, lines = finished.recorder, []
    if sessions := [name for name, _ in recorder.recorded.most_common() if name]:
        calls = count(sum(recorder.recorded[name] for name in sessions), "call")
        lines.append(f"recorded {calls} in {count(len(sessions), 'session')}: moorage show --calls {sessions[0]}")
    if recorder.lost:
        lines.append(lost_calls.describe(recorder.lost))
    if finished.waiting:
        lines.append(f"{count(finished.waiting, 'call')} not recorded yet: the store is busy, and is still being tried")
    if twice := recorder.recorded[""]:
        lines.append(f"{count(twice, 'call')} not kept here: erased meanwhile, or recorded by another proxy")
    passed = f"; {count(recorder.other_requests, 'other request')} passed through" * bool(recorder.other_requests)
    return lines or [f"no call to a model came through the proxy{passed}"]
