"""Reading the entries that a search has ranked, and turning them into hits."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from moorage.query.search import snippets
from moorage.query.search.entry_filter import EntryFilter, PartPicker
from moorage.query.search.ranking import Passage
from moorage.query.search.snippets import Hit
from moorage.query.search.terms import Keyword, compile_pattern
from moorage.store import entries, sessions, words
from moorage.store.database import Transaction
from moorage.store.events import Event, EventReader
from moorage.store.sessions import SessionRow

_READ_AT_ONCE = 50


class PassageReader:
    """Reads entries as the user of one search may see them: filtered, and with credentials masked if `redacts`."""

    def __init__(self, transaction: Transaction, only: EntryFilter, *, redacts: bool) -> None:
        self._transaction = transaction
        self._reader = EventReader(transaction, redacts=redacts)
        self._picker = PartPicker(transaction, self._reader, only)
        self._redacts = redacts
        # The key of each entry that had a keyword only within a credential, with that keyword's number.
        self.masked: list[tuple[int, int]] = []
        self._hides_text = redacts or self._picker.is_narrowing

    def hits(
        self, passages: Iterable[Passage], keywords: Sequence[Keyword], at_once: int = _READ_AT_ONCE
    ) -> Iterator[Hit]:
        """Yield a hit for each passage that the user may see."""
        pattern = compile_pattern([keyword.forms + keyword.synonyms for keyword in keywords]) if keywords else None
        outputs: set[tuple[int, str | None]] = set()  # a saved tool output, in however many pieces, is one hit
        for passage, session, event in self._read(passages, at_once):
            output = _saved_output(event)
            if output and (session.key, output) in outputs:
                continue
            text = self._picker.text(session.agent, event)
            missing = self._missing(text, passage, keywords)
            if missing is None:
                continue
            outputs.add((session.key, output))
            hit = snippets.hit(session, event, *(snippets.find_words(text, pattern) if pattern else (text, [])))
            hit.match = passage.match
            if passage.match != "meaning" and (missing or passage.match == "some"):
                hit.match = "some" if missing else "all"
            hit.missing = missing
            yield hit

    def from_first_showing(self, keys: list[int], keyword: Keyword) -> list[int]:
        """Drop entries from the front of a list until the user may see a keyword in one."""
        for place, (_, _, event) in enumerate(self._read((Passage(key, 0, "some") for key in keys), 1)):
            if _has(words.fold(event.text).lower(), keyword):
                return keys[place:]
        return []

    def _missing(self, text: str, passage: Passage, keywords: Sequence[Keyword]) -> list[str] | None:
        """Return the keywords that a passage lacks, or None if what it was found by is hidden from the user."""
        if not self._hides_text and passage.match in ("phrase", "all"):
            return []
        folded = words.fold(text).lower()
        missing = []
        for number, keyword in enumerate(keywords):
            is_credited = bool(passage.keywords >> number & 1)
            if (is_credited and not self._hides_text) or _has(folded, keyword):
                continue
            if is_credited and self._redacts:
                self.masked.append((passage.key, number))
                return None
            if keyword.is_required:
                return None
            missing.append(keyword.label)
        is_hidden = not text or (len(missing) == len(keywords) and passage.match != "meaning")
        return None if self._hides_text and is_hidden else missing

    def _read(self, passages: Iterable[Passage], at_once: int) -> Iterator[tuple[Passage, SessionRow, Event]]:
        remaining = iter(passages)
        while batch := list(islice(remaining, at_once)):
            rows = {row.key: row for row in entries.by_keys(self._transaction, [passage.key for passage in batch])}
            session_rows = sessions.by_keys(self._transaction, list({row.session for row in rows.values()}))
            for passage in batch:
                if row := rows.get(passage.key):
                    session = session_rows[row.session]
                    yield passage, session, self._reader.event(session.agent, row)


def _has(folded_text: str, keyword: Keyword) -> bool:
    could_have = any(form.words[-1][1:] in folded_text for form in keyword.forms)  # a quick first test
    return could_have and compile_pattern([keyword.forms]).search(folded_text) is not None


def _saved_output(event: Event) -> str | None:
    """Return the name of the saved tool output that an event is a preview or a piece of, if any."""
    return next((part.full_output for part in event.content.parts if part.full_output), None) if event.content else None
