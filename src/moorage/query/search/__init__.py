"""Searching all of history: by words through the index, or by a pattern through the kept bytes."""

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

# A pattern matches anywhere in a line without a leading .* or .+, and with one takes time by the square of its length.
_LEADING_ANYTHING = re.compile(r"^(\(\?[a-z]+\))?(?:\.\*|(\.)\+)\??(?=[^*+?{|])")


class Results(Struct):
    hits: list[Hit]
    note: str | None = None  # how the query was taken, if not as it was meant to be


def needs_scan(typed: str, *, regex: bool) -> bool:
    """Whether the index cannot answer a query, which may then take any time."""
    return bool(typed.strip()) and (regex or not parse_terms(replace_surrogates(typed)))


def search(
    transaction: Transaction, typed: str, filters: Filters, limit: int, *, regex: bool = False, redacts: bool = False
) -> Results:
    """Whatever was typed is a query. Within one session (`filters.sessions`), its copied history is found too.

    With `redacts`, which is for words alone, a credential is neither shown nor found.
    """
    results = _search(transaction, replace_surrogates(typed), filters, limit, regex, redacts)
    labels = projects.labels(transaction) if results.hits else {}
    for hit in results.hits:
        hit.project_label = labels.get(hit.session.project or "")
    return results


def _search(transaction: Transaction, typed: str, filters: Filters, limit: int, regex: bool, redacts: bool) -> Results:
    if not typed.strip():
        return Results([])
    if regex:
        note = None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about syntax whose meaning a later Python may change
                pattern = re.compile(_LEADING_ANYTHING.sub(r"\1\2", typed), re.MULTILINE)
        except (re.error, RecursionError, OverflowError, ValueError) as error:
            pattern, note = re.compile(re.escape(typed)), f"not a regular expression ({error}); searched as plain text"
        return Results(scan.in_bytes(transaction, pattern, filters, limit), note)
    if terms := parse_terms(typed):
        return Results(_by_words(transaction, terms, filters, limit, redacts))
    # Punctuation is not indexed, so a query of nothing else is looked for the slow way.
    return Results(scan.in_text(transaction, typed.strip(), filters, limit))


def _by_words(transaction: Transaction, terms: list[Term], filters: Filters, limit: int, redacts: bool) -> list[Hit]:
    reader, pattern = EventReader(transaction, redacts=redacts), compile_pattern(terms)
    hits: list[Hit] = []
    outputs: set[tuple[int, str]] = set()  # a saved tool output, in however many pieces, is one hit with its preview
    done, wanted = 0, limit * 2
    while True:
        rows = entries.ranked(transaction, terms, filters, wanted, copies=filters.sessions is not None)
        owners = sessions.by_keys(transaction, list({row.session for row in rows[done:]}))
        for row in rows[done:]:
            if (row.session, row.id) in outputs:
                continue
            event = reader.event(owners[row.session].agent, row)
            if redacts and not all_in(event.text, terms):  # or a credential could be guessed letter by letter
                continue
            if output := _saved_output(event):
                if (row.session, output) in outputs:
                    continue
                outputs.add((row.session, output))
            hits.append(snippets.hit(owners[row.session], event, *snippets.find_words(event.text, pattern)))
            if len(hits) == limit:
                return hits
        if len(rows) < wanted:
            return hits
        done, wanted = wanted, wanted * 8


def _saved_output(event: Event) -> str | None:
    return next((part.full_output for part in event.content.parts if part.full_output), None) if event.content else None
