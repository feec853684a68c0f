"""A `ConversationStore` for Pydantic AI."""

import asyncio
import dataclasses
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypeVar

from msgspec import msgpack

from moorage.adapters._directory import SessionDirectory
from moorage.adapters._extras import needing
from moorage.adapters._progress import Progress
from moorage.core.model import Reply
from moorage.formats import values
from moorage.formats.usage import sdk_reply
from moorage.library import AsyncStore, Store, arguments
from moorage.library.editor import SessionEditor
from moorage.store import library_sessions, library_writes, payloads, tags, tree
from moorage.store.database import Transaction

with needing("pydantic-ai"):
    from pydantic import TypeAdapter
    from pydantic_ai.conversation_store import (
        ConversationConflict,
        ConversationDetails,
        ConversationEntry,
        ConversationRecord,
        ConversationStore,
    )
    from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse

__all__ = ["MoorageConversationStore"]

_T = TypeVar("_T")
_RECORD = TypeAdapter(ConversationRecord)


class MoorageConversationStore(ConversationStore):
    """Each conversation is a session. `delete` erases it, and leaves its forks whole."""

    def __init__(self, store: Store | AsyncStore, *, user: str | None = None) -> None:
        self._shelf = SessionDirectory("pydantic-ai", store, user)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return await self._reading(lambda transaction: self._record(transaction, conversation_id))

    async def read_records(self, *, scope: str | None = None, limit: int | None = None) -> Sequence[ConversationRecord]:
        def newest(transaction: Transaction) -> list[ConversationRecord]:
            labels = [msgpack.decode(tag.body) for tag in sorted(self._shelf.under(transaction))]
            wanted = [label for label in labels if scope in (None, label[0])]
            wanted.sort(key=lambda label: label[1], reverse=True)
            return [_RECORD.validate_json(label[2]) for label in wanted[:limit]]

        return await self._reading(newest)

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        name = record.conversation_id
        dumped = ModelMessagesTypeAdapter.dump_python([entry.message for entry in new_entries], mode="json")
        base = new_entries[0].parent_id if new_entries else record.head_id

        def write(edit: SessionEditor) -> None:
            stored = self._record(edit.transaction, name)
            if (stored and stored.revision) != expected_revision:
                raise ConversationConflict(name)
            if not stored and base:  # a fork, which the SDK gives no title
                edit.write(library_writes.Describe({"title": None}))
            for entry, payload in zip(new_entries, dumped, strict=True):
                _move_tip(edit, entry.parent_id, name)
                usage = self._unbilled(edit, entry.message) if isinstance(entry.message, ModelResponse) else None
                edit.append(payload, id=arguments.entry_id(entry.id), usage=usage)
            _move_tip(edit, record.head_id, name)
            ids = [entry.id for entry in new_entries] if stored else tree.ids(edit.transaction, edit.head.key)
            tags.put(edit.transaction, edit.head.key, {self._shelf.tag("entry", each): None for each in ids})
            self._keep(
                edit, dataclasses.replace(record, title=stored.title, metadata=stored.metadata) if stored else record
            )

        def origin(transaction: Transaction) -> tuple[int, int] | None:
            return self._locate(transaction, base, record.forked_from) if base else None

        await asyncio.to_thread(self._shelf.change_or_start, (name,), write, forks_from=origin)

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        def write(edit: SessionEditor) -> ConversationRecord:
            stored = self._expected(edit.transaction, conversation_id, expected_revision)
            if any(getattr(stored, field) != value for field, value in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            if "title" in details and details["title"] is None:
                edit.write(library_writes.Describe({"user_title": None}))
            self._keep(edit, changed := dataclasses.replace(stored, **details))
            return changed

        if (record := await asyncio.to_thread(self._shelf.change, (conversation_id,), write)) is None:
            raise ConversationConflict(conversation_id)
        return record

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        def check(transaction: Transaction) -> None:
            self._expected(transaction, conversation_id, expected_revision)

        if not await asyncio.to_thread(self._shelf.erase, (conversation_id,), check):
            raise ConversationConflict(conversation_id)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        def history(transaction: Transaction) -> list[ConversationEntry]:
            if head_id is None or limit == 0:
                return []
            if (found := self._locate(transaction, head_id)) is None:
                raise KeyError(head_id)
            path = tree.runs(transaction, library_sessions.load(transaction, found[0]), found[1])
            scan = tree.scan(transaction, found[0], path, tree.WHOLE, kinds=["message"], expected=limit or 2**62)
            rows, decode = list(islice(scan, limit))[::-1], payloads.decoder(transaction)
            said = ModelMessagesTypeAdapter.validate_python([decode(row.body) for row in rows])
            return [
                ConversationEntry(id=row.id, parent_id=row.parent_id, message=each)
                for row, each in zip(rows, said, strict=True)
            ]

        return await self._reading(history)

    async def _reading(self, work: Callable[[Transaction], _T]) -> _T:
        return await asyncio.to_thread(self._shelf.core.read, work)

    def _record(self, transaction: Transaction, name: str) -> ConversationRecord | None:
        label = tags.get(transaction, self._shelf.label((name,)))
        return _RECORD.validate_json(msgpack.decode(label.body)[2]) if label and label.body else None

    def _expected(self, transaction: Transaction, name: str, revision: str) -> ConversationRecord:
        if (stored := self._record(transaction, name)) is None or stored.revision != revision:
            raise ConversationConflict(name)
        return stored

    def _keep(self, edit: SessionEditor, record: ConversationRecord) -> None:
        label: list[Any] = [record.scope, record.updated_at.timestamp(), _RECORD.dump_json(record)]
        tags.put(edit.transaction, edit.head.key, {self._shelf.label((record.conversation_id,)): msgpack.encode(label)})
        if (title := values.title(record.title)) and title != library_sessions.card(
            edit.transaction, edit.head.key
        ).title:
            edit.write(library_writes.Describe({"user_title": title}))

    def _unbilled(self, edit: SessionEditor, said: ModelResponse) -> Reply | None:
        """A history that is saved with an edit has each later reply in a new entry."""
        about = said.timestamp.timestamp(), said.provider_response_id, said.usage.input_tokens, said.usage.output_tokens
        if (billed := Progress(self._shelf, about)).read(edit.transaction):
            return None
        billed.write(edit.transaction, 1)
        return sdk_reply(said.usage, said.model_name, said.provider_name)

    def _locate(self, transaction: Transaction, entry_id: str, likely: str | None = None) -> tuple[int, int] | None:
        """A session that has the entry, and its seq there."""
        holders = [tag.session for tag in tags.under(transaction, self._shelf.tag("entry", entry_id))]
        if not holders:
            return None
        named = None if likely is None else self._shelf.find(transaction, (likely,))
        key = named if named is not None and named in holders else holders[0]
        return key, tree.seq_of(transaction, library_sessions.load(transaction, key), entry_id)


def _move_tip(edit: SessionEditor, to: str | None, name: str) -> None:
    if to is not None and not tree.with_ids(edit.transaction, edit.head, [to], "e.seq"):
        raise ConversationConflict(name)
    edit.move_tip(to)
