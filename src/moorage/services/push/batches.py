"""Making the next parcel of a session, from how far its copy has got."""

import os
from itertools import groupby

from msgspec.structs import replace

from moorage.core import redaction, secret_patterns
from moorage.core.model import Reply, derived_id
from moorage.formats.values import digest
from moorage.ingest.parse import cursor_of
from moorage.store import blocks, entries, ledger, payloads, projects, push_source, redacted_blocks, sources
from moorage.store.blocks import BLOCK_BYTES, RangeReader
from moorage.store.database import Transaction
from moorage.store.events import EventReader
from moorage.store.push_batch import CopyProgress, EntryColumns, File, PushBatch, PushedCopy, SentEntry, salt_of
from moorage.store.sessions import SessionRow
from moorage.store.sources import Generation
from moorage.store.words import fold

BUDGET = 8 * 2**20  # bytes in one transaction: it bounds memory, what is lost with a connection, and others' wait
_ENTRIES_AT_ONCE = 500
_ROW_WEIGHT = 200


class Packer:
    def __init__(self, source: str, user: str, machine: str, *, redacts: bool) -> None:
        self._source, self._user, self._machine, self._redacts = source, user, machine, redacts
        self._salt, self._store_salt = salt_of(f"user {user}"), salt_of(f"store {source}")
        self._packer = blocks.Packer()

    def stamp(self, row: SessionRow, *more: object) -> int:
        return digest(ascii((row, more, self._user, self._redacts)))

    def salted(self, reply: Reply, *, is_the_librarys: bool) -> Reply:
        """The library's replies are numbered within their store."""
        return replace(reply, key=reply.key ^ (self._store_salt if is_the_librarys else self._salt))

    def name(self, row: SessionRow) -> tuple[str, str, str]:
        """Its id, agent and scope on the team's store."""
        # Programs choose their ids, so two stores can each have a "chat-1" of their own.
        scope = f"{row.scope}#{self._source[:8]}" if row.kept_by == "library" else row.scope
        return row.id, row.agent, self._pusher(row) + f"/{scope}" * bool(scope)

    def hashed_names(self, row: SessionRow) -> list[int]:
        """By which a team's store knows one that was erased there, from whichever store it comes; the current first."""
        made = row.created_at if row.kept_by == "library" else None  # a program may use an id again
        return [digest(ascii((id, *self.name(row)[1:], made))) for id in (row.id, row.former_id) if id]

    def parcel(
        self,
        transaction: Transaction,
        row: SessionRow,
        stamp: int,
        copy: PushedCopy | None,
        before: CopyProgress | None,
        *,
        is_ours: bool,
    ) -> PushBatch:
        version = before.version if before else 0
        goes_on = before is not None and is_ours and before.is_redacted == self._redacts
        if before and before.reading != push_source.parse_signature(transaction, row.key, before.last_seq):
            goes_on = False
        reached = replace(before) if before and goes_on else CopyProgress(self._redacts)
        reached.version, reached.pinned = version + 1, row.pinned
        name, columns = self.hashed_names(row)[0], self._columns(transaction, row)
        parcel = PushBatch(row.key, name, columns, copy, version, reached, not goes_on, weight=10 * _ROW_WEIGHT)
        if reached.last_seq and push_source.entry_counts(transaction, row.key, reached.last_seq) != reached.shape:
            parcel.remaining_entries = push_source.copied_by_seq(transaction, row.key, reached.last_seq)
        if self._add_files(transaction, row, parcel) and self._add_entries(transaction, row, parcel):
            self._add_ledger(transaction, row, parcel)
            parcel.stamp = stamp
        reached.shape = push_source.entry_counts(transaction, row.key, reached.last_seq)
        reached.reading = push_source.parse_signature(transaction, row.key, reached.last_seq)
        return parcel

    def _pusher(self, row: SessionRow) -> str:
        return f"{self._user}@{row.machine or self._machine}"

    def _columns(self, transaction: Transaction, row: SessionRow) -> dict[str, object]:
        place = projects.of_sessions(transaction, [row.key]).get(row.key)
        same = ("former_id", "cwd", "project", "created_at", "updated_at", "modified_at", "last_seq", "event_count")
        related = ("parent_id", "parent_kind", "base_id", "base_bytes")
        return {
            **dict(zip(("id", "agent", "scope"), self.name(row), strict=True)),
            "owner": self._user,
            "machine": row.machine or self._machine,
            "pusher": self._pusher(row),
            "title": redaction.mask_title(row.title) if self._redacts else row.title,
            "is_redacted": int(self._redacts),
            **{name: getattr(place, name, None) for name in ("checkout", "remote", "likely_remote")},
            **{name: getattr(row, name) for name in (*same, *related)},
        }

    def _add_files(self, transaction: Transaction, row: SessionRow, parcel: PushBatch) -> bool:
        """Returns whether all of them fitted. A compressed original could not be masked, and its content is there."""
        sizes = parcel.reached.sizes = dict(parcel.reached.sizes)
        for kept in (each for slot in sources.of_session(transaction, row.key).values() for each in slot):
            parcel.generations[kept.key] = kept.slot, kept.number
            sent, then = sizes.get(name := os.fsencode(f"{kept.number} {kept.slot}"), (0, -1))
            if then == kept.size or sources.Original.from_slot(kept.slot):
                continue
            if parcel.weight >= BUDGET:
                return False
            size = self._settled_size(kept)
            file = self._file(
                transaction,
                replace(kept, size=size),
                max(sent - secret_patterns.MAX_SECRET_BYTES, 0) // BLOCK_BYTES,
                parcel,
            )
            parcel.files.append(file)
            sizes[name] = file.generation.size, kept.size if file.generation.size == size else -1
            if file.generation.size < size:
                return False
        return True

    def _settled_size(self, kept: Generation) -> int:
        """A half-written line could end in too little of a credential to be known."""
        if not self._redacts or kept.form != "lines":
            return kept.size
        return min(cursor_of(kept).position.offset, kept.size)

    def _file(self, transaction: Transaction, kept: Generation, first: int, parcel: PushBatch) -> File:
        file = File(kept, [])
        spans = RangeReader(transaction, blanks_damage=True)
        for number, (_, data, own) in enumerate(redacted_blocks.windows(spans, kept.key, kept.size, first), first):
            if parcel.weight >= BUDGET and number > first + 1:
                file.generation = replace(kept, size=number * BLOCK_BYTES, is_partial=1)
                break
            file.blocks.append(self._packer.pack(number, (redaction.mask(data) if self._redacts else data)[own], None))
            parcel.weight += len(file.blocks[-1].data) + _ROW_WEIGHT
        return file

    def _add_entries(self, transaction: Transaction, row: SessionRow, parcel: PushBatch) -> bool:
        reader, reached = EventReader(transaction, redacts=self._redacts), parcel.reached
        quotes = entries.quotes(transaction, row.key, reached.last_seq)
        while found := entries.after(transaction, row.key, reached.last_seq, _ENTRIES_AT_ONCE, bookkeeping=True):
            for e in found:
                if parcel.weight >= BUDGET:
                    return False
                is_line = e.fingerprint is not None
                event = reader.event(row.agent, e) if e.role or e.flags or not is_line else None
                body = payloads.pack(event.payload) if event and not is_line else None
                fingerprint = None if e.fingerprint is None else e.fingerprint ^ self._salt
                entry_id = e.id or (derived_id(e.fingerprint) if e.role and e.fingerprint is not None else None)
                columns = (e.seq, entry_id, e.parent_id, e.kind, e.role, e.at, e.flags, 0 if is_line else e.copied)
                words = fold(event.text) if event else ""
                line = (fingerprint, e.start, e.length, quotes[e.seq] ^ self._salt if e.seq in quotes else None)
                parcel.entries.append(SentEntry(EntryColumns(*columns, *line), e.generation, body, words))
                parcel.weight += (
                    _ROW_WEIGHT + len(words) + (sum(map(len, [body.body, *(body.blobs or {}).values()])) if body else 0)
                )
                reached.last_seq = e.seq
        return True

    def _add_ledger(self, transaction: Transaction, row: SessionRow, parcel: PushBatch) -> None:
        replies = ledger.of_session(transaction, row.key)
        salted = (self.salted(reply, is_the_librarys=reply.seq is not None) for reply in replies)
        periods = {period: list(rows) for period, rows in groupby(salted, lambda each: (each.at or 0) // ledger.PERIOD)}
        before = parcel.reached.periods
        now = parcel.reached.periods = {period: digest(ascii(rows)) for period, rows in periods.items()}
        parcel.periods = {each: periods.get(each, []) for each in before | now if before.get(each) != now.get(each)}
