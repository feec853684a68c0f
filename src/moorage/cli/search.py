import re

import click

from moorage.cli import common, terminal
from moorage.cli.terminal import BOLD, CYAN, DIM, RED, YELLOW, paint
from moorage.core.codec import replace_surrogates
from moorage.core.text import one_line
from moorage.query.search.snippets import Hit
from moorage.query.session_names import SessionRef, short_ids
from moorage.render import formatting
from moorage.services.search import as_result, search_history, within_session
from moorage.store import sessions
from moorage.store.database import Transaction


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
    typed = " ".join(query)
    if typed != replace_surrogates(typed):
        terminal.note("moorage: part of the query is not text in this locale's encoding. Use a UTF-8 locale.")
    with common.opened(common.settings()) as database:
        filters = within_session(database, common.filters(database), None if name is None else SessionRef(name))
        results = search_history(database, typed, filters, limit, regex=regex)
        if results.note:
            terminal.note(f"moorage: {results.note}")
        if as_json:
            terminal.emit(as_result(results))
            return
        with database.read() as transaction:
            if results.hits:
                print_hits(transaction, results.hits)
                terminal.note("Read around a hit with: moorage show ID --around SEQ")
            elif sessions.any_stored(transaction):
                advice = " Words match whole: end one with * for its start, or use --regex for any part."
                terminal.note("Nothing found." + ("" if regex else advice))


def print_hits(transaction: Transaction, hits: list[Hit]) -> None:
    short = short_ids(transaction)
    for hit in hits:
        session = hit.session
        place = f"{one_line(short.get(session.id, session.id))} #{hit.seq}"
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
