"""The `moorage record` command."""

import os
import signal
from contextlib import suppress

import click

from moorage.cli import common, terminal
from moorage.core.text import count, one_line
from moorage.platform import resources
from moorage.proxy import upstreams
from moorage.proxy.record_command import CommandResult, record
from moorage.query import lost_calls


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@common.upstream_option
@common.store_option
def record_command(command: tuple[str, ...], upstream: tuple[str, ...]) -> None:
    """Run COMMAND through a proxy that records its model calls.

    The proxy sits between COMMAND and its model provider, and stores each call in a session. To list the calls
    afterwards, use `moorage show --calls SESSION`.

    \b
      moorage record -- claude
      moorage record --upstream openai=http://localhost:11434/v1 -- python agent.py
    """
    config = common.load_config()
    upstream_urls = upstreams.parse_flags(upstream)
    if not config.history_enabled:
        terminal.note("moorage: history.enabled is false, so this is not recorded")
    result = record(command, config.absolute_store if config.history_enabled else None, upstream_urls)
    with suppress(OSError):  # the terminal may have gone
        if config.history_enabled:
            terminal.note("\n".join(f"moorage: {one_line(line)}" for line in _summary(result)))
    if result.status < 0:  # the command was killed by a signal, so die of the same one
        signal_number = -result.status
        resources.disable_core_dumps()
        with suppress(OSError):
            signal.signal(signal_number, signal.SIG_DFL)
        os.kill(os.getpid(), signal_number)
    raise click.exceptions.Exit(result.status)


def _summary(result: CommandResult) -> list[str]:
    recorder = result.recorder
    lines = []
    if sessions := [name for name, _ in recorder.recorded.most_common() if name]:
        calls = count(sum(recorder.recorded[name] for name in sessions), "call")
        lines.append(f"recorded {calls} in {count(len(sessions), 'session')}: moorage show --calls {sessions[0]}")
    if recorder.lost:
        lines.append(lost_calls.describe(recorder.lost))
    if result.waiting:
        lines.append(f"{count(result.waiting, 'call')} not recorded yet: the store is busy, and is still being tried")
    if skipped := recorder.recorded[""]:
        lines.append(f"{count(skipped, 'call')} not kept here: erased meanwhile, or recorded by another proxy")
    if lines:
        return lines
    message = "no call to a model came through the proxy"
    if recorder.other_requests:
        message += f"; {count(recorder.other_requests, 'other request')} passed through"
    return [message]
