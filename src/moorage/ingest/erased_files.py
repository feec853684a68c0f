"""Deciding whether a sync may store a file whole, in part or not at all, in a store that has had erasures."""

from moorage.agents.base.parser import FileRole
from moorage.core.model import SessionName
from moorage.ingest.commit_thread import CommitThread
from moorage.ingest.erased_lines import Erasures, Mask, SourceFile
from moorage.ingest.generations import BlockReader
from moorage.ingest.parse import cursor_of
from moorage.ingest.source_files import Erased
from moorage.store import tombstones
from moorage.store.database import Database
from moorage.store.sources import Generation


class ErasedFiles:
    """Judges the files of one sync. A session's side files depend on its transcript, which has to come first."""

    def __init__(self, database: Database, commits: CommitThread) -> None:
        self._database = database
        self._commits = commits
        self._erasures = Erasures(database)
        self._is_whole: dict[SessionName, bool] = {}  # for the transcripts read so far, which may be uncommitted
        self._wholly_erased: set[SessionName] = set()  # their transcripts hold nothing but erased lines

    def mask(
        self,
        path: str,
        modified_at: int,
        role: FileRole,
        slot: str,
        read_blocks: BlockReader,
        stored: Generation | None,
    ) -> Mask | None:
        """Return the mask of a file with erased parts, or None if all of it may be stored.

        Raise Erased if none may.
        """
        source = SourceFile(self._commits.batch.machine, path, modified_at)
        with self._database.read() as transaction:
            if role.form != "lines" and tombstones.erased_among(transaction, role.session, [tombstones.of_slot(slot)]):
                raise Erased
            is_whole = self._is_whole.get(role.session, tombstones.has_unblanked_transcript(transaction, role.session))
            is_erased = is_whole is None and bool(tombstones.last_seqs(transaction, [role.session]))
        is_erased |= is_whole is None and role.session in self._wholly_erased
        # Titles and call logs among the side files repeat the conversation. A log is still read for its tokens.
        repeats = role.side is not None and role.form in ("lines", "document") and (is_erased or is_whole is False)
        if repeats and (is_erased or role.form == "document"):
            raise Erased
        if role.form != "lines":
            withheld = self._erasures.side_file(source, role, slot) if stored is None else None
            if withheld:
                self._commits.batch.withheld.append(withheld)
                raise Erased
            return None
        mask = self._erasures.build_mask(source, role, cursor_of(stored), read_blocks)
        if mask.withheld:
            self._commits.batch.withheld.append(mask.withheld)
        if mask.hides_any and not (mask.allowed or stored or repeats):
            self._wholly_erased.add(role.session)
            raise Erased
        is_partial = mask.hides_any or repeats or bool(stored and stored.is_partial)
        if role.side is None:
            self._is_whole[role.session] = not is_partial
        return mask if is_partial else None
