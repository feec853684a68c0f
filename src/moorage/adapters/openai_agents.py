"""A `Session` for the OpenAI Agents SDK."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, islice, takewhile
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from moorage.adapters._directory import Name, SessionDirectory
from moorage.adapters._extras import needing
from moorage.adapters._progress import Progress
from moorage.adapters._sdk_database import snapshot
from moorage.core import times
from moorage.formats.usage import sdk_reply
from moorage.formats.values import as_dict
from moorage.library import AsyncStore, Store
from moorage.library.editor import SessionEditor
from moorage.store import library_sessions, library_writes, payloads, tags, tree
from moorage.store.database import Row, Transaction
from moorage.store.library_sessions import Head, SessionInfo
from moorage.store.tags import as_id

with needing("openai-agents"):
    from agents import RunContextWrapper, TResponseInputItem
    from agents.memory.session import SessionABC, await_session_mutation
    from agents.memory.session_settings import SessionSettings, coerce_session_settings, resolve_session_limit
    from agents.usage import RequestUsage

__all__ = ["MoorageSession", "copy_from_sqlite"]

_T = TypeVar("_T")
_Run = RunContextWrapper[Any] | None
_SDK = "openai-agents"
_BILLED = f"{_SDK}/billed"
_IS_BILLED, _RUNS_REMEMBERED = "_moorage_is_billed", 100
_ALL = 2**62
_OURS = (None, _SDK)


class _SharedShelf(SessionDirectory):
    """This SDK's history is the library's own context, so a program can use both on one session."""

    def find(self, transaction: Transaction, name: Name) -> int | None:
        key = super().find(transaction, name)
        return None if key is None else library_sessions.latest(transaction, key).key

    def _has_moved_on(self, transaction: Transaction, head: Head) -> bool:
        return head.end_reason is not None and library_sessions.latest(transaction, head.key).key != head.key

    def _taken_up(self, transaction: Transaction, key: int) -> int | None:
        return library_sessions.latest(transaction, key).key

    def card(self, transaction: Transaction, name: Name) -> SessionInfo | None:
        """Also find a session that the program made, and that the SDK has yet to write to."""
        if found := super().card(transaction, name):
            return found
        for card in library_sessions.with_id(transaction, name[-1]) if as_id(name[-1]) == name[-1] else ():
            if (
                card.owner == self.user
                and card.agent == library_sessions.LIBRARY
                and tags.sdk_of(transaction, card.key) in _OURS
            ):
                return library_sessions.latest(transaction, card.key)
        return None


class MoorageSession(SessionABC):
    """In place of `SQLiteSession`.

    The SDK hands a session its tokens but not the model's name, so name the `model` to have them priced. With
    `keep_history`, `clear_session` only moves the tip, as `pop_item` does; otherwise it erases the session.
    """

    def __init__(
        self,
        session_id: str,
        store: Store | AsyncStore,
        *,
        user: str | None = None,
        model: str | None = None,
        keep_history: bool = False,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings = coerce_session_settings(session_settings or SessionSettings())
        self._shelf, self._model, self._keeps_history = _SharedShelf(_SDK, store, user), model, keep_history
        self._passed: WeakKeyDictionary[RunContextWrapper[Any], int] = WeakKeyDictionary()  # requests, of each run

    # The SDK passes `wrapper`, which holds the run's usage, only if all four of these take it.
    async def get_items(self, limit: int | None = None, *, wrapper: _Run = None) -> list[TResponseInputItem]:
        if wrapper:  # a run starts so; an agent that is another's tool starts with that one's requests
            self._passed.setdefault(wrapper, len(wrapper.usage.request_usage_entries))
        window, most = self._take_history_window(), resolve_session_limit(limit, self.session_settings)
        if window is not None:
            window.limit = most
        return await asyncio.to_thread(
            self._shelf.core.read, partial(self._last, _ALL if most is None or most < 0 else most)
        )

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: _Run = None) -> None:
        plain = [item for item in json.loads(json.dumps(items)) if item is not None]

        requests = list(wrapper.usage.request_usage_entries) if wrapper else []

        def add(edit: SessionEditor) -> list[RequestUsage]:
            for item in plain:
                edit.append(item)
            return self._bill(edit, requests, self._passed.get(wrapper), plain) if wrapper else []

        def commit() -> None:
            for request in self._shelf.change_or_start(self._name, add):
                setattr(request, _IS_BILLED, True)  # nested runs share these, whatever their sessions
            if wrapper:
                self._passed[wrapper] = len(requests)

        if plain:
            await _settled(commit)

    async def pop_item(self, *, wrapper: _Run = None) -> TResponseInputItem | None:
        def pop(edit: SessionEditor) -> TResponseInputItem | None:
            rows, decode = _newest(edit.transaction, edit.head, 2), payloads.decoder(edit.transaction)
            if (row := next(rows, None)) is None:
                return None
            seq, kind, body, parent_id = row.seq, row.kind, row.body, row.parent_id
            summary = _summary_after(edit.transaction, edit.head, seq)
            edit.move_tip(None if kind == "compaction" else parent_id)
            if summary:
                edit.add_summary(decode(summary.body), summary.covers)
            item: TResponseInputItem = decode(body)
            return item

        return await _settled(lambda: self._shelf.change(self._name, pop))

    async def clear_session(self, *, wrapper: _Run = None) -> None:
        if self._keeps_history:
            await _settled(lambda: self._shelf.change(self._name, lambda edit: edit.move_tip(None)))
        else:
            await _settled(lambda: self._shelf.erase(self._name))

    def close(self) -> None:
        """As `SQLiteSession` has. The store is the caller's to close."""

    @property
    def _name(self) -> tuple[str]:
        return (str(self.session_id),)

    def _last(self, most: int, transaction: Transaction) -> list[TResponseInputItem]:
        if (card := self._shelf.card(transaction, self._name)) is None:
            return []
        rows, decode = (
            _newest(transaction, library_sessions.load(transaction, card.key), most),
            payloads.decoder(transaction),
        )
        return [decode(row.body) for row in islice(rows, most)][::-1]

    def _bill(
        self, edit: SessionEditor, requests: list[RequestUsage], passed: int | None, items: list[Any]
    ) -> list[RequestUsage]:
        """A run that was resumed from a saved state brings back requests that were billed before it was saved."""
        counts, runs = [[each.input_tokens, each.output_tokens] for each in requests], edit.get(_BILLED) or []
        if passed is None:
            passed = max((len(earlier) for earlier in runs if counts[: len(earlier)] == earlier), default=0)
        new = [request for request in requests[passed:] if not hasattr(request, _IS_BILLED)]
        named = (as_dict(as_dict(item).get("provider_data")).get("model") for item in items)
        model = next(filter(None, named), self._model)
        for usage in filter(None, (sdk_reply(request, model) for request in new)):
            edit.write(library_writes.Bill(usage))
        if len(requests) > passed:
            edit.set(_BILLED, [*(each for each in runs if each != counts[:passed]), counts][-_RUNS_REMEMBERED:])
        return new


