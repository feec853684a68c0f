"""A checkpoint saver for LangGraph, sync and async."""

import asyncio
import json
import os
import random
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby, islice
from typing import Any, Unpack

from moorage.adapters._directory import erased_under_way
from moorage.adapters._extras import requiring_extra
from moorage.adapters._graph_directory import ThreadDirectory
from moorage.adapters._group_commit import GroupCommitter
from moorage.adapters._group_read import Steps, read_together
from moorage.adapters._groups import Groups
from moorage.adapters._progress import Progress
from moorage.adapters._sdk_database import snapshot
from moorage.adapters.turns import Turn, TurnOptions
from moorage.core import times
from moorage.core.errors import AlreadyExists, InvalidInput
from moorage.library import AsyncStore, Store, threads
from moorage.library.editor import SessionEditor
from moorage.store import library_sessions, tags
from moorage.store.database import Transaction

with requiring_extra("langgraph"):
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.base import (
        WRITES_IDX_MAP,
        BaseCheckpointSaver,
        ChannelVersions,
        Checkpoint,
        CheckpointMetadata,
        CheckpointTuple,
        get_checkpoint_id,
        get_checkpoint_metadata,
    )
    from langgraph.checkpoint.serde.base import SerializerProtocol

    from moorage.adapters import _graph_threads
    from moorage.adapters._graph_writes import GraphWriter, PutCheckpoint, PutWrites, TooEarlyOrLate

__all__ = ["MoorageSaver"]

_USERS_REMEMBERED = 1024
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 0)  # seconds between tries
_Load = Callable[[Transaction], Steps[CheckpointTuple | None]]


