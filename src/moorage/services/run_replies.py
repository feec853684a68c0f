"""Reading what a run's agent said at the end of its last turn."""

import time

from moorage.core.errors import MoorageError
from moorage.query.session_names import SessionRef, candidates
from moorage.runs import transcript_sync
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor
from moorage.store.events import Selection, read

_LAST_ENTRIES = 30
_WRITING_SECONDS = 2  # an agent can report the end of a turn before it has written the turn's last lines


def last_reply(supervisor: Supervisor, run: Run) -> str | None:
    """Return the text that ended the run's last turn, or None if that turn ended without any, or is not stored."""
    deadline = time.monotonic() + _WRITING_SECONDS
    while run.session_id and run.is_local:
        try:
            is_final, text = _last_words(supervisor, run, run.session_id)
        except MoorageError as error:
            supervisor.notify(f"cannot read the reply of {run}: {error.message}")
            break
        if is_final or time.monotonic() > deadline:
            return text
        time.sleep(0.1)
    return None


def _last_words(supervisor: Supervisor, run: Run, session_id: str) -> tuple[bool, str | None]:
    """Return whether the session ends where a turn does, and the reply that it ends with."""
    with transcript_sync.current_history(supervisor, run) as database, database.read() as transaction:
        session = run.session_among(candidates(transaction, SessionRef(session_id, "id", run.agent)))
        events = list(read(transaction, session, Selection(_LAST_ENTRIES))) if session else []
    said = [event.content for event in events if event.content and event.content.role in ("user", "assistant", "tool")]
    texts: list[str] = []
    for content in reversed(said):
        if content.role != "assistant" or any(part.kind == "call" for part in content.parts):
            break
        texts[:0] = [part.text for part in content.parts if part.kind == "text"]
    return bool(texts) or not said, "\n\n".join(texts) or None
