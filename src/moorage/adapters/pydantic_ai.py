"""A `ConversationStore` for Pydantic AI."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar, Unpack

from msgspec import msgpack

from moorage.adapters._directory import SessionDirectory
from moorage.adapters._extras import requiring_extra
from moorage.adapters._progress import Progress
from moorage.adapters.turns import Turn, TurnOptions
from moorage.core.model import Reply
from moorage.formats import values
from moorage.formats.usage import sdk_reply
from moorage.library import AsyncStore, Store, arguments, threads
from moorage.library.editor import SessionEditor
from moorage.store import library_sessions, library_writes, payloads, tags, tree
from moorage.store.database import Transaction

with requiring_extra("pydantic-ai"):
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
    """A Pydantic AI store in which each conversation is a session. `delete` erases it, and leaves its forks whole."""

    def __init__(self, store: Store | AsyncStore, *, user: str | None = None) -> None:
        self._directory = SessionDirectory("pydantic-ai", store, user)

    def turn(self, conversation_id: str, **options: Unpack[TurnOptions]) -> Turn:
        """Return a turn of a conversation. Run the agent in its `with` or `async with` block."""
        create = partial(self._directory.change_or_start, (conversation_id,), lambda editor: None)
        return Turn(self._directory, (conversation_id,), create, **options)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return await self._read_on_thread(lambda transaction: self._record(transaction, conversation_id))

    async def read_records(self, *, scope: str | None = None, limit: int | None = None) -> Sequence[ConversationRecord]:
        def newest(transaction: Transaction) -> list[ConversationRecord]:
            labels = [msgpack.decode(tag.body) for tag in sorted(self._directory.under(transaction)) if tag.body]
            wanted = [label for label in labels if scope in (None, label[0])]
            wanted.sort(key=lambda label: label[1], reverse=True)
            return [_RECORD.validate_json(label[2]) for label in wanted[:limit]]

        return await self._read_on_thread(newest)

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

        def write(editor: SessionEditor) -> None:
            stored = self._record(editor.transaction, name)
            if (stored and stored.revision) != expected_revision:
                raise ConversationConflict(name)
            if not stored and base:  # a fork, which the SDK gives no title
                editor.write(library_writes.SetDetails({"title": None}))
            for entry, payload in zip(new_entries, dumped, strict=True):
                _move_tip(editor, entry.parent_id, name)
                usage = self._unbilled(editor, entry.message) if isinstance(entry.message, ModelResponse) else None
                editor.append(payload, id=arguments.entry_id(entry.id), usage=usage)
            _move_tip(editor, record.head_id, name)
            ids = [entry.id for entry in new_entries] if stored else tree.ids(editor.transaction, editor.head.key)
            tags.put(
                editor.transaction, editor.head.key, {self._directory.tag("entry", entry_id): None for entry_id in ids}
            )
            self._save_record(
                editor, dataclasses.replace(record, title=stored.title, metadata=stored.metadata) if stored else record
            )

        def origin(transaction: Transaction) -> tuple[int, int] | None:
            return self._locate(transaction, base, record.forked_from) if base else None

        await threads.without_waiting(lambda: self._directory.change_or_start((name,), write, forks_from=origin))

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        def write(editor: SessionEditor) -> ConversationRecord:
            stored = self._record_at_revision(editor.transaction, conversation_id, expected_revision)
            if any(getattr(stored, field) != value for field, value in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            if "title" in details and details["title"] is None:
                editor.write(library_writes.SetDetails({"user_title": None}))
            changed = dataclasses.replace(stored, **details)
            self._save_record(editor, changed)
            return changed

        if (
            record := await threads.without_waiting(
                lambda: self._directory.change((conversation_id,), write, is_upkeep=True)
            )
        ) is None:
            raise ConversationConflict(conversation_id)
        return record

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        def check(transaction: Transaction) -> None:
            self._record_at_revision(transaction, conversation_id, expected_revision)

        if not await threads.without_waiting(
            lambda: self._directory.erase((conversation_id,), check), threads.ERASURES
        ):
            raise ConversationConflict(conversation_id)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        def history(transaction: Transaction) -> list[ConversationEntry]:
            if head_id is None or limit == 0:
                return []
            if (location := self._locate(transaction, head_id)) is None:
                raise KeyError(head_id)
            session, seq = location
            path = tree.spans(transaction, library_sessions.load(transaction, session), seq)
            scan = tree.scan(transaction, session, path, tree.WHOLE, kinds=["message"], expected=limit or 2**62)
            rows, decode = list(islice(scan, limit))[::-1], payloads.decoder(transaction)
            messages = ModelMessagesTypeAdapter.validate_python([decode(row.body) for row in rows])
            return [
                ConversationEntry(id=row.id, parent_id=row.parent_id, message=message)
                for row, message in zip(rows, messages, strict=True)
            ]

        return await self._read_on_thread(history)

    async def _read_on_thread(self, work: Callable[[Transaction], _T]) -> _T:
        return await threads.read(lambda: self._directory.core.read(work))

    def _record(self, transaction: Transaction, name: str) -> ConversationRecord | None:
        label = tags.get(transaction, self._directory.label((name,)))
        return _RECORD.validate_json(msgpack.decode(label.body)[2]) if label and label.body else None

    def _record_at_revision(self, transaction: Transaction, name: str, revision: str) -> ConversationRecord:
        stored = self._record(transaction, name)
        if stored is None or stored.revision != revision:
            raise ConversationConflict(name)
        return stored

    def _save_record(self, editor: SessionEditor, record: ConversationRecord) -> None:
        label: list[Any] = [record.scope, record.updated_at.timestamp(), _RECORD.dump_json(record)]
        tags.put(
            editor.transaction,
            editor.head.key,
            {self._directory.label((record.conversation_id,)): msgpack.encode(label)},
        )
        title = values.title(record.title)
        if title and title != library_sessions.load_info(editor.transaction, editor.head.key).title:
            editor.write(library_writes.SetDetails({"user_title": title}))

    def _unbilled(self, editor: SessionEditor, response: ModelResponse) -> Reply | None:
        """Return a reply's tokens, unless they were billed already, as when an edited history is saved."""
        identity = (
            response.timestamp.timestamp(),
            response.provider_response_id,
            response.usage.input_tokens,
            response.usage.output_tokens,
        )
        billed = Progress(self._directory, identity)
        if billed.read(editor.transaction):
            return None
        billed.write(editor.transaction, 1)
        return sdk_reply(response.usage, response.model_name, response.provider_name)

    def _locate(self, transaction: Transaction, entry_id: str, likely: str | None = None) -> tuple[int, int] | None:
        """Return a session that has the entry, preferring the conversation `likely`, and the entry's seq there."""
        sessions = [tag.session for tag in tags.under(transaction, self._directory.tag("entry", entry_id))]
        if not sessions:
            return None
        preferred = None if likely is None else self._directory.find(transaction, (likely,))
        key = preferred if preferred is not None and preferred in sessions else sessions[0]
        return key, tree.seq_of(transaction, library_sessions.load(transaction, key), entry_id)


def _move_tip(editor: SessionEditor, to: str | None, name: str) -> None:
    if to is not None and not tree.with_ids(editor.transaction, editor.head, [to], "e.seq"):
        raise ConversationConflict(name)
    editor.move_tip(to)
