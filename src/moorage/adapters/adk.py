"""A session service for Google's Agent Development Kit."""

import asyncio
import json
from collections.abc import Iterator
from hashlib import sha256
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

from msgspec import msgpack

from moorage.adapters._directory import Name, SessionDirectory
from moorage.adapters._extras import needing
from moorage.formats.usage import sdk_reply
from moorage.library import AsyncStore, Store, threads
from moorage.library.editor import SessionEditor, stored_value
from moorage.store import library_sessions, payloads, tags, tree
from moorage.store.database import Transaction
from moorage.store.library_commits import Draft
from moorage.store.library_sessions import Head

with needing("adk"):
    from google.adk.errors._stale_session_error import StaleSessionError
    from google.adk.errors.already_exists_error import AlreadyExistsError
    from google.adk.errors.session_not_found_error import SessionNotFoundError
    from google.adk.events import Event
    from google.adk.platform import time as clock
    from google.adk.platform import uuid
    from google.adk.sessions import BaseSessionService, Session, State
    from google.adk.sessions._session_util import extract_json_safe_state_delta
    from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

__all__ = ["MoorageSessionService"]

_STATE, _SILENT = "adk/state", "adk-event"


class MoorageSessionService(BaseSessionService):
    """A session's user is its `user_id`, unless `user` is given. Deleting one leaves `app:` and `user:` state.

    `model` prices the replies whose events name none, as those of `OpenAILlm` do not.
    """

    def __init__(self, store: Store | AsyncStore, *, user: str | None = None, model: str | None = None) -> None:
        self._shelf, self._model = SessionDirectory("adk", store, user), model
        self._turns: WeakValueDictionary[tuple[int, Name], asyncio.Lock] = WeakValueDictionary()

    async def create_session(
        self, *, app_name: str, user_id: str, state: dict[str, Any] | None = None, session_id: str | None = None
    ) -> Session:
        name, now = (app_name, user_id, (session_id or "").strip() or uuid.new_uuid()), clock.get_time()

        def create(edit: SessionEditor) -> None:
            if self._label(edit.transaction, name):
                raise AlreadyExistsError(f"Session with id {name[2]} already exists.")
            self._commit(edit, name, state or {}, now)

        await asyncio.to_thread(self._shelf.change_or_start, name, create, user=user_id)
        if made := await self.get_session(app_name=app_name, user_id=user_id, session_id=name[2]):
            return made
        raise SessionNotFoundError(f"Session {name[2]} was deleted as it was made.")

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        def get(transaction: Transaction) -> Session | None:
            if (label := self._label(transaction, (app_name, user_id, session_id.strip()))) is None:
                return None
            session, head = self._described(transaction, *label)
            since, most = (config.after_timestamp, config.num_recent_events) if config else (None, None)
            events = (each for each in _newest(transaction, head, most) if since is None or each.timestamp >= since)
            session.events = list(islice(events, most))[::-1]
            return session

        return await asyncio.to_thread(self._shelf.core.read, get)

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        def listed(transaction: Transaction) -> list[Session]:
            labels = self._shelf.under(transaction, app_name, *([] if user_id is None else [user_id]))
            found = [self._described(transaction, label.session, label.body)[0] for label in labels]
            return sorted(found, key=lambda each: (each.last_update_time, each.user_id, each.id))

        return ListSessionsResponse(sessions=await asyncio.to_thread(self._shelf.core.read, listed))

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        await asyncio.to_thread(self._shelf.erase, (app_name, user_id, session_id.strip()))

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return await asyncio.to_thread(self._shelf.core.read, lambda reading: self._shared(reading, app_name, user_id))

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self.append_events(session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """All of them land, with their state, or none does."""
        if whole := [event for event in events if not event.partial]:
            # A cancelled call's commit would still land, and leave the session object behind for good.
            await threads.to_its_end(asyncio.ensure_future(self._append(session, whole)))
        return events

    async def _append(self, session: Session, whole: list[Event]) -> None:
        name = (session.app_name, session.user_id, session.id)
        # Parallel agents share one session object, which has to be brought up to date before the next is judged.
        async with self._turns.setdefault((id(asyncio.get_running_loop()), name), asyncio.Lock()):
            done = await asyncio.to_thread(self._shelf.change, name, lambda edit: self._add(edit, session, whole))
            if done is None:
                raise SessionNotFoundError(f"Session {session.id} not found.")
            for event in done[0]:
                await super().append_event(session, event)
                session.last_update_time = event.timestamp
            session._storage_update_marker = done[1]

    def _add(self, edit: SessionEditor, session: Session, events: list[Event]) -> tuple[list[Event], str | None]:
        """Those that were new, and the session's marker after them."""
        new = {}
        for event in events:
            data = _stored_form(event).model_dump_json(exclude_none=True)
            if not tree.with_ids(
                edit.transaction, edit.head, [digest := sha256(data.encode()).hexdigest()[:32]], "e.seq"
            ):
                new[digest] = event, json.loads(data)
        if not new:
            return [], session._storage_update_marker
        if _is_stale(edit, session):
            raise StaleSessionError("The session has been added to since it was read. Get it again.")
        delta: dict[str, Any] = {}
        for digest, (event, plain) in new.items():
            said = plain.pop("content", None)
            payload = {"event": plain} if said is None else {**said, "event": plain, "said": True}
            usage = sdk_reply(event.usage_metadata, event.model_version or self._model)
            edit.append(payload, id=digest, usage=usage, kind="message" if said and said.get("parts") else _SILENT)
            delta |= event.actions.state_delta
        added = [event for event, _ in new.values()]
        self._commit(edit, (session.app_name, session.user_id, session.id), delta, added[-1].timestamp)
        return added, _marker(edit.head)

    def _commit(self, edit: SessionEditor, name: Name, delta: dict[str, Any], now: float) -> None:
        transaction, split = edit.transaction, extract_json_safe_state_delta(delta)
        tags.put(transaction, edit.head.key, {self._shelf.label(name): msgpack.encode([*name, now])})
        for scope, whose in (("session", ()), ("app", name[:1]), ("user", name[:2])):
            if split[scope]:
                row = (
                    library_sessions.internal(transaction, library_sessions.ADK_STATE, self._shelf.tag("state", *whose))
                    if whose
                    else None
                )
                own = (
                    SessionEditor(
                        Draft.of(transaction, library_sessions.load(transaction, row, lock=True), 0, edit.draft.pending)
                    )
                    if row
                    else edit
                )
                own.set(_STATE, (own.get(_STATE) or {}) | split[scope])

    def _label(self, transaction: Transaction, name: Name) -> tuple[int, bytes] | None:
        label = tags.get(transaction, self._shelf.label(name))
        return (label.session, label.body) if label and label.body else None

    def _described(self, transaction: Transaction, key: int, label: bytes) -> tuple[Session, Head]:
        (app, user, session_id, updated), head = msgpack.decode(label), library_sessions.load(transaction, key)
        state = stored_value(transaction, key, _STATE) or {}
        for prefix, whose in ((State.APP_PREFIX, (app,)), (State.USER_PREFIX, (app, user))):
            state |= {prefix + name: each for name, each in self._shared(transaction, *whose).items()}
        session = Session(id=session_id, app_name=app, user_id=user, state=state, last_update_time=updated)
        session._storage_update_marker = _marker(head)
        return session, head

    def _shared(self, transaction: Transaction, *whose: str) -> dict[str, Any]:
        row = library_sessions.find_internal(transaction, library_sessions.ADK_STATE, self._shelf.tag("state", *whose))
        return (stored_value(transaction, row, _STATE) if row else None) or {}


def _marker(head: Head) -> str:
    return f"{head.key}.{head.last_entry}"


def _is_stale(edit: SessionEditor, session: Session) -> bool:
    if session._storage_update_marker is not None:
        return session._storage_update_marker != _marker(edit.head)
    # One that came by another way, such as JSON, is judged by its last event.
    last = next(_newest(edit.transaction, edit.head, 1), None)
    return bool(session.events) and session.events[-1].id != (last and last.id)


def _stored_form(event: Event) -> Event:
    lasting = {name: each for name, each in event.actions.state_delta.items() if not name.startswith(State.TEMP_PREFIX)}
    return event.model_copy(update={"actions": event.actions.model_copy(update={"state_delta": lasting})})


def _newest(transaction: Transaction, head: Head, expected: int | None) -> Iterator[Event]:
    path, decode = tree.runs(transaction, head, head.tip), payloads.decoder(transaction)
    for row in tree.scan(
        transaction, head.key, path, tree.BRIEF, kinds=["message", _SILENT], expected=expected or 2**62
    ):
        plain = (said := decode(row.body)).pop("event")
        yield Event.model_validate_json(json.dumps(plain | {"content": said} if said.pop("said", None) else plain))
