"""Searching all of history: by words through the index, or by a pattern through the stored bytes."""

import re
import warnings

from msgspec import Struct

from moorage.core.codec import replace_surrogates
from moorage.core.model import Filters
from moorage.indexes import projects
from moorage.query.search import scan, snippets
from moorage.query.search.snippets import Hit
from moorage.query.search.terms import all_in, compile_pattern, parse_terms
from moorage.store import entries, sessions
from moorage.store.database import Term, Transaction
from moorage.store.events import Event, EventReader

# A leading .* or .+ is dropped: a pattern matches anywhere in a line without it, and takes quadratic time with it.
_LEADING_ANYTHING = re.compile(r"^(\(\?[a-z]+\))?(?:\.\*|(\.)\+)\??(?=[^*+?{|])")


class Results(Struct):
    hits: list[Hit]
    note: str | None = None  # a warning for the user, such as that the query was not taken as intended


def needs_scan(query: str, *, regex: bool) -> bool:
    """Tell whether a query needs a scan of all history, which can be slow, because the index cannot answer it."""
    return bool(query.strip()) and (regex or not parse_terms(replace_surrogates(query)))


def search(
    transaction: Transaction, query: str, filters: Filters, limit: int, *, regex: bool = False, redacts: bool = False
) -> Results:
    """Search history. Any text is a valid query.

    Within one session (`filters.sessions`), its copied history is found too. With `redacts`, which applies only to
    searches by words, a credential is neither shown nor found.
    """
    results = _search(transaction, replace_surrogates(query), filters, limit, regex, redacts)
    labels = projects.labels(transaction) if results.hits else {}
    for hit in results.hits:
        hit.project_label = labels.get(hit.session.project or "")
    return results


def _search(transaction: Transaction, query: str, filters: Filters, limit: int, regex: bool, redacts: bool) -> Results:
    if not query.strip():
        return Results([])
    if regex:
        note = None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about syntax whose meaning a later Python may change
                pattern = re.compile(_LEADING_ANYTHING.sub(r"\1\2", query), re.MULTILINE)
        except (re.error, RecursionError, OverflowError, ValueError) as error:
            pattern, note = re.compile(re.escape(query)), f"not a regular expression ({error}); searched as plain text"
        return Results(scan.in_bytes(transaction, pattern, filters, limit), note)
    if terms := parse_terms(query):
        return Results(_by_words(transaction, terms, filters, limit, redacts))
    # Punctuation is not indexed, so a query of nothing else is looked for the slow way.
    return Results(scan.in_text(transaction, query.strip(), filters, limit))


def _by_words(transaction: Transaction, terms: list[Term], filters: Filters, limit: int, redacts: bool) -> list[Hit]:
    reader = EventReader(transaction, redacts=redacts)
    pattern = compile_pattern(terms)
    hits: list[Hit] = []
    outputs: set[tuple[int, str]] = set()  # a saved tool output, in however many pieces, is one hit with its preview
    rows_seen, rows_wanted = 0, limit * 2
    while True:
        rows = entries.ranked(transaction, terms, filters, rows_wanted, copies=filters.sessions is not None)
        session_rows = sessions.by_keys(transaction, list({row.session for row in rows[rows_seen:]}))
        for row in rows[rows_seen:]:
            if (row.session, row.id) in outputs:
                continue
            event = reader.event(session_rows[row.session].agent, row)
            if redacts and not all_in(event.text, terms):  # or a credential could be guessed letter by letter
                continue
            if output := _saved_output(event):
                if (row.session, output) in outputs:
                    continue
                outputs.add((row.session, output))
            hits.append(snippets.hit(session_rows[row.session], event, *snippets.find_words(event.text, pattern)))
            if len(hits) == limit:
                return hits
        if len(rows) < rows_wanted:
            return hits
        rows_seen, rows_wanted = rows_wanted, rows_wanted * 8


def _saved_output(event: Event) -> str | None:
    """Return the name of the saved tool output that an event is a preview of, if any."""
    return next((part.full_output for part in event.content.parts if part.full_output), None) if event.content else None
