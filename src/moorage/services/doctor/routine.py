"""The check of a large store that reads only the sessions which have changed since the last one."""

from pathlib import Path

from msgspec import Struct

from moorage.core import times
from moorage.query import memos
from moorage.services import integrity
from moorage.store import members, parser_versions, session_stamps
from moorage.store.database import Database
from moorage.store.session_batches import ProgressCallback

_SMALL_STORE_BYTES = 20 * 10**6  # a full check of this takes about a second
_FULL_EVERY_MS = 30 * 86_400_000


class _Memo(Struct):
    """What the last check knew. It is saved only if that check found nothing."""

    parsers: dict[str, int]
    last_full_at: int
    stamps: set[int]


class Coverage(Struct):
    """The part of the store that a check did not read."""

    unchanged_sessions: int
    last_full_at: int


def check(
    database: Database, home: Path, on_progress: ProgressCallback, *, is_full: bool
) -> tuple[integrity.Report, Coverage | None]:
    """Check what is new, or else everything: if asked to, if that is quick or due, or if a problem was found before."""
    path = memos.path_of(home, database, "doctor")
    memo, now = memos.load(path, _Memo), times.now()
    with database.read() as transaction:
        members.refuse(transaction, "check the whole store")
        if database.size(transaction) < _SMALL_STORE_BYTES:
            path = memo = None
        stamps = session_stamps.of_all(transaction) if path else {}
    is_due = (
        memo is None or memo.parsers != parser_versions.current() or not 0 <= now - memo.last_full_at < _FULL_EVERY_MS
    )
    memos.save(path, None)  # a check that fails or is interrupted proves nothing
    coverage = None
    if memo is None or is_due or is_full:
        report = integrity.check(database, on_progress)
    else:
        changed = {key for key, stamp in stamps.items() if stamp not in memo.stamps}
        report = integrity.check_sessions(database, changed, on_progress)
        coverage = Coverage(len(stamps) - len(changed), memo.last_full_at)
    if not (report.problems or report.warnings):
        last_full_at = coverage.last_full_at if coverage else now
        memos.save(path, _Memo(parser_versions.current(), last_full_at, set(stamps.values())))
    return report, coverage