class MoorageSaver(BaseCheckpointSaver[Any]):
    """A LangGraph checkpoint saver, in which each thread is a session and each of its messages one entry.

    A call's user is `user`, or else the `user_id` in its `configurable`. Each user has threads of their own.
    """

    def __init__(
        self, store: Store | AsyncStore, *, user: str | None = None, serde: SerializerProtocol | None = None
    ) -> None:
        super().__init__(serde=serde)
        self._directory = ThreadDirectory(store, user)
        self._directory_for = lru_cache(_USERS_REMEMBERED)(self._directory.of)
        self._writer = GraphWriter(self._directory)
        self._writes = GroupCommitter(self._directory.core)
        self._reads: Groups[_Load, CheckpointTuple | None] = Groups(
            "read", partial(read_together, self._directory.core)
        )

    def turn(self, config: RunnableConfig, **options: Unpack[TurnOptions]) -> Turn:
        """Return a turn of the thread that a config names. Call the graph in its `with` or `async with` block."""
        create = partial(self._change, config, lambda editor: None)
        return Turn(self._directory_for(_user(config)), (_thread(config),), create, **options)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._get(_thread(config), _namespace(config), get_checkpoint_id(config), _user(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, object] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        only_id = get_checkpoint_id(config) if config else None
        before_id = get_checkpoint_id(before) if before else None
        user = _user(config) if config else None
        with self._directory.core, self._directory.core.database.read() as transaction:
            namespace = config["configurable"].get("checkpoint_ns") if config else None
            thread_ids = [_thread(config)] if config and "thread_id" in config["configurable"] else []
            labels = self._directory_for(user).tagged(transaction, tags.SESSION, *thread_ids)
            if thread_ids:
                owner = self._user_of(transaction, thread_ids[0], namespace or "", user)
                wanted = self._directory_for(owner).find(transaction, (thread_ids[0],))
                labels = [label for label in labels if label.session == wanted]
            matches = [
                (saved.id, json.loads(label.body), saved.namespace, label.user or "")
                for label in labels
                for saved in _graph_threads.everything(transaction, label.session, namespace)
                if saved.id == (only_id or saved.id) and (not before_id or saved.id < before_id)
                if not filter
                or _matches(_graph_threads.metadata(transaction, label.session, self.serde, saved), filter)
            ]
        tuples = (
            self._get(thread, space, checkpoint, user or owner)
            for checkpoint, thread, space, owner in sorted(matches, reverse=True)
        )
        yield from islice((loaded for loaded in tuples if loaded), limit)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        self._change(config, self._putting(config, checkpoint, metadata))
        return self._config(_thread(config), _namespace(config), checkpoint["id"], _user(config))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, object]], task_id: str, task_path: str = ""
    ) -> None:
        if not writes:
            return None
        for pause in _PAUSES:
            with suppress(TooEarlyOrLate):
                return self._change(config, self._putting_writes(config, writes, task_id, task_path))
            time.sleep(pause)
        raise erased_under_way()

    def delete_thread(self, thread_id: str) -> None:
        self._directory.refuse_if_only_users_have(str(thread_id))
        self._directory.erase((str(thread_id),))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        erased_run_ids = set(map(str, run_ids))
        with self._directory.core, self._directory.core.database.read() as transaction:
            keys = {row.session for run in erased_run_ids for row in self._directory.tagged(transaction, "run", run)}
            labels = self._directory.tagged(transaction, tags.SESSION) if keys else []
        erase = partial(_graph_threads.erase_runs, erased_run_ids=erased_run_ids)
        for label in labels:
            if label.session in keys:
                self._directory_for(label.user).change((json.loads(label.body),), erase, erases=True)
        self._directory.scrub()

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInput(f"there is no strategy {strategy!r}", hint="There are keep_latest and delete.")
        for thread_id in thread_ids:
            self._directory.refuse_if_only_users_have(str(thread_id))
        for thread_id in thread_ids:
            if strategy == "delete":
                self.delete_thread(thread_id)
            else:
                self._directory.change((str(thread_id),), _graph_threads.prune, erases=True)
        self._directory.scrub()

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread as a fork, which shares the messages, so that none of them is billed again."""
        source, target = (str(source_thread_id),), (str(target_thread_id),)
        forked = []
        self._directory.refuse_if_only_users_have(source[0])

        def origin(transaction: Transaction) -> tuple[int, int] | None:
            if (key := self._directory.find(transaction, source)) is None:
                raise _NothingToCopy
            forked.append(key)
            return key, library_sessions.load(transaction, key, lock=True).tip

        def finish(editor: SessionEditor) -> None:
            if not forked:
                raise AlreadyExists(f"there is a thread {target[0]!r} already", hint="Copy to a new one.")
            self._writer.tag_runs(editor, _graph_threads.run_ids(editor.transaction, editor.head.key))

        with suppress(_NothingToCopy):
            self._directory.change_or_start(target, finish, label=json.dumps(target[0]).encode(), forks_from=origin)

    def copy_from_sqlite(self, path: str | os.PathLike[str]) -> int:
        """Copy in what a `SqliteSaver`'s file holds, and return how many checkpoints were new. It can be repeated."""
        with snapshot(path, self._directory, "a SqliteSaver") as source:
            named = source.execute("SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints ORDER BY 1, 3")
            return sum(self._copy(source, *place) for place in named.fetchall())

    def get_next_version(self, current: float | str | None, channel: None) -> float | str:
        """Return the version after the highest so far, which is a string in a thread that was copied in."""
        if isinstance(current, str):
            return f"{int(current.split('.')[0]) + 1:032}.{random.random():016}"
        return (current or 0) + 1

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        place = _thread(config), _namespace(config), get_checkpoint_id(config), _user(config)
        try:
            return await self._reads.result_of(partial(self._load, *place))
        except Exception:  # it may be the error of another read in the group
            return await threads.read(lambda: self._get(*place))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, object] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        tuples = self.list(config, filter=filter, before=before, limit=limit)
        while checkpoint := await threads.read(lambda: next(tuples, None)):
            yield checkpoint

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        value = _graph_threads.checkpoint_name(_namespace(config), checkpoint["id"])
        work = self._putting(config, checkpoint, metadata)
        await self._writes.write(self._directory_for(_user(config)), (_thread(config),), work, value)
        return self._config(_thread(config), _namespace(config), checkpoint["id"], _user(config))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, object]], task_id: str, task_path: str = ""
    ) -> None:
        if not writes:
            return None
        value = _graph_threads.writes_name(_namespace(config), _checkpoint_id(config), task_id)
        work = self._putting_writes(config, writes, task_id, task_path)
        for pause in _PAUSES:
            with suppress(TooEarlyOrLate):
                return await self._writes.write(self._directory_for(_user(config)), (_thread(config),), work, value)
            await asyncio.sleep(pause)
        raise erased_under_way()

    async def adelete_thread(self, thread_id: str) -> None:
        await threads.without_waiting(lambda: self.delete_thread(thread_id), threads.ERASURES)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await threads.without_waiting(lambda: self.delete_for_runs(run_ids), threads.ERASURES)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await threads.without_waiting(lambda: self.copy_thread(source_thread_id, target_thread_id))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await threads.without_waiting(lambda: self.prune(thread_ids, strategy=strategy), threads.ERASURES)

    def _get(self, thread: str, namespace: str, checkpoint_id: str | None, user: str | None) -> CheckpointTuple | None:
        return read_together(self._directory.core, [partial(self._load, thread, namespace, checkpoint_id, user)])[0]

    def _load(
        self, thread: str, namespace: str, checkpoint_id: str | None, user: str | None, transaction: Transaction
    ) -> Steps[CheckpointTuple | None]:
        loaded = None
        if not namespace and (info := self._directory_for(user).remembered((thread,))):
            loaded = yield from _graph_threads.load(transaction, info.key, self.serde, namespace, checkpoint_id)
        if loaded is None:
            user = self._user_of(transaction, thread, namespace, user)
            session = self._directory_for(user).ask_for_session(transaction, (thread,))
            yield
            if (key := session()) is not None:
                loaded = yield from _graph_threads.load(transaction, key, self.serde, namespace, checkpoint_id)
        if loaded is None:
            return None
        config = self._config(thread, namespace, loaded.id, user)
        parent = self._config(thread, namespace, loaded.parent_id, user) if loaded.parent_id else None
        return CheckpointTuple(config, loaded.checkpoint, loaded.metadata, parent, loaded.writes)

    def _user_of(self, transaction: Transaction, thread: str, namespace: str, user: str | None) -> str | None:
        """Return the user whose thread a call means, given the one that it names."""
        # LangGraph drops the user when it reads a subgraph's state. A namespace such as `node:task-id` still proves
        # whose thread is meant, because only that thread's state reveals the task's id.
        if ":" in namespace and not (user or self._directory.owner):
            labels = self._directory.tagged(transaction, tags.SESSION, thread)
            matches = [tag for tag in labels if _graph_threads.find(transaction, tag.session, namespace, None)]
            if len(matches) == 1:
                return matches[0].user
        return user

    def _config(self, thread: str, namespace: str, checkpoint_id: str, user: str | None) -> RunnableConfig:
        """Build a config that names the thread's user, since LangGraph passes it back to continue from it."""
        place = {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
        return {"configurable": place | {"user_id": user} if user and not self._directory.user else place}

    def _change(self, config: RunnableConfig, work: Callable[[SessionEditor], None], at: int | None = None) -> None:
        self._directory_for(_user(config)).write((_thread(config),), work, at)

    def _putting(self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata) -> PutCheckpoint:
        place = _namespace(config), get_checkpoint_id(config)
        return PutCheckpoint(self._writer, self.serde, *place, checkpoint, get_checkpoint_metadata(config, metadata))

    def _putting_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, object]], task_id: str, task_path: str
    ) -> PutWrites:
        place = _namespace(config), _checkpoint_id(config)
        numbered = [(WRITES_IDX_MAP.get(channel, at), channel, value) for at, (channel, value) in enumerate(writes)]
        run_id = _graph_threads.run_of(get_checkpoint_metadata(config, {}))
        return PutWrites(self._writer, self.serde, *place, numbered, task_id, task_path, run_id)

    def _copy(self, source: sqlite3.Connection, thread: str, namespace: str, checkpoint_id: str) -> bool:
        place = thread, namespace, checkpoint_id
        where = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
        columns = "parent_checkpoint_id, type, checkpoint, metadata"
        parent_id, form, data, encoded_metadata = source.execute(
            f"SELECT {columns} FROM checkpoints {where}", place
        ).fetchone()
        checkpoint, metadata = self.serde.loads_typed((form, data)), json.loads(encoded_metadata or "{}")
        progress = Progress(self._directory, *place)
        at = times.from_record(checkpoint.get("ts"))
        were_new = []

        def copy(editor: SessionEditor) -> None:
            progress.write(editor.transaction, 1)
            if not _graph_threads.find(editor.transaction, editor.head.key, namespace, checkpoint_id):
                were_new.append(True)
                PutCheckpoint(self._writer, self.serde, namespace, parent_id, checkpoint, metadata).store(editor)

        # That file has one thread for each id, so all of it goes to the user who began it.
        first = "SELECT metadata FROM checkpoints WHERE thread_id = ? ORDER BY checkpoint_ns, checkpoint_id LIMIT 1"
        user = _user({"configurable": json.loads(source.execute(first, (thread,)).fetchone()[0] or "{}")})
        config = self._config(str(thread), namespace, checkpoint_id, user)
        if not self._directory.core.read(progress.read):
            self._change(config, copy, at)
        rows = source.execute(f"SELECT * FROM writes {where} ORDER BY task_id, idx", place)
        writes = [dict(zip((column[0] for column in rows.description), row, strict=True)) for row in rows]
        for task, group in groupby(writes, key=lambda row: (row["task_id"], row.get("task_path", ""))):
            self._copy_writes(config, *task, list(group), at)
        return bool(were_new)

    def _copy_writes(
        self, config: RunnableConfig, task: str, path: str, rows: Sequence[dict[str, Any]], at: int | None
    ) -> None:
        """Copy a task's writes only once in each state, or they would replace a later answer to an interrupt."""
        place = _namespace(config), config["configurable"]["checkpoint_id"]
        progress = Progress(
            self._directory, _thread(config), *place, task, [(row["idx"], row["value"]) for row in rows]
        )

        def copy(editor: SessionEditor) -> None:
            progress.write(editor.transaction, 1)
            if _graph_threads.find(editor.transaction, editor.head.key, *place):
                numbered = [(r["idx"], r["channel"], self.serde.loads_typed((r["type"], r["value"]))) for r in rows]
                PutWrites(self._writer, self.serde, *place, numbered, task, path, None).store(editor)

        if not self._directory.core.read(progress.read):
            self._directory_for(_user(config)).change((_thread(config),), copy, at=at)


class _NothingToCopy(Exception):
    pass


def _matches(metadata: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(metadata.get(name) == value for name, value in wanted.items())


def _thread(config: RunnableConfig) -> str:
    return str(config["configurable"]["thread_id"])


def _namespace(config: RunnableConfig) -> str:
    return str(config["configurable"].get("checkpoint_ns") or "")


def _checkpoint_id(config: RunnableConfig) -> str:
    return str(config["configurable"]["checkpoint_id"])


def _user(config: RunnableConfig) -> str | None:
    user = config["configurable"].get("user_id")
    return None if user is None else str(user)
