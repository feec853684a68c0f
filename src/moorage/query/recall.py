"""Finding the earlier sessions that are closely related to a prompt.

Nobody asked for this search, so a wrong hit costs more than a missed one, and it has to be quick. It uses the index,
the keywords and the masking reader of `query/search/`. It does without that package's ranking, and reads only the few
messages that could clear the bar.
"""

import heapq
import math
import os
import re
from collections import defaultdict
from contextlib import suppress
from itertools import chain

from msgspec import Struct

from moorage.core.model import Filters
from moorage.indexes import projects
from moorage.query.search import english
from moorage.query.search.entry_filter import EntryFilter
from moorage.query.search.passages import PassageReader
from moorage.query.search.ranking import Passage
from moorage.query.search.snippets import Hit
from moorage.query.search.terms import Keyword, compile_pattern, parse_keywords
from moorage.store import copies, entries, search_index, sessions, words
from moorage.store.database import Transaction
from moorage.store.search_index import Scope

MOST_SESSIONS = 3

# The bar for "closely related", which was chosen on the queries in benchmarks/data and on real prompts.
_FEWEST_WORDS = 3
_LEAST_SHARE = 0.75  # of the prompt's keywords
_LEAST_RARITY = 5.0  # the sum of `_Word.rarity`

# Words that steer an agent in any task, and so do not say what this task is about.
_STEERING = """
add agree ahead amend apply branch build change check code commit continue create diff do done error everything explain
fail failure file fine finish fix fixup format git happen hello hey hi idea implement issue lgtm lint looks main maybe
mean merge nice ok okay open option pass plan please pr problem proceed pull push question ready rebase remove repo
rerun retry review run show sorry sound step stop suggest summarize summary sure test thank thanks undo update wait
write wrong yeah yep yes
"""
_STEERING_WORDS = frozenset(_STEERING.split())
_NOT_A_REQUEST = re.compile(r"/[\w:.-]+(\s|$)|[!<]")  # a slash command, a shell command, or a notice from the agent
_PROMPT_CHARACTERS = 600  # a prompt names its subject early, and what follows is often pasted
_MOST_KEYWORDS = 10
_MOST_MESSAGES = 1_000  # that are fetched for one keyword. A word that is in as many says nothing
_MOST_READ, _READ_PER_SESSION = 12, 2
_LENGTH_PENALTY = 1.0
_TRANSCRIPT_BYTES = 2**21
_SHORTEST_ID = 8  # a shorter one could be in a transcript by chance


class Prompt(Struct, frozen=True):
    text: str
    folder: str
    session_id: str
    transcript: str = ""


class _Word(Struct):
    """One keyword of a prompt, and the messages of the project that have it."""

    keyword: Keyword
    messages: set[int]

    @property
    def rarity(self) -> float:
        return math.log((_MOST_MESSAGES + 1) / (len(self.messages) + 1))


def related_sessions(transaction: Transaction, prompt: Prompt) -> list[Hit]:
    """Return one passage from each of the few other sessions of the prompt's project that are on its subject."""
    keywords = _subject_of(prompt.text)
    if len(keywords) < _FEWEST_WORDS or not prompt.session_id or not os.path.isabs(prompt.folder):
        return []
    scope = Scope(Filters(projects=(projects.of_folder(transaction, prompt.folder),)))
    subject = [_look_up(transaction, keyword, scope) for keyword in keywords]
    passages = _best_passages(transaction, subject, _own_sessions(transaction, prompt.session_id))
    if not passages:
        return []
    transcript = _ends_of(prompt.transcript)
    reader = PassageReader(transaction, EntryFilter(), redacts=True)
    best: dict[str, Hit] = {}
    for hit in reader.hits(passages, keywords):
        if hit.session.parent_kind != "subagent" and _is_close(hit, subject):
            best.setdefault(hit.session.id, hit)
        if len(best) == MOST_SESSIONS:
            break
    return [hit for hit in best.values() if not _is_known(transaction, hit, transcript)]


