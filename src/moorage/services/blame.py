"""Showing which session, entry and prompt each line of a file came from."""

import os
import re

from moorage.core.codec import replace_surrogates
from moorage.core.errors import InvalidInput, NotFound
from moorage.core.model import Filters
from moorage.core.redaction import mask_title
from moorage.core.text import count, one_line
from moorage.indexes import words
from moorage.platform import paths
from moorage.query.code.blame import blame
from moorage.query.code.repository import Repository
from moorage.render.digest.build import prose
from moorage.services import results
from moorage.services.code_results import Blame, BlamedLine
from moorage.store import entries, sessions
from moorage.store.database import Database, Transaction
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow

_PROMPT_CHARACTERS = 300
_PROMPTS_TRIED = 5


def blame_file(
    database: Database,
    target: str,
    *,
    folder: str = ".",
    within: str | None = None,
    visible: Filters | None = None,
    redacts: bool = False,
) -> Blame:
    """Trace the lines of FILE, FILE:LINE or FILE:FIRST-LAST.

    A file that is not `within` that folder is refused, and a session that is not `visible` counts as unknown.
    """
    path, first, last = _parse_target(folder, target)
    if within and not os.path.realpath(path).startswith(os.path.join(within, "")):
        raise InvalidInput(f"that file is not within {within}")
    words.catch_up_briefly(database)
    with database.read() as transaction:
        repository = Repository.of_file(transaction, path)
        relative_path = paths.with_slashes(os.path.relpath(paths.real(path), repository.top))
        origins = blame(repository, relative_path)
        if first > max(len(origins), 1):
            raise NotFound(f"{relative_path} has only {count(len(origins), 'line')}")
        allowed = None if visible is None else sessions.keys(transaction, visible)
        prompts = _PromptFinder(transaction, redacts)
        lines = []
        for number, origin in enumerate(origins[first - 1 : last], first):
            line = BlamedLine(number, origin.commit.id if origin.commit else None)
            line.text = replace_surrogates(origin.text.removesuffix("\r"))
            if origin.edit and (allowed is None or origin.edit.session.key in allowed):
                session, call = origin.edit.session, origin.edit.call
                line.session_id, line.agent, line.scope = session.id, session.agent, session.scope
                line.title = mask_title(session.title) if redacts else session.title
                line.seq, line.at = call.seq, results.time(call.at)
                line.prompt_seq, line.prompt = prompts.before(session, call.seq)
            lines.append(line)
    return Blame(replace_surrogates(relative_path), lines)


def _parse_target(folder: str, target: str) -> tuple[str, int, int | None]:
    """Return the full path, the first line and the last line that a target names."""
    if not target or "\0" in target:
        raise InvalidInput("name a file, as in src/cart.py or src/cart.py:10-20")
    path = os.path.abspath(os.path.join(folder, target))
    match = re.fullmatch(r"(.+):(\d{1,9})(?:[-,](\d{1,9}))?", path, re.ASCII | re.DOTALL)
    if not match or os.path.lexists(path):
        return path, 1, None
    first, last = int(match[2]), int(match[3] or match[2])
    if not 1 <= first <= last:
        raise InvalidInput("lines are counted from 1, and the first comes before the last, as in src/cart.py:10-20")
    return match[1], first, last


class _PromptFinder:
    def __init__(self, transaction: Transaction, redacts: bool) -> None:
        self._transaction = transaction
        self._reader = EventReader(transaction, redacts=redacts)
        self._found: dict[tuple[int, int], tuple[int | None, str | None]] = {}

    def before(self, session: SessionRow, seq: int) -> tuple[int | None, str | None]:
        """Return the seq and the text of the last prompt before an entry. A subagent's prompt is its task."""
        if (session.key, seq) not in self._found:
            self._found[session.key, seq] = self._find(session, seq)
        return self._found[session.key, seq]

    def _find(self, session: SessionRow, seq: int) -> tuple[int | None, str | None]:
        rows = entries.prompts_before(self._transaction, session.key, seq, _PROMPTS_TRIED)
        if not rows and session.parent_kind == "subagent":
            rows = entries.after(self._transaction, session.key, 0, 1, bookkeeping=False)
        for row in rows:
            if row.role != "assistant" and (said := prose(session, self._reader.event(session.agent, row).content)):
                return row.seq, one_line(said, _PROMPT_CHARACTERS)
        return None, None
