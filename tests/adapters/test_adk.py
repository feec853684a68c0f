import asyncio
from itertools import count
from unittest import mock

import pytest
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.sessions import InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.genai.types import Content, Part
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.adapters.adk import MoorageSessionService
from moorage.store import ledger
from tests.support.traces import MARKER, traces

run = asyncio.run
ONE = {"app_name": "app", "user_id": "user-1", "session_id": "s"}
_NAME = st.fixed_dictionaries(
    {"app_name": st.sampled_from("ab"), "user_id": st.sampled_from("uv"), "session_id": st.sampled_from(["s", " s"])}
)
_STATE = st.dictionaries(st.sampled_from(["k", "app:k", "user:k", "temp:k"]), st.sampled_from([None, 1, {"a": [""]}]))
_CONTENT = st.sampled_from(
    [
        None,
        Content(),
        Content(role="model", parts=[Part(text="t"), Part.from_bytes(data=b"\xff", mime_type="image/png")]),
    ]
)
_VERB = st.sampled_from(["create", "create", "append", "append", "twice", "partial", "delete"])


def event(text="said", at=1.0, **delta):
    said = Content(role="user", parts=[Part(text=text)])
    return Event(author="user", content=said, timestamp=at, actions=EventActions(state_delta=delta))


async def step(service, number, verb, name, state, content):
    if verb == "create":
        with mock.patch("google.adk.platform.time.get_time", return_value=float(number)):
            return (await service.create_session(**name, state=state)).model_dump()
    if verb == "delete":
        return await service.delete_session(**name)
    session = await service.get_session(**name) or Session(id="s", app_name=name["app_name"], user_id=name["user_id"])
    actions = EventActions(state_delta=dict(state))
    new = Event(
        id=str(number), author="a", content=content, timestamp=number % 5, actions=actions, partial=verb == "partial"
    )
    for _ in range(1 + (verb == "twice")):
        await service.append_event(session, new)
    return session.model_dump()


async def observed(service, number, verb, name, *more):
    try:
        outcome = await step(service, number, verb, name, *more)
    except (AlreadyExistsError, SessionNotFoundError) as error:
        outcome = type(error)
    configs = [
        None,
        *(GetSessionConfig(num_recent_events=n, after_timestamp=at) for n, at in ((0, None), (1, 2), (None, 3))),
    ]
    found = [await service.get_session(**name, config=config) for config in configs]
    found += [await service.list_sessions(app_name="a", user_id=user) for user in (None, "u")]
    return (
        outcome,
        [each and each.model_dump() for each in found],
        await service.get_user_state(app_name="a", user_id="u"),
    )


def test_it_answers_as_the_sdks_own_service_does(store):
    users = count()

    @settings(max_examples=25)
    @given(st.lists(st.tuples(_VERB, _NAME, _STATE, _CONTENT), min_size=8, max_size=20))
    def compare(steps):
        ours, theirs = MoorageSessionService(store, user=f"user-{next(users)}"), InMemorySessionService()

        async def main():
            for number, each in enumerate(steps):
                assert await observed(ours, number, *each) == await observed(theirs, number, *each)

        run(main())

    compare()


def test_staleness_is_judged_by_seq_whatever_the_clocks_say(store):
    service = MoorageSessionService(store)
    current, stale = run(service.create_session(**ONE)), run(service.get_session(**ONE))
    run(service.append_event(current, event(at=500)))
    as_json = Session.model_validate_json(current.model_dump_json())
    current.last_update_time, stale.last_update_time = 0, 4e9
    run(service.append_event(current, event(at=5)))
    for behind in (stale, as_json):
        with pytest.raises(StaleSessionError):
            run(service.append_event(behind, event(**{"app:k": 1})))
    again = run(service.get_session(**ONE))
    assert len(again.events) == 2
    assert again.state == {}
    assert stale.events == []


def test_parallel_agents_share_one_session_and_all_sessions_share_the_apps_state(store):
    service = MoorageSessionService(store)

    async def main():
        sessions = [await service.create_session(app_name="app", user_id=user) for user in "uv"]
        await asyncio.gather(*(service.append_event(sessions[n % 2], event(**{f"app:{n}": n})) for n in range(16)))
        return [len(each.events) for each in sessions], (await service.create_session(**ONE)).state

    assert run(main()) == ([8, 8], {f"app:{n}": n for n in range(16)})


def test_shared_state_commits_with_its_event_or_not_at_all(store):
    service = MoorageSessionService(store)
    session, billed = run(service.create_session(**ONE)), event(**{"app:k": 1, "user:k": 2, "k": 3})
    billed = Event.model_validate(billed.model_dump() | {"usage_metadata": {"prompt_token_count": 5}})
    with (
        mock.patch.object(ledger, "add", side_effect=OSError("the commit's last step")),
        pytest.raises(OSError, match="last"),
    ):
        run(service.append_events(session, [event(), billed]))
    assert run(service.get_session(**ONE)).model_dump() == session.model_dump()
    assert session.state == {}
    run(service.append_event(session, billed))
    assert run(service.get_session(**ONE)).state == {"app:k": 1, "user:k": 2, "k": 3}


def test_deleting_erases_that_session_alone(home, store):
    service = MoorageSessionService(store)
    for app, text in (("other", "quince"), ("app", MARKER)):
        run(service.append_event(run(service.create_session(**ONE | {"app_name": app})), event(text, k=text)))
    assert {id: each["user"] for id, each in home.sessions().items()} == {"s": "user-1", "s~2": "user-1"}
    run(service.delete_session(**ONE))
    assert traces(home) == []
    assert home.said("s") == ["quince"]


def test_a_session_continues_after_an_append_that_was_cancelled(store):
    service = MoorageSessionService(store)

    async def main():
        session = await service.create_session(**ONE)
        appending = asyncio.create_task(service.append_event(session, event(k=1)))
        await asyncio.sleep(0)
        appending.cancel()
        await asyncio.wait([appending])
        await service.append_event(session, event("next"))
        return appending.cancelled(), session.state, (await service.get_session(**ONE)).events == session.events

    assert run(main()) == (True, {"k": 1}, True)
