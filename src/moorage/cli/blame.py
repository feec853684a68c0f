"""The `moorage blame` command."""

from collections.abc import Iterator
from itertools import groupby

import click

from moorage.cli import common, terminal
from moorage.cli.pager import page
from moorage.core import times
from moorage.core.text import count, one_line, terminal_safe
from moorage.query.session_names import short_ids
from moorage.render import formatting
from moorage.render.terminal_layout import BOLD, CYAN, DIM, YELLOW, truncate
from moorage.services.blame import blame_file
from moorage.services.code_results import Blame, BlamedLine


@click.command("blame")
@click.argument("target", metavar="FILE[:LINE[-LINE]]", type=common.PathType())
@click.option("--no-pager", is_flag=True, help="Print directly to the terminal, without a pager.")
@common.reading_options
@common.json_option
def blame_command(target: str, no_pager: bool, as_json: bool) -> None:
    """Show which session and prompt wrote each line of a file.

    It compares the file with the edits in your history, so it needs no hook and changes nothing in the repository. A
    line has no session if a person wrote it, or if there is no proof of who did.
    """
    with common.open_store(common.load_config()) as database:
        blame = blame_file(database, target)
        with database.read() as transaction:
            abbreviations = short_ids(transaction)
    if as_json:
        return terminal.print_json(blame)
    return page((f"{line}\n" for line in _lines(blame, abbreviations)), enabled=not no_pager)


def _lines(blame: Blame, abbreviations: dict[str, str]) -> Iterator[str]:
    """Yield the file's lines, with a heading wherever another prompt begins."""
    number_width = len(str(blame.lines[-1].line)) if blame.lines else 0
    places = [
        f"{one_line(abbreviations[line.session_id])} #{line.seq}" if line.session_id else "-" for line in blame.lines
    ]
    place_width = max(map(len, places), default=0)
    previous = None
    for source, group in groupby(zip(blame.lines, places, strict=True), lambda pair: _source(pair[0])):
        for line, place in group:
            if source and source != previous:
                previous = source
                yield _heading(line)
            commit = terminal.paint((line.commit or "(new)")[:8].ljust(8), DIM)
            margin = f"{commit} {terminal.paint(place.ljust(place_width), YELLOW if source else DIM)}"
            number = terminal.paint(f"{line.line:>{number_width}}", DIM)
            yield f"{margin} {number}  {terminal_safe(line.text).replace(chr(10), ' ').expandtabs(4)}".rstrip()
    known = [line for line in blame.lines if line.session_id]
    sessions = count(len({(line.session_id, line.scope) for line in known}), "session")
    yield ""
    if not known:
        yield f"No session is known to have written {'that line' if len(blame.lines) == 1 else 'these lines'}."
        return
    unknown = " A - marks a line that a person wrote, or that has no proof." if len(known) < len(blame.lines) else ""
    yield f"{len(known):,} of {count(len(blame.lines), 'line')} came from {sessions}.{unknown}"
    yield one_line(f"To jump there: moorage show {abbreviations[known[0].session_id or '']} --around {known[0].seq}")


def _source(line: BlamedLine) -> tuple[str, str | None, int | None] | None:
    return (line.session_id, line.scope, line.prompt_seq) if line.session_id else None


def _heading(line: BlamedLine) -> str:
    facts = f"{formatting.agent_label(line.agent or '')}, {formatting.local_time(times.from_record(line.at) or 0)}: "
    prompt = f"“{one_line(line.prompt, 200)}”" if line.prompt else one_line(line.title or "(no prompt)")
    room = (terminal.width() or 999) - len(facts) - 3
    return f"{terminal.paint(f'── {one_line(facts)} ', CYAN)}{terminal.paint(truncate(prompt, room), BOLD)}"
