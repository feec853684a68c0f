"""Searching all of history: by words through the index, or by a pattern through the stored bytes."""

import re
import warnings
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from moorage.core.codec import replace_surrogates
from moorage.core.errors import InvalidInput
from moorage.core.model import Filters
from moorage.core.text import one_line
from moorage.indexes import projects
from moorage.query.search import meaning, ranking
from moorage.query.search.entry_filter import EntryFilter
from moorage.query.search.passages import PassageReader
from moorage.query.search.postings import Collector, Evidence
from moorage.query.search.ranking import Passage
from moorage.query.search.snippets import Hit
from moorage.query.search.terms import Keyword, parse_terms
from moorage.store import search_index, sessions
from moorage.store.database import Term, Transaction
from moorage.store.search_index import Scope
from moorage.store.sessions import SessionRow

# A leading .* or .+ is dropped: a pattern matches anywhere in a line without it, and takes quadratic time with it.
_LEADING_ANYTHING = r"^(\(\?[a-z]+\))?(?:\.\*|(\.)\+)\??(?=[^*+?{|])"
_PASSAGES_PER_SESSION = 3
STABLE_LIMIT = _PASSAGES_PER_SESSION**2  # from this limit on, a higher one only adds hits at the end
_FILTERED_DEPTH = 50_000  # whether an entry passes an EntryFilter is known only once it is read, so more are ranked


class Options(Struct, frozen=True):
    """How to search."""

    regex: bool = False
    exact: bool = False  # an entry must have every word, just as it is written
    redacts: bool = False  # a credential is neither shown nor found. This applies only to searches by words
    only: EntryFilter = EntryFilter()


class Results(Struct):
    hits: list[Hit]
    note: str | None = None  # a warning for the user, such as that the query was not taken as intended
    corrections: dict[str, str] = {}  # the spelling that was searched for, by each word that is nowhere in the history
    is_behind: bool = False  # the library's latest entries could not be indexed first


def needs_scan(query: str, *, regex: bool) -> bool:
    """Tell whether a query needs a scan of all history, which can be slow, because the index cannot answer it."""
    return bool(query.strip()) and (regex or not parse_terms(replace_surrogates(query)))


def search(transaction: Transaction, query: str, filters: Filters, limit: int, options: Options) -> Results:
    """Search history. Any text is a valid query. Within one session, its copied history is found too."""
    query = replace_surrogates(query)
    if not query.strip():
        return Results([])
    if needs_scan(query, regex=options.regex):
        results = _scan(transaction, query, filters, limit, options)
    elif options.exact:
        results = _exact(transaction, parse_terms(query), filters, limit, options)
    else:
        results = _ranked(transaction, query, filters, limit, options)
    _label_projects(transaction, results.hits)
    return results


def like(transaction: Transaction, session: SessionRow, filters: Filters, limit: int, options: Options) -> Results:
    """Find the sessions that are most like one, each with one passage. Its own subagents are not among them."""
    from moorage.query.search.similar import sessions_like

    own = [session.key, *(subagent.key for subagent in sessions.subagents(transaction, session))]
    hits = sessions_like(transaction, session, own, Scope(filters), limit, redacts=options.redacts)
    if len(hits) < limit:
        found = {hit.session.key for hit in hits}
        near = meaning.like_session(transaction, session, own, Scope(filters))
        passages = [other.passages[0] for other in near if other.session not in found][: limit - len(hits)]
        for hit in PassageReader(transaction, EntryFilter(), redacts=options.redacts).hits(passages, []):
            hit.match = "similar"
            hits.append(hit)
    _label_projects(transaction, hits)
    return Results(hits)


def _label_projects(transaction: Transaction, hits: list[Hit]) -> None:
    labels = projects.labels(transaction) if hits else {}
    for hit in hits:
        hit.project_label = labels.get(hit.session.project or "")


