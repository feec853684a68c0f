"""A session service for Google's Agent Development Kit."""

import asyncio
import json
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import Any, Unpack
from weakref import WeakValueDictionary

from msgspec import msgpack

from moorage.adapters._directory import Name, SessionDirectory
from moorage.adapters._extras import requiring_extra
from moorage.adapters._turn_writes import ADK_EVENT
from moorage.adapters.turns import Turn, TurnOptions
from moorage.formats.usage import sdk_reply
from moorage.formats.values import as_dict
from moorage.library import AsyncStore, Store, threads
from moorage.library.editor import SessionEditor, stored_value
from moorage.store import library_sessions, payloads, tags, tree
from moorage.store.database import Transaction
from moorage.store.library_commits import Draft
from moorage.store.library_sessions import Head

with requiring_extra("adk"):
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

_STATE = "adk/state"
_AGAIN = "+"  # ends the id of an event that is stored again, after its turn was taken back


class MoorageSessionService(BaseSessionService):
    """An ADK session service. A session's user is its `user_id`, unless `user` is given.

    Deleting a session leaves the `app:` and `user:` state. `model` prices the replies whose events name none, as those
    of `OpenAILlm` do not.
    """

    def __init__(self, store: Store | AsyncStore, *, user: str | None = None, model: str | None = None) -> None:
        self._directory, self._model = SessionDirectory("adk", store, user), model
        self._append_locks: WeakValueDictionary[tuple[int, Name], asyncio.Lock] = WeakValueDictionary()

    def turn(self, *, app_name: str, user_id: str, session_id: str, **options: Unpack[TurnOptions]) -> Turn:
        """Return a turn of a session. Call the runner in its `async with` block."""
        name = (app_name, user_id, session_id.strip())
        create = partial(self._directory.change_or_start, name, lambda editor: None, user=user_id)
        return Turn(self._directory, name, create, user_id, **options)

    async def create_session(
        self, *, app_name: str, user_id: str, state: dict[str, object] | None = None, session_id: str | None = None
    ) -> Session:
        name, now = (app_name, user_id, (session_id or "").strip() or uuid.new_uuid()), clock.get_time()

        def create(editor: SessionEditor) -> None:
            if self._label(editor.transaction, name):
                raise AlreadyExistsError(f"Session with id {name[2]} already exists.")
            self._save_state(editor, name, state or {}, now)

        await threads.without_waiting(lambda: self._directory.change_or_start(name, create, user=user_id))
        if created := await self.get_session(app_name=app_name, user_id=user_id, session_id=name[2]):
            return created
        raise SessionNotFoundError(f"Session {name[2]} was deleted as it was made.")

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        def get(transaction: Transaction) -> Session | None:
            if (label := self._label(transaction, (app_name, user_id, session_id.strip()))) is None:
                return None
            session, head = self._load_session(transaction, *label)
            since, max_count = (config.after_timestamp, config.num_recent_events) if config else (None, None)
            events = (
                event
                for event in _newest_events(transaction, head, max_count)
                if since is None or event.timestamp >= since
            )
            session.events = list(islice(events, max_count))[::-1]
            return session

        return await threads.read(lambda: self._directory.core.read(get))

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        def read(transaction: Transaction) -> list[Session]:
            labels = self._directory.under(transaction, app_name, *([] if user_id is None else [user_id]))
            sessions = [self._load_session(transaction, label.session, label.body)[0] for label in labels if label.body]
            return sorted(sessions, key=lambda session: (session.last_update_time, session.user_id, session.id))

        return ListSessionsResponse(sessions=await threads.read(lambda: self._directory.core.read(read)))

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        name = (app_name, user_id, session_id.strip())
        await threads.without_waiting(lambda: self._directory.erase(name), threads.ERASURES)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, object]:
        return await threads.read(
            lambda: self._directory.core.read(lambda transaction: self._shared_state(transaction, app_name, user_id))
        )

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self.append_events(session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """Append events together with their state, atomically."""
        if complete := [event for event in events if not event.partial]:
            # A cancelled call's commit would still land, and leave the session object behind for good.
            await threads.wait_uninterrupted(asyncio.ensure_future(self._append(session, complete)))
        return events

    async def _append(self, session: Session, complete: list[Event]) -> None:
        name = (session.app_name, session.user_id, session.id)
        # Parallel agents share one session object, which has to be up to date before the next append is checked.
        async with self._append_locks.setdefault((id(asyncio.get_running_loop()), name), asyncio.Lock()):
            result = await threads.without_waiting(
                lambda: self._directory.change(name, lambda editor: self._add(editor, session, complete))
            )
            if result is None:
                raise SessionNotFoundError(f"Session {session.id} not found.")
            added, marker = result
            for event in added:
                await super().append_event(session, event)
                session.last_update_time = event.timestamp
            session._storage_update_marker = marker

    def _add(self, editor: SessionEditor, session: Session, events: list[Event]) -> tuple[list[Event], str | None]:
        """Append the events that are new. Return those, and the session's update marker after them."""
        new = {}
        for event in events:
            data = _stored_form(event).model_dump_json(exclude_none=True)
            if entry_id := _unused_id(editor, sha256(data.encode()).hexdigest()[:32]):
                new[entry_id] = event, json.loads(data)
        if not new:
            return [], session._storage_update_marker
        if _is_stale(editor, session):
            raise StaleSessionError("The session has been added to since it was read. Get it again.")
        delta: dict[str, Any] = {}
        for entry_id, (event, plain) in new.items():
            content = plain.pop("content", None)
            payload = {"event": plain} if content is None else {**content, "event": plain, "said": True}
            is_billed = entry_id.endswith(_AGAIN)
            usage = None if is_billed else sdk_reply(event.usage_metadata, event.model_version or self._model)
            editor.append(
                payload, id=entry_id, usage=usage, kind="message" if content and content.get("parts") else ADK_EVENT
            )
            delta |= event.actions.state_delta
        added = [event for event, _ in new.values()]
        self._save_state(editor, (session.app_name, session.user_id, session.id), delta, added[-1].timestamp)
        return added, _marker(editor.head)

    def _save_state(self, editor: SessionEditor, name: Name, delta: dict[str, Any], now: float) -> None:
        """Update a session's label, and apply a delta to its own state and to the app's and the user's."""
        transaction, split = editor.transaction, extract_json_safe_state_delta(delta)
        tags.put(transaction, editor.head.key, {self._directory.label(name): msgpack.encode([*name, now])})
        for scope, owner_path in (("session", ()), ("app", name[:1]), ("user", name[:2])):
            if not split[scope]:
                continue
            scope_editor = editor
            if owner_path:
                tag = self._directory.tag("state", *owner_path)
                row = library_sessions.internal(transaction, library_sessions.ADK_STATE, tag, self._directory.user)
                head = library_sessions.load(transaction, row, lock=True)
                scope_editor = SessionEditor(Draft.of(transaction, head, 0, editor.draft.pending))
            scope_editor.set(_STATE, (scope_editor.get(_STATE) or {}) | split[scope])

    def _label(self, transaction: Transaction, name: Name) -> tuple[int, bytes] | None:
        label = tags.get(transaction, self._directory.label(name))
        return (label.session, label.body) if label and label.body else None

    def _load_session(self, transaction: Transaction, key: int, label: bytes) -> tuple[Session, Head]:
        app, user, session_id, updated = msgpack.decode(label)
        head = library_sessions.load(transaction, key)
        state = stored_value(transaction, key, _STATE) or {}
        for prefix, owner_path in ((State.APP_PREFIX, (app,)), (State.USER_PREFIX, (app, user))):
            state |= {prefix + name: value for name, value in self._shared_state(transaction, *owner_path).items()}
        session = Session(id=session_id, app_name=app, user_id=user, state=state, last_update_time=updated)
        session._storage_update_marker = _marker(head)
        return session, head

    def _shared_state(self, transaction: Transaction, *owner_path: str) -> dict[str, Any]:
        row = library_sessions.find_internal(
            transaction, library_sessions.ADK_STATE, self._directory.tag("state", *owner_path)
        )
        return (stored_value(transaction, row, _STATE) if row else None) or {}


def _unused_id(editor: SessionEditor, entry_id: str) -> str | None:
    """Return the id to store an event under, or None if it is in the conversation already."""
    while tree.with_ids(editor.transaction, editor.head, [entry_id], "e.seq"):
        seq = tree.seq_of(editor.transaction, editor.head, entry_id)
        if tree.is_ancestor(editor.transaction, editor.head, seq, editor.head.tip):
            return None
        entry_id += _AGAIN
    return entry_id


def _marker(head: Head) -> str:
    return f"{head.key}.{head.last_entry}"


def _is_stale(editor: SessionEditor, session: Session) -> bool:
    head = editor.head
    if session._storage_update_marker is not None:
        key, _, last_entry = session._storage_update_marker.partition(".")
        if key != str(head.key) or not last_entry.isdecimal() or int(last_entry) > head.last_entry:
            return True
        added = iter([(int(last_entry) + 1, head.last_entry)])  # the program may have added entries of its own
        return next(_events_in(editor.transaction, head, added, 1), None) is not None
    # A session without a marker, such as one loaded from JSON, is judged by its last event.
    last = next(_newest_events(editor.transaction, head, 1), None)
    return bool(session.events) and session.events[-1].id != (last and last.id)


def _stored_form(event: Event) -> Event:
    lasting = {
        name: value for name, value in event.actions.state_delta.items() if not name.startswith(State.TEMP_PREFIX)
    }
    return event.model_copy(update={"actions": event.actions.model_copy(update={"state_delta": lasting})})


def _newest_events(transaction: Transaction, head: Head, expected: int | None) -> Iterator[Event]:
    return _events_in(transaction, head, tree.spans(transaction, head, head.tip), expected)


def _events_in(
    transaction: Transaction, head: Head, spans: Iterator[tree.SeqSpan], expected: int | None
) -> Iterator[Event]:
    """Yield the events in some spans, newest first. An entry that the library appended is not one."""
    decode, kinds = payloads.decoder(transaction), ["message", ADK_EVENT]
    for row in tree.scan(transaction, head.key, spans, tree.BRIEF, kinds=kinds, expected=expected or 2**62):
        content = decode(row.body)
        plain = as_dict(as_dict(content).get("event"))
        if plain.keys() >= {"id", "author", "timestamp"}:
            del content["event"]
            yield Event.model_validate_json(
                json.dumps(plain | {"content": content} if content.pop("said", None) else plain)
            )
