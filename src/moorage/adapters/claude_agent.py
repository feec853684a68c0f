"""A `SessionStore` for the Claude Agent SDK. What it mirrors joins the session that a sync reads from disk."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, TypeVar, Unpack

import msgspec

from moorage.adapters._directory import Name, SessionDirectory, ids_for
from moorage.adapters._extras import requiring_extra
from moorage.adapters._turn_writes import ABANDONED_LINES
from moorage.adapters.turns import Turn, TurnOptions
from moorage.agents.base.parser import FileRole
from moorage.core import times
from moorage.core.model import SessionName
from moorage.formats.values import file_name
from moorage.ingest import mirror
from moorage.library import AsyncStore, Store, threads
from moorage.library.editor import SessionEditor, stored_value
from moorage.store import library_sessions, machines, sessions, sources, sync_commits, tags
from moorage.store.database import Transaction
from moorage.store.library_commits import Draft

with requiring_extra("claude-agent"):
    from anyio import to_thread
    from claude_agent_sdk import (
        SessionKey,
        SessionListSubkeysKey,
        SessionStore,
        SessionStoreEntry,
        SessionStoreListEntry,
        SessionSummaryEntry,
        fold_session_summary,
    )

__all__ = ["MoorageSessionStore"]

_T = TypeVar("_T")


class _NothingButErased(Exception):
    """Rolls an append back, so that an erased session does not return as an empty one."""


class MoorageSessionStore(SessionStore):
    """A Claude Agent SDK session store. `delete` erases the whole session, including what a sync read, for good."""

    def __init__(self, store: Store | AsyncStore, *, user: str | None = None) -> None:
        self._directory = SessionDirectory("claude-agent", store, user)
        self._directory.follows_tip = False  # the transcript's lines say what follows what

    def turn(self, session: SessionKey, **options: Unpack[TurnOptions]) -> Turn:
        """Return a turn of a session. Call `query` in its `async with` block, under asyncio."""

        def create(transaction: Transaction) -> None:
            transaction.lock("import")
            created = self._session(transaction, _name(session), session["session_id"], "")[0]
            self._join_turn(transaction, created, session, [])

        return Turn(self._directory, _name(session), lambda: self._directory.core.write(create), **options)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        if entries:
            with suppress(_NothingButErased):
                await to_thread.run_sync(
                    self._directory.core.write, lambda transaction: self._append(transaction, key, entries)
                )

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        def load(transaction: Transaction) -> list[SessionStoreEntry] | None:
            session = self._directory.find(transaction, _name(key))
            lines = None if session is None else mirror.read(transaction, session)
            if session is None or lines is None:
                return None
            entries = [json.loads(line) for line in lines.split(b"\n")[:-1]]
            if abandoned := stored_value(transaction, session, ABANDONED_LINES):
                entries = [entry for entry in entries if entry.get("uuid") not in abandoned]
                return entries if any("uuid" in entry for entry in entries) else None
            return entries

        return await self._read_on_thread(load)

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        summaries = await self.list_session_summaries(project_key)
        return [{"session_id": summary["session_id"], "mtime": summary["mtime"]} for summary in summaries]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        return await self._labels("main", project_key)

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return await self._labels("sub", key["project_key"], key["session_id"])

    async def delete(self, key: SessionKey) -> None:
        erase = partial(self._directory.erase, _name(key))
        try:
            asyncio.get_running_loop()
        except RuntimeError:  # the SDK also runs on Trio
            await to_thread.run_sync(erase)
        else:
            await threads.without_waiting(erase, threads.ERASURES)

    async def _read_on_thread(self, work: Callable[[Transaction], _T]) -> _T:
        return await to_thread.run_sync(self._directory.core.read, work)

    async def _labels(self, *start: str) -> list[Any]:
        rows = await self._read_on_thread(lambda transaction: self._directory.under(transaction, *start))
        return [json.loads(tag.body) for tag in sorted(rows) if tag.body]

    def _append(self, transaction: Transaction, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        transaction.lock("import")
        session_id, subpath = key["session_id"], key.get("subpath")
        session, name = self._session(transaction, ("main", key["project_key"], session_id), session_id, "")
        folder = f"projects/{file_name(key['project_key'])}/{file_name(name.id)}"
        role = FileRole(name, f"{folder}.jsonl")
        self._join_turn(transaction, session, key, [] if subpath else entries)
        if subpath:
            agent_id = subpath.rpartition("/")[2].removeprefix("agent-")
            session, own = self._session(transaction, _name(key), agent_id, name.scope or name.id)
            role = FileRole(own, f"{folder}/subagents/agent-{file_name(own.id)}.jsonl", parent_id=name.id)
        if not (new := self._unseen(transaction, session, entries)):
            return
        lines = list(map(_line, new))
        screening = mirror.screen(transaction, role, lines)
        new = list(compress(new, screening.allowed))
        if screening.was_erased and not new:
            raise _NothingButErased
        mirror.add(transaction, role, b"".join(compress(lines, screening.allowed)), is_partial=screening.is_partial)
        label: object = subpath
        if not subpath:
            tag = tags.get(transaction, self._directory.label(_name(key)))
            summary = label = fold_session_summary(json.loads(tag.body) if tag and tag.body else None, key, new)
            summary["mtime"] = max(times.now(), summary["mtime"] + 1)
        tags.put(transaction, session, {self._directory.label(_name(key)): json.dumps(label).encode()})

    def _join_turn(
        self, transaction: Transaction, session: int, key: SessionKey, entries: list[SessionStoreEntry]
    ) -> None:
        """Note new lines as part of the turn that the caller is in, if any."""
        name = ("main", key["project_key"], key["session_id"])
        if self._directory.claim(name):
            head = library_sessions.load(transaction, session, lock=True)
            editor = SessionEditor(Draft.of(transaction, head, self._directory.core.now()))
            with self._directory.recording(editor, name) as note:
                assert note
                uuids = {tags.name("uuid", entry["uuid"]): entry["uuid"] for entry in entries if "uuid" in entry}
                stored = tags.among(transaction, session, list(uuids))
                note.lines += [uuid for tag, uuid in uuids.items() if tag not in stored]
            editor.draft.finish()

    def _session(self, transaction: Transaction, name: Name, wanted_id: str, scope: str) -> tuple[int, SessionName]:
        """Find or create the session: the transcript's own, unless another project or user has mirrored that id."""
        if (key := self._directory.find(transaction, name)) is not None:
            return key, sessions.by_keys(transaction, [key])[key].name
        for candidate in self._candidates(transaction, wanted_id, scope):
            row = sync_commits.load_sessions(transaction, [candidate], machines.own_name(transaction))[candidate]
            is_free = row.owner in (None, self._directory.user) and not tags.any_on(transaction, row.key)
            if is_free and (row.owner == self._directory.user or _is_in_project(transaction, row.key, name[1])):
                break
        row.owner, row.modified_at = self._directory.user, row.modified_at or times.now()
        sync_commits.save_sessions(transaction, [row])
        tags.put(transaction, row.key, {self._directory.label(name): None})
        return row.key, candidate

    def _candidates(self, transaction: Transaction, wanted_id: str, scope: str) -> Iterator[SessionName]:
        """Yield the names to try for a new session.

        Only a user's own sessions may change its id, or the id would reveal another user's. If someone else has the
        id, the session gets a scope of its own instead.
        """
        user = self._directory.user
        for session_id in ids_for(wanted_id):
            if scope or not user:
                yield SessionName("claude", session_id, scope)
                continue
            scopes = ["", sessions.user_scope_for(user, session_id)]
            # A team's member cannot see whether someone else has the plain scope.
            free_scopes = scopes[1:] if transaction.member else scopes
            own = [row for row in sessions.by_id(transaction, session_id) if (row.agent, row.user) == ("claude", user)]
            for candidate_scope in [row.scope for row in own if row.scope in scopes] or free_scopes:
                yield SessionName("claude", session_id, candidate_scope)

    def _unseen(
        self, transaction: Transaction, session: int, entries: list[SessionStoreEntry]
    ) -> list[SessionStoreEntry]:
        """Drop the entries that are stored already, since a batch can be sent twice. Only a uuid identifies one."""
        uuids = (entry.get("uuid") for entry in entries)
        names = [tags.name("uuid", uuid) if isinstance(uuid, str) else None for uuid in uuids]
        seen = tags.among(transaction, session, [tag for tag in names if tag])
        new = []
        new_tags: dict[str, bytes | None] = {}
        for entry, tag in zip(entries, names, strict=True):
            if tag not in seen and tag not in new_tags:
                new.append(entry)
                if tag:
                    new_tags[tag] = None
        tags.put(transaction, session, new_tags)
        return new


def _is_in_project(transaction: Transaction, session: int, project_key: str) -> bool:
    """Return whether all of a synced session's files are in this project. Only then may a user take it over."""
    places = [
        generation.place
        for slot in sources.of_session(transaction, session).values()
        for generation in slot
        if generation.place
    ]
    return all(place.startswith(f"projects/{file_name(project_key)}/") for place in places)


def _name(key: SessionKey) -> Name:
    subpath = key.get("subpath")
    return (
        ("sub", key["project_key"], key["session_id"], subpath)
        if subpath
        else ("main", key["project_key"], key["session_id"])
    )


def _line(entry: SessionStoreEntry) -> bytes:
    try:
        return msgspec.json.encode(entry) + b"\n"
    except UnicodeEncodeError:  # a lone surrogate, which only an escape can hold
        return json.dumps(entry, separators=(",", ":")).encode() + b"\n"