def _ranked(transaction: Transaction, query: str, filters: Filters, limit: int, options: Options) -> Results:
    reader = PassageReader(transaction, options.only, redacts=options.redacts)
    scope = Scope(filters, options.only.stored_roles())
    depth = max(limit * 4, _FILTERED_DEPTH if options.only != EntryFilter() else 0)
    collector = Collector(transaction, scope, depth, reader.from_first_showing if options.redacts else None)
    evidence = collector.for_query(query)
    keywords = [postings.keyword for postings in evidence.postings]
    near = meaning.nearest(transaction, query, scope) if _can_be_prose(options.only) else meaning.Nearest()
    # Quotes and prefixes ask for certain words, so meaning may then only change the order.
    is_literal = any(keyword.is_required or keyword.forms[0].prefix for keyword in keywords)
    per_session = min(_PASSAGES_PER_SESSION, max(limit // _PASSAGES_PER_SESSION, 1))
    while True:
        ranked = meaning.fuse(ranking.rank(transaction, evidence, scope, depth), near, adds=not is_literal)
        hits = list(islice(reader.hits(ranking.in_order(ranked, per_session), keywords), limit))
        if not reader.masked:
            break
        # Rank again as if the credentials were not there. Merely dropping those hits would confirm a guess at one.
        while reader.masked:
            evidence.withdraw(*reader.masked.pop())
    corrections = {
        keyword.label: keyword.forms[0].words[0]
        for keyword in keywords
        if keyword.is_corrected and any(keyword.label not in hit.missing for hit in hits)
    }
    notes = [
        f'"{one_line(typed)}" is not in the history, so "{used}" was searched for'
        for typed, used in corrections.items()
    ]
    if not ranked and (stray := _stray_word(evidence)):
        notes.append(f'nothing is on that subject. To see where "{one_line(stray)}" occurs, search for it alone')
    return Results(hits, "; ".join(filter(None, (*notes, near.note))) or None, corrections)


def _stray_word(evidence: Evidence) -> str | None:
    """Return the rarest keyword that someone has used, of a query that was refused as unrelated."""
    used = [one for one in evidence.postings if one.prose and one.keyword.is_telling and not one.keyword.is_corrected]
    return min(used, key=lambda one: len(one.prose)).keyword.label if used else None


def _can_be_prose(only: EntryFilter) -> bool:
    """Tell whether a filter lets prompts or replies pass, which are all that has vectors."""
    return only.role in (None, "user", "assistant") and not (only.tool or only.failed)


def _exact(transaction: Transaction, terms: list[Term], filters: Filters, limit: int, options: Options) -> Results:
    scope = Scope(filters, options.only.stored_roles())

    def passages() -> Iterator[Passage]:
        rows_seen, rows_wanted = 0, limit * 2
        while True:
            rows = search_index.with_every_term(transaction, terms, scope, rows_wanted)
            yield from (Passage(row.key, 0, "all", (1 << len(terms)) - 1) for row in rows[rows_seen:])
            if len(rows) < rows_wanted:
                return
            rows_seen, rows_wanted = rows_wanted, rows_wanted * 8

    reader = PassageReader(transaction, options.only, redacts=options.redacts)
    keywords = [Keyword(" ".join(term.words), [term], is_required=True) for term in terms]
    return Results(list(islice(reader.hits(passages(), keywords, min(limit, 50)), limit)))


def _scan(transaction: Transaction, query: str, filters: Filters, limit: int, options: Options) -> Results:
    from moorage.query.search import scan

    if options.only != EntryFilter():
        hint = "Search for words, or leave out the role, the tool and the failure."
        raise InvalidInput("a search of the raw text cannot be narrowed by role, tool or failure", hint=hint)
    if not options.regex:  # punctuation is not indexed, so a query of nothing else is looked for the slow way
        return Results(scan.in_text(transaction, query.strip(), filters, limit))
    note = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about syntax whose meaning a later Python may change
            pattern = re.compile(re.sub(_LEADING_ANYTHING, r"\1\2", query), re.MULTILINE)
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        pattern, note = re.compile(re.escape(query)), f"not a regular expression ({error}); searched as plain text"
    return Results(scan.in_bytes(transaction, pattern, filters, limit), note)
