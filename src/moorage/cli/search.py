"""The `moorage search` command."""

import os
import re
from typing import get_args

import click

from moorage.cli import common, terminal
from moorage.cli.terminal import paint
from moorage.core.codec import replace_surrogates
from moorage.core.text import one_line
from moorage.query.search import Options
from moorage.query.search.entry_filter import EntryFilter, SearchRole
from moorage.query.search.snippets import Hit
from moorage.query.session_names import short_ids
from moorage.render import formatting
from moorage.render.terminal_layout import BOLD, CYAN, DIM, RED, YELLOW, display_width, truncate
from moorage.services.search import as_result, search_history, similar_sessions, within_file_and_branch, within_session
from moorage.services.session_refs import resolve_in
from moorage.store import sessions
from moorage.store.database import Transaction


class _SearchCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Treat an unknown option, such as --force or -rf, as one word of the query."""
        known_options = {
            name: option for option in self.get_params(ctx) for name in option.opts if name.startswith("-")
        }
        options, words, rest = [], [], list(args)
        while rest:
            word = rest.pop(0)
            if word == "--":
                break
            if re.fullmatch(r"-n\d+", word):
                word = f"--limit={word[2:]}"
            option = known_options.get(word.partition("=")[0] if word.startswith("--") else word)
            if option is None:
                if re.match("--?[^-\\s]", word) and not ctx.resilient_parsing:
                    _warn_of_unknown_option(word, list(known_options))
                words.append(word)
                continue
            options.append(word)
            if "=" not in word and not getattr(option, "is_flag", False):
                if not rest:
                    ctx.fail(f"Option '{word}' requires an argument. To search for it, put -- before the query.")
                options.append(rest.pop(0))
        return super().parse_args(ctx, [*options, "--", *words, *rest])


def _warn_of_unknown_option(word: str, options: list[str]) -> None:
    from difflib import get_close_matches

    suggestions = get_close_matches(word.partition("=")[0], options, 1, 0.8)
    advice = f"did you mean the option {suggestions[0]}?" if suggestions else "search has no such option."
    terminal.note(f"moorage: searching for the word {one_line(word)}; {advice}")


@click.command("search", cls=_SearchCommand)
@click.argument("query", nargs=-1)
@click.option(
    "-n", "--limit", type=common.POSITIVE, default=20, metavar="N", help="Show at most N matches.  [default: 20]"
)
@click.option("--exact", is_flag=True, help="Find only the entries that have every word, just as it is written.")
@click.option(
    "--regex",
    is_flag=True,
    help="Treat QUERY as a regular expression, and match it against each line of the raw transcripts, including "
    "their JSON escapes.",
)
@click.option(
    "--session",
    "name",
    metavar="SESSION",
    help="Search only this session, including any history that it copied from another.",
)
@click.option("--like", metavar="SESSION", help="List the sessions that are most like this one, instead of a QUERY.")
@click.option(
    "--role",
    type=click.Choice(get_args(SearchRole)),
    help="Search only what you said, what the agent said, its commands and other tool calls, or their output.",
)
@click.option("--tool", metavar="NAME", help="Search only the calls of this tool, such as Bash, and their output.")
@click.option("--failed", is_flag=True, help="Search only the tool calls that failed, and their output.")
@click.option(
    "--file",
    metavar="PATH",
    help="Search only the sessions that read or changed this file. Its name or the end of its path is enough.",
)
@click.option("--branch", metavar="NAME", help="Search only the sessions that worked on this git branch.")
@common.filter_options
@common.reading_options
@common.json_option
def search_command(
    query: tuple[str, ...],
    limit: int,
    exact: bool,
    regex: bool,
    name: str | None,
    like: str | None,
    role: SearchRole | None,
    tool: str | None,
    failed: bool,
    file: str | None,
    branch: str | None,
    as_json: bool,
) -> None:
    """Search messages, tool calls and tool output.

    QUERY is a question or some keywords. The best sessions come first, each with its best passages. A passage that
    lacks some of the words says so. Case, accents and the endings of English words are ignored.

    \b
      moorage search why did the pool time out
      moorage search --exact pool timeout  both words, in one entry
      moorage search '"pool timeout"'      that exact phrase
      moorage search 'migrat*'             any word that starts with migrat
      moorage search src/db/pool.py        a path or an identifier
      moorage search -- head -n            words that look like options
      moorage search --regex 'sk-\\w{20}'   a pattern in the raw transcripts
    """
    query_text = " ".join(query)
    options = Options(regex, exact, only=EntryFilter(role, tool, failed))
    if like is None and not query:
        raise click.UsageError("Missing argument 'QUERY...'.")
    if like is not None and (query or name is not None or options != Options()):
        raise click.UsageError(
            "--like takes no QUERY, and none of --exact, --regex, --session, --role, --tool and --failed."
        )
    if query_text != replace_surrogates(query_text):
        terminal.note("moorage: part of the query is not text in this locale's encoding. Use a UTF-8 locale.")
    if file and file.startswith(("./", "../")):
        file = os.path.join(os.getcwd(), file)
    with common.open_store(common.load_config()) as database:
        filters = within_session(
            database, common.filters(database), None if name is None else resolve_in(database, name)
        )
        filters = within_file_and_branch(database, filters, file, branch)
        if like is None:
            results = search_history(database, query_text, filters, limit, options)
        else:
            results = similar_sessions(database, resolve_in(database, like), filters, limit, options)
        if results.note:
            terminal.note(f"moorage: {results.note}")
        if as_json:
            terminal.print_json(as_result(results))
            return
        with database.read() as transaction:
            if results.hits:
                print_hits(transaction, results.hits)
                terminal.note("Read around a hit with: moorage show ID --around SEQ")
            elif sessions.any_stored(transaction):
                advice = " Words match whole: end one with * for its start, or use --regex for any part."
                terminal.note("Nothing found." + (advice if query and not regex else ""))


def print_hits(transaction: Transaction, hits: list[Hit]) -> None:
    """Print the hits under their sessions, in the order of each session's best hit."""
    abbreviations = short_ids(transaction, [hit.session.id for hit in hits])
    by_session: dict[int, list[Hit]] = {}
    for hit in hits:
        by_session.setdefault(hit.session.key, []).append(hit)
    for session_hits in by_session.values():
        best = session_hits[0]
        session = best.session
        short_id = one_line(abbreviations.get(session.id, session.id))
        details = f"{session.agent} · {formatting.age(best.at or session.updated_at)}"
        project = one_line(best.project_label or "", 40)
        title_width = (terminal.width() or 160) - display_width(short_id + details + project) - 6
        title = truncate(one_line(session.title or ""), max(title_width, 12))
        heading = [paint(short_id, YELLOW), paint(details, DIM), paint(project, CYAN), paint(title, BOLD)]
        terminal.say("  ".join(filter(None, heading)))
        for hit in session_hits:
            label = " · ".join(filter(None, (hit.role or "raw", formatting.match_note(hit.match, hit.missing))))
            terminal.say(f"  {paint(f'#{hit.seq}', YELLOW)} {paint(label, DIM)}", f"    {_highlighted(hit)}")


def _highlighted(hit: Hit) -> str:
    terminal_width = terminal.width()
    snippet = truncate(hit.snippet, max(terminal_width - 4, 70)) if terminal_width else hit.snippet
    painted = ""
    offset = 0
    for start, end in hit.highlights:
        painted += snippet[offset:start] + paint(snippet[start:end], f"{BOLD};{RED}")
        offset = end
    return painted + snippet[offset:]
