"""`show --calls`."""

from moorage.cli import terminal
from moorage.cli.terminal import DIM, YELLOW, Column
from moorage.core import times
from moorage.query.calls import Listed
from moorage.render import formatting

_COLUMNS = (
    Column("CALL", right=True, style=YELLOW),
    Column("TIME", style=DIM),
    Column("MODEL", shrinks=True),
    *(Column(heading, right=True) for heading in ("STATUS", "FIRST", "TOOK", "INPUT", "CACHED", "OUTPUT")),
    Column("NOTE", shrinks=True),
)


def print_calls(found: list[Listed]) -> None:
    if found:
        terminal.say(*terminal.table(_COLUMNS, list(map(_row, found))))
        terminal.note("FIRST is the time to the first byte. --request N prints a call's request.")
    else:
        terminal.note("No call of this session was recorded. `moorage record -- COMMAND` records them.")


def _row(call: Listed) -> list[str]:
    row, share = call.row, call.cached_share
    notes = [row.error, call.cache_break and f"cache broken: {call.cache_break}", "side call" * row.is_aside]
    notes += [f"passed through: {row.method} {row.path or '/'}"] * (row.dialect is None)
    return [
        str(call.number),
        f"{times.local(row.at):%H:%M:%S}",
        row.model or "",
        str(row.status or ""),
        _time(row.first_byte_ms),
        _time(row.duration_ms),
        "" if row.input is None else formatting.compact(call.prompt_tokens),
        "" if share is None else f"{share:.0%}",
        "" if row.output is None else formatting.compact(row.output),
        "; ".join(filter(None, notes)),
    ]


def _time(milliseconds: int | None) -> str:
    return "" if milliseconds is None else f"{milliseconds}ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f}s"
