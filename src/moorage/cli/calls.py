"""The table of recorded calls that `moorage show --calls` prints."""

from moorage.cli import terminal
from moorage.cli.terminal import Column
from moorage.core import times
from moorage.query.calls import NumberedCall
from moorage.render import formatting
from moorage.render.terminal_layout import DIM, YELLOW

_COLUMNS = (
    Column("CALL", right=True, style=YELLOW),
    Column("TIME", style=DIM),
    Column("MODEL", shrinks=True),
    *(Column(heading, right=True) for heading in ("STATUS", "FIRST", "TOOK", "INPUT", "CACHED", "OUTPUT")),
    Column("NOTE", shrinks=True),
)


def print_calls(calls: list[NumberedCall]) -> None:
    if calls:
        terminal.say(*terminal.table(_COLUMNS, list(map(_row, calls))))
        terminal.note("FIRST is the time to the first byte. --request N prints a call's request.")
    else:
        terminal.note("No call of this session was recorded. `moorage record -- COMMAND` records them.")


def _row(call: NumberedCall) -> list[str]:
    row = call.row
    share = call.cached_share
    notes = [row.error]
    if call.cache_break:
        notes.append(f"cache broken: {call.cache_break}")
    if row.is_aside:
        notes.append("side call")
    if row.dialect is None:
        notes.append(f"passed through: {row.method} {row.path or '/'}")
    return [
        str(call.number),
        f"{times.local(row.at):%H:%M:%S}",
        row.model or "",
        str(row.status or ""),
        _format_duration(row.first_byte_ms),
        _format_duration(row.duration_ms),
        "" if row.input is None else formatting.compact(call.prompt_tokens),
        "" if share is None else f"{share:.0%}",
        "" if row.output is None else formatting.compact(row.output),
        "; ".join(filter(None, notes)),
    ]


def _format_duration(milliseconds: int | None) -> str:
    if milliseconds is None:
        return ""
    return f"{milliseconds}ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f}s"
