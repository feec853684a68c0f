"""A `Session` for the OpenAI Agents SDK."""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, islice, takewhile
from typing import Any, TypeVar, Unpack
from weakref import WeakKeyDictionary, WeakSet

from moorage.adapters._directory import Name, SessionDirectory, erased_under_way
from moorage.adapters._extras import requiring_extra
from moorage.adapters._progress import Progress
from moorage.adapters._sdk_database import snapshot
from moorage.adapters.turns import Turn, TurnOptions
from moorage.core import times
from moorage.formats.usage import sdk_reply
from moorage.formats.values import as_dict
from moorage.library import AsyncStore, Store, threads
from moorage.library.editor import SessionEditor
from moorage.store import library_sessions, library_writes, payloads, tags, tree
from moorage.store.database import Row, Transaction
from moorage.store.library_sessions import Head, SessionInfo
from moorage.store.tags import as_id

with requiring_extra("openai-agents"):
    from agents import RunContextWrapper, TResponseInputItem
    from agents.memory.session import SessionABC, await_session_mutation
    from agents.memory.session_settings import SessionSettings, coerce_session_settings, resolve_session_limit
    from agents.usage import RequestUsage

__all__ = ["MoorageSession", "copy_from_sqlite"]

_T = TypeVar("_T")
_RunContext = RunContextWrapper[object] | None
_SDK = "openai-agents"
_BILLED = f"{_SDK}/billed"
_IS_BILLED, _RUNS_REMEMBERED = "_moorage_is_billed", 100
_ALL = 2**62
_OURS = (None, _SDK)


class _SharedDirectory(SessionDirectory):
    """A directory whose sessions the program can also use, since this SDK's history is the library's own context."""

    def find(self, transaction: Transaction, name: Name) -> int | None:
        key = super().find(transaction, name)
        return None if key is None else library_sessions.latest(transaction, key).key

    def key_space(self, name: Name) -> str:
        return _SDK  # a key counts under each id that leads to the conversation

    def shared_lineage(self, transaction: Transaction, session: int) -> int | None:
        return library_sessions.load(transaction, session).lineage or session

    def _was_rotated(self, transaction: Transaction, head: Head) -> bool:
        return head.end_reason is not None and library_sessions.latest(transaction, head.key).key != head.key

    def _adopt(self, transaction: Transaction, key: int) -> int | None:
        return library_sessions.latest(transaction, key).key

    def find_info(self, transaction: Transaction, name: Name) -> SessionInfo | None:
        """Find a session by its label, or else one that the program made and the SDK has yet to write to."""
        if tagged := super().find_info(transaction, name):
            return tagged
        for info in library_sessions.with_id(transaction, name[-1]) if as_id(name[-1]) == name[-1] else ():
            if (
                info.owner == self.user
                and info.agent == library_sessions.LIBRARY
                and tags.sdk_of(transaction, info.key) in _OURS
            ):
                return library_sessions.latest(transaction, info.key)
        return None