def copy_from_sqlite(
    path: str | os.PathLike[str], store: Store | AsyncStore, *, user: str | None = None, table: str = "agent_messages"
) -> int:
    """Copy in the sessions of an `SQLiteSession`'s file, and return how many items were new. It can be repeated."""
    shelf, added = _SharedShelf(_SDK, store, user), 0
    quoted = table.replace('"', '""')
    sql = f'SELECT session_id, id, message_data, created_at FROM "{quoted}" ORDER BY session_id, id'
    with snapshot(path, shelf, "an SQLiteSession") as source:
        for session_id, group in groupby(source.execute(sql), key=lambda row: row.seq):
            rows = list(group)
            progress = Progress(shelf, rows[0])  # not by the file's path, which another file can take
            if rows[-1][1] > shelf.core.read(progress.read):
                copy = partial(_copy, progress, rows)
                added += shelf.change_or_start((str(session_id),), copy, at=times.from_record(rows[0][3]))
    return added


def _copy(progress: Progress, rows: list[Row], edit: SessionEditor) -> int:
    done, added = progress.read(edit.transaction), 0
    for _, number, data, written in rows:
        if number > done and (item := _item(data)) is not None:
            edit.draft.at = times.from_record(written) or edit.draft.at
            edit.append(item)
            added += 1
    progress.write(edit.transaction, max(done, rows[-1][1]))
    return added


def _item(data: Any) -> Any:
    """None for a row that `SQLiteSession` would pass over."""
    try:
        return json.loads(data)
    except (ValueError, TypeError):
        return None


def _newest(transaction: Transaction, head: Head, expected: int) -> Iterator[tree.TreeEntry]:
    """Yield the messages from the tip back. The latest summary comes last, in the place of those that it covers."""
    summary = None
    for row in _scan(transaction, head, expected):
        if summary and row.seq <= summary.covers:
            break
        if row.kind == "message":
            yield row
        else:
            summary = summary or row
    if summary:
        yield summary


def _summary_after(transaction: Transaction, head: Head, seq: int) -> tree.TreeEntry | None:
    later = takewhile(lambda row: row.seq > seq, _scan(transaction, head, 2))
    return next((row for row in later if row.kind == "compaction"), None)


def _scan(transaction: Transaction, head: Head, expected: int) -> Iterator[tree.TreeEntry]:
    path = tree.runs(transaction, head, head.tip)
    return tree.scan(transaction, head.key, path, tree.WHOLE, kinds=["message", "compaction"], expected=expected)


async def _settled(work: Callable[[], _T]) -> _T:
    return await await_session_mutation(asyncio.to_thread(work))