def _look_up(transaction: Transaction, keyword: Keyword, scope: Scope) -> _Word:
    return _Word(keyword, set(search_index.newest_keys(transaction, [keyword.forms], scope, True, _MOST_MESSAGES)))


def _best_passages(transaction: Transaction, subject: list[_Word], excluded: set[int]) -> list[Passage]:
    """Return the few messages that are worth reading, best first."""
    shared: dict[int, list[_Word]] = defaultdict(list)
    for word in subject:
        for key in word.messages:
            shared[key].append(word)
    keys = [key for key, found in shared.items() if _covers(found, subject) and _are_specific(found)]
    lengths = transaction.word_counts(keys) if keys else {}
    by_session: dict[int, list[Passage]] = defaultdict(list)
    for key, message in search_index.candidates(transaction, keys).items():
        if message.role in ("user", "assistant") and message.session not in excluded:
            # A long message has many words together by chance.
            score = sum(word.rarity for word in shared[key]) - _LENGTH_PENALTY * math.log(1 + lengths.get(key, 0))
            by_session[message.session].append(Passage(key, score, "some"))
    best = [heapq.nlargest(_READ_PER_SESSION, passages, key=_merit) for passages in by_session.values()]
    return heapq.nlargest(_MOST_READ, chain(*best), key=_merit)


def _merit(passage: Passage) -> tuple[float, int]:
    return passage.score, passage.key


def _is_close(hit: Hit, subject: list[_Word]) -> bool:
    """Tell whether a masked message has most of the subject, and enough of it within one snippet."""
    found = [word for word in subject if word.keyword.label not in hit.missing]
    snippet = words.fold(hit.snippet).lower()
    together = [word for word in found if compile_pattern([word.keyword.forms]).search(snippet)]
    return _covers(found, subject) and _are_specific(together)


def _covers(found: list[_Word], subject: list[_Word]) -> bool:
    return len(found) >= _LEAST_SHARE * len(subject)


def _are_specific(found: list[_Word]) -> bool:
    return len(found) >= _FEWEST_WORDS and sum(word.rarity for word in found) >= _LEAST_RARITY


def _subject_of(text: str) -> list[Keyword]:
    """Return the words that say what a prompt is about."""
    if _NOT_A_REQUEST.match(text.lstrip()):
        return []
    # In a query, quotes would make a phrase required, and a star would make a prefix.
    keywords = parse_keywords(re.sub(r'["“”*`]', " ", text[:_PROMPT_CHARACTERS]))
    return [keyword for keyword in keywords if _is_telling(keyword)][:_MOST_KEYWORDS]


def _is_telling(keyword: Keyword) -> bool:
    first, *others = keyword.forms[0].words
    if others:  # a path or an identifier
        return True
    is_common = first in english.STOP_WORDS or english.is_everyday(first)
    return len(first) > 1 and not is_common and _STEERING_WORDS.isdisjoint(english.forms(first))


def _own_sessions(transaction: Transaction, session_id: str) -> set[int]:
    """Return the keys of the current session, of its copies and forks, and of the session that it continues."""
    rows = sessions.by_id(transaction, session_id)
    rows += [parent for row in rows if row.parent_id for parent in sessions.by_id(transaction, row.parent_id)]
    return set(copies.family_of(transaction, [row.key for row in rows]))


def _is_known(transaction: Transaction, hit: Hit, transcript: bytes) -> bool:
    """Tell whether the agent's transcript has a hit already.

    It does if the hook has named that session before, or if this session is a fork of it that is not synced yet.
    """
    rows = entries.at_seqs(transaction, hit.session.key, [hit.seq])
    rows += entries.after(transaction, hit.session.key, 0, 1, bookkeeping=False)
    ids = [hit.session.id, *(row.id or "" for row in rows)]
    return any(len(one) >= _SHORTEST_ID and one.encode() in transcript for one in ids)


def _ends_of(path: str) -> bytes:
    """Return the start and the end of a transcript, which is all of it unless it is long."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(_TRANSCRIPT_BYTES)
            file.seek(max(len(start), os.path.getsize(path) - _TRANSCRIPT_BYTES))
            return start + file.read(_TRANSCRIPT_BYTES)
    return b""