class MoorageSession(SessionABC):
    """A replacement for the SDK's `SQLiteSession`.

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
        session_settings: SessionSettings | dict[str, object] | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings = coerce_session_settings(session_settings or SessionSettings())
        self._directory = _SharedDirectory(_SDK, store, user)
        self._model = model
        self._keeps_history = keep_history
        # How many requests of each run need no more billing.
        self._accounted: WeakKeyDictionary[RunContextWrapper[object], int] = WeakKeyDictionary()
        self._runs_with_history: WeakSet[RunContextWrapper[object]] = WeakSet()  # they must not create the session

    def turn(self, **options: Unpack[TurnOptions]) -> Turn:
        """Return a turn of this session. Call `Runner.run` in its `async with` block."""
        create = partial(self._directory.change_or_start, self._name, lambda editor: None)
        return Turn(self._directory, self._name, create, **options)

    # The SDK passes `wrapper`, which holds the run's usage, only if all four of these take it.
    async def get_items(self, limit: int | None = None, *, wrapper: _RunContext = None) -> list[TResponseInputItem]:
        if wrapper:  # a run starts with this call; an agent used as a tool inherits its caller's requests
            self._accounted.setdefault(wrapper, len(wrapper.usage.request_usage_entries))
        window = self._take_history_window()
        max_count = resolve_session_limit(limit, self.session_settings)
        if window is not None:
            window.limit = max_count
        read = partial(self._last_items, _ALL if max_count is None or max_count < 0 else max_count)
        items = await threads.read(lambda: self._directory.core.read(read))
        if wrapper and items:
            self._runs_with_history.add(wrapper)
        return items

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: _RunContext = None) -> None:
        plain = [item for item in json.loads(json.dumps(items)) if item is not None]

        requests = list(wrapper.usage.request_usage_entries) if wrapper else []

        def add(editor: SessionEditor) -> list[RequestUsage]:
            if editor.is_first_write and not editor.head.last_entry and wrapper in self._runs_with_history:
                raise erased_under_way()
            for item in plain:
                editor.append(item)
            return self._bill(editor, requests, self._accounted.get(wrapper), plain) if wrapper else []

        def commit() -> None:
            for request in self._directory.change_or_start(self._name, add):
                setattr(request, _IS_BILLED, True)  # nested runs share these, whatever their sessions
            if wrapper:
                self._accounted[wrapper] = len(requests)
                self._runs_with_history.add(wrapper)

        if plain:
            await _mutate(commit)

    async def pop_item(self, *, wrapper: _RunContext = None) -> TResponseInputItem | None:
        def pop(editor: SessionEditor) -> TResponseInputItem | None:
            rows, decode = _newest(editor.transaction, editor.head, 2), payloads.decoder(editor.transaction)
            if (row := next(rows, None)) is None:
                return None
            seq, kind, body, parent_id = row.seq, row.kind, row.body, row.parent_id
            summary = _summary_after(editor.transaction, editor.head, seq)
            editor.move_tip(None if kind == "compaction" else parent_id)
            if summary:
                editor.add_summary(decode(summary.body), summary.covers)
            item: TResponseInputItem = decode(body)
            return item

        return await _mutate(lambda: self._directory.change(self._name, pop, is_upkeep=True))

    async def clear_session(self, *, wrapper: _RunContext = None) -> None:
        self._runs_with_history.clear()  # the SDK clears a session to replace its history
        if self._keeps_history:
            await _mutate(
                lambda: self._directory.change(self._name, lambda editor: editor.move_tip(None), is_upkeep=True)
            )
        else:
            await _mutate(lambda: self._directory.erase(self._name), threads.ERASURES)

    def close(self) -> None:
        """Do nothing. `SQLiteSession` has this method, but here the caller closes the store."""

    @property
    def _name(self) -> tuple[str]:
        return (str(self.session_id),)

    def _last_items(self, max_count: int, transaction: Transaction) -> list[TResponseInputItem]:
        if (info := self._directory.find_info(transaction, self._name)) is None:
            return []
        rows = _newest(transaction, library_sessions.load(transaction, info.key), max_count)
        decode = payloads.decoder(transaction)
        return [decode(row.body) for row in islice(rows, max_count)][::-1]

    def _bill(
        self, editor: SessionEditor, requests: list[RequestUsage], accounted: int | None, items: list[Any]
    ) -> list[RequestUsage]:
        """Bill and return the new requests. A run resumed from a saved state repeats those that were billed before."""
        counts = [[request.input_tokens, request.output_tokens] for request in requests]
        earlier_counts = editor.get(_BILLED) or []
        if accounted is None:
            accounted = max(
                (len(earlier) for earlier in earlier_counts if counts[: len(earlier)] == earlier), default=0
            )
        new = [request for request in requests[accounted:] if not hasattr(request, _IS_BILLED)]
        model_names = (as_dict(as_dict(item).get("provider_data")).get("model") for item in items)
        model = next(filter(None, model_names), self._model)
        for usage in filter(None, (sdk_reply(request, model) for request in new)):
            editor.write(library_writes.Bill(usage))
        if len(requests) > accounted:
            editor.set(
                _BILLED,
                [*(earlier for earlier in earlier_counts if earlier != counts[:accounted]), counts][-_RUNS_REMEMBERED:],
            )
        return new


def copy_from_sqlite(
    path: str | os.PathLike[str], store: Store | AsyncStore, *, user: str | None = None, table: str = "agent_messages"
) -> int:
    """Copy in the sessions of an `SQLiteSession`'s file, and return how many items were new. It can be repeated."""
    directory, added = _SharedDirectory(_SDK, store, user), 0
    quoted = table.replace('"', '""')
    sql = f'SELECT session_id, id, message_data, created_at FROM "{quoted}" ORDER BY session_id, id'
    with snapshot(path, directory, "an SQLiteSession") as source:
        for session_id, group in groupby(source.execute(sql), key=lambda row: row[0]):
            rows = list(group)
            progress = Progress(directory, rows[0])  # not by the file's path, which another file can take
            if rows[-1][1] > directory.core.read(progress.read):
                copy = partial(_copy, progress, rows)
                added += directory.change_or_start((str(session_id),), copy, at=times.from_record(rows[0][3]))
    return added


def _copy(progress: Progress, rows: list[Row], editor: SessionEditor) -> int:
    done, added = progress.read(editor.transaction), 0
    for _, number, data, written in rows:
        item = _item(data) if number > done else None
        if item is not None:
            editor.draft.at = times.from_record(written) or editor.draft.at
            editor.append(item)
            added += 1
    progress.write(editor.transaction, max(done, rows[-1][1]))
    return added


def _item(data: Any) -> Any:
    """Decode a row's item. Return None for a row that `SQLiteSession` would skip."""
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
    path = tree.spans(transaction, head, head.tip)
    return tree.scan(transaction, head.key, path, tree.WHOLE, kinds=["message", "compaction"], expected=expected)


async def _mutate(work: Callable[[], _T], pool: str = "write") -> _T:
    """Call `work` on a thread, and let it finish even if the task is cancelled."""
    return await await_session_mutation(threads.without_waiting(work, pool))
