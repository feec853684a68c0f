import re
from contextlib import AbstractContextManager

import click
import msgspec

from moorage.cli import common, terminal
from moorage.cli.terminal import BOLD, CYAN, DIM, RED, YELLOW, paint
from moorage.core.text import one_line
from moorage.indexes import words
from moorage.query.search import search as find_hits
from moorage.query.search.snippets import Hit
from moorage.query.sessions import find, short_ids
from moorage.render import formatting
from moorage.store import sessions
from moorage.store.database import Database, Transaction


class _Search(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Take a word such as --force or -rf for part of the query, whole."""
        known = {name: option for option in self.get_params(ctx) for name in option.opts if name.startswith("-")}
        options, words, rest = [], [], list(args)
        while rest and (word := rest.pop(0)) != "--":
            if re.fullmatch(r"-n\d+", word):
                word = f"--limit={word[2:]}"
            option = known.get(word.partition("=")[0] if word.startswith("--") else word)
            if option is None:
                if re.match("--?[^-\\s]", word) and not ctx.resilient_parsing:
                    _mention_option(word, list(known))
                words.append(word)
                continue
            options.append(word)
            if "=" not in word and not getattr(option, "is_flag", False):
                if not rest:
                    ctx.fail(f"Option '{word}' requires an argument. To search for it, put -- before the query.")
                options.append(rest.pop(0))
        return super().parse_args(ctx, [*options, "--", *words, *rest])


def _mention_option(word: str, options: list[str]) -> None:
    from difflib import get_close_matches

    near = get_close_matches(word.partition("=")[0], options, 1, 0.8)
    advice = f"did you mean the option {near[0]}?" if near else "search has no such option."
    terminal.note(f"moorage: searching for the word {one_line(word)}; {advice}")


@click.command(cls=_Search)
@click.argument("query", nargs=-1, required=True)
@click.option("-n", "--limit", type=common.POSITIVE, default=20, metavar="N", help="Show at most N.  [default: 20]")
@click.option("--regex", is_flag=True, help="Match a regular expression against the kept bytes, line by line.")
@click.option("--session", "name", metavar="SESSION", help="Only in that session, its copied history included.")
@common.filter_options
@common.reading_options
@common.json_option
def search(query: tuple[str, ...], limit: int, regex: bool, name: str | None, as_json: bool) -> None:
    """Find entries that hold every word of QUERY, the best first. Case and accents do not matter.

    \b
      moorage search pool timeout          both words
      moorage search '"pool timeout"'      that phrase
      moorage search 'migrat*'             a word that starts so
      moorage search src/db/pool.py        a path or identifier, as it is typed
      moorage search -- head -n            words that are also options
      moorage search --regex 'sk-\\w{20}'   anything in the files, JSON escapes and all
    """
    with common.opened(common.settings()) as database, _indexed(database) as transaction:
        filters = common.filters(transaction)
        if name is not None:
            filters = msgspec.structs.replace(filters, sessions=(find(transaction, name).key,))
        results = find_hits(transaction, " ".join(query), filters, limit, regex=regex)
        if results.note:
            terminal.note(f"moorage: {results.note}")
        if as_json:
            terminal.emit(results.as_json())
        elif results.hits:
            print_hits(transaction, results.hits)
            terminal.note("Read around a hit with: moorage show ID --around SEQ")
        elif sessions.any_kept(transaction):
            advice = "" if regex else " Words match whole: end one with * for its start, or use --regex for any part."
            terminal.note(f"Nothing found.{advice}")


def _indexed(database: Database) -> AbstractContextManager[Transaction]:
    if shortfall := words.catch_up_briefly(database):
        terminal.note(f"moorage: {shortfall}")
    return database.read()


def print_hits(transaction: Transaction, hits: list[Hit]) -> None:
    short = short_ids(transaction)
    for hit in hits:
        session = hit.session
        place = f"{one_line(short[session.id])} #{hit.seq}"
        about = f"{hit.role or 'raw'} · {session.agent} · {formatting.age(hit.at or session.updated_at)}"
        project = one_line(hit.project_label or "", 40)
        room = (terminal.width() or 160) - terminal.cells(place + about + project) - 6
        title = terminal.fit(one_line(session.title or ""), max(room, 12))
        heading = [paint(place, YELLOW), paint(about, DIM), paint(project, CYAN), title]
        terminal.say("  ".join(filter(None, heading)), f"  {_highlighted(hit)}")


def _highlighted(hit: Hit) -> str:
    room = terminal.width()
    snippet = terminal.fit(hit.snippet, max(room - 2, 70)) if room else hit.snippet
    painted, at = "", 0
    for start, end in hit.highlights:
        painted += snippet[at:start] + paint(snippet[start:end], f"{BOLD};{RED}")
        at = end
    return painted + snippet[at:]
