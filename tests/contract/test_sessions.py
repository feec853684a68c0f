import contextlib
import itertools
import os
import time
import uuid
from datetime import UTC, datetime

import pytest

import moorage
from tests.support.messages import say, texts


def test_a_session_reports_its_metadata(store, clock):
    store.create("s1", title="Fix the build", folder="/w/app", metadata={"ticket": [1, None]}, user="ann")
    session = store.get("s1")
    assert session.id == "s1"
    assert session.title == "Fix the build"
    assert session.folder == os.path.abspath("/w/app")
    assert session.user == "ann"
    assert session.metadata == {"ticket": [1, None]}
    assert session.created_at == datetime.fromtimestamp(clock.now, UTC)
    assert session.format_version == 2
    assert store.format_version == 2
    assert session.parent_id is None
    assert session.end_reason is None
    clock.now += 5
    session.update(title="Fixed", metadata={})
    assert store.get("s1").title == "Fixed"
    assert store.get("s1").metadata == {}
    assert (session.updated_at - session.created_at).seconds == 5


def test_only_exact_ids_are_accepted(store):
    store.create("session-one", title="One")
    for name in ("session", "One", "SESSION-ONE", "session%"):
        with pytest.raises(moorage.NotFound):
            store.get(name)
    with pytest.raises(moorage.AlreadyExists):
        store.create("session-one")
    for bad in ("", "a\0b", "x" * 257, 7):
        with pytest.raises(moorage.InvalidInput):
            store.get_or_create(bad)


def test_get_or_create_makes_one_session_however_many_race(store, elsewhere):
    racers = [elsewhere(store.get_or_create, "s1", title=f"By {number}") for number in range(8)]
    assert len({racer.result().title for racer in racers}) == len(store.list()) == 1


def test_list_pages_without_gap_or_repeat_while_sessions_change(store, clock):
    for number in range(7):
        clock.now += number % 2
        store.create(f"s{number}")
    seen, cursor = [], None
    while page := store.list(limit=3, after=cursor):
        seen, cursor = seen + [session.id for session in page], page.cursor
        say(store.get("s0"), "touched")
        store.create()
    assert seen == [f"s{number}" for number in reversed(range(7))]


def test_for_user_confines_everything(store):
    ann, bob = store.for_user("ann"), store.for_user("bob")
    for view, name in ((ann, "anns"), (bob, "bobs"), (store, "nobodys")):
        say(view.create(name), f"quince {name}", usage={"output": len(name)})
    assert [session.id for session in ann.list()] == ["anns"]
    assert len(store.list()) == 3
    assert (
        [hit.session_id for hit in ann.search("quince")] == [change.session_id for change in ann.changes()] == ["anns"]
    )
    assert ann.search("bobs") == []
    assert ann.usage().output == 4
    assert store.usage().output == 15
    for verb, name in itertools.product((ann.get, ann.erase), ("bobs", "nobodys")):
        with pytest.raises(moorage.NotFound):
            verb(name)
    assert ann.get_or_create("bobs").context() == []
    assert texts(bob.get("bobs").context()) == ["quince bobs"]
    with pytest.raises(moorage.InvalidInput, match="2 sessions"):
        store.erase("bobs")
    with pytest.raises(moorage.InvalidInput):
        ann.create("x", user="bob")
    with pytest.raises(moorage.InvalidInput):
        ann.for_user("bob")
    ann.erase("bobs")
    assert store.get("bobs").user == "bob"


def test_erasing_removes_it_all_and_a_stale_handle_reaches_nothing(store, session):
    say(session, "quince", key="k")
    session.set("n", 1)
    assert len(store.search("quince")) == 1
    store.erase("s1")
    again = store.create("s1")
    for stale in (session.context, lambda: session.set("n", 2)):
        with pytest.raises(moorage.NotFound):
            stale()
    say(again, "medlar", key="k")
    assert texts(again.context()) == ["medlar"]
    assert again.get("n") is None
    assert store.search("quince") == []


def test_ids_are_uuid7_for_the_clocks_time_and_rise(store, clock):
    session = store.create()
    ids = [session.id, *(entry.id for entry in say(session, "a", "b", "c"))]
    assert ids == sorted(set(ids))
    assert {(uuid.UUID(each).version, uuid.UUID(each).int >> 80) for each in ids} == {(7, clock.now * 1000)}


def test_the_id_generator_can_be_injected(open_store):
    session = open_store(ids=map("id{}".format, itertools.count(1)).__next__).create()
    assert session.id == "id1"
    assert say(session, "a")[0].id == "id2"
    assert session.fork().id == "id3"


def test_search_finds_what_was_just_written(store, session):
    say(
        session,
        "The café's connection pool",
        "请把redis连接池改短 1e5x 🛒",
        "filler " * 400 + "pool connection " * 300 + "end",
    )

    def found(query):
        return sorted(hit.seq for hit in store.search(query, exact=True))

    assert found("CAFE pool") == [1]
    assert found('"connection pool"') == [1, 3]
    assert found('"pool connection end"') == [3]
    assert found("connect*") == [1, 3]
    assert found("连接池 redis 🛒 1e5*") == [2]
    assert found("池连") == []
    assert found("filler end") == [3]
    assert found('"filler ' + "pool connection " * 20) == [3]
    assert found("' & ! | ( \\ \0 a:*") == []
    [hit] = store.search("cafe")
    assert hit.session_id == "s1"
    assert hit.role == "user"
    assert hit.snippet[slice(*hit.highlights[0])] == "café"


def test_the_feed_has_every_commit_and_erasure_and_can_be_resumed(store, session):
    say(session, "a")
    commit = session.mutate(lambda mutation: [mutation.set("a", 1), mutation.set("b", 2), mutation][-1]).result
    store.shared.set("x", 1)
    store.erase("s1")
    seen, cursor = [], None
    while page := store.changes(after=cursor, limit=3):
        seen, cursor = seen + page, page.cursor
    assert [(each.kind, each.session_id) for each in seen] == [
        *[("commit", "s1")] * 2,
        ("commit", None),
        ("erasure", "s1"),
    ]
    assert (seen[1].first_seq, seen[1].last_seq, seen[1].at) == (*commit.seqs, commit.at)
    assert store.changes(after=seen[1].cursor) == seen[2:]


def test_the_feed_can_wait(store, session, elsewhere):
    cursor = store.changes().cursor
    assert store.changes(cursor, wait=0.05) == []
    waiting = elsewhere(store.changes, cursor, wait=60)
    time.sleep(0.05)
    assert not waiting.done()
    say(session, "a")
    assert [change.session_id for change in waiting.result(30)] == ["s1"]
    waiting = elsewhere(store.changes, waiting.result().cursor, wait=60)
    time.sleep(0.05)
    store.close()
    assert isinstance(waiting.exception(30), moorage.Closed)


def test_get_or_create_without_a_user_does_not_return_a_users_session(store):
    with store.for_user("ann") as view:  # and closing a view leaves the store open
        say(view.create("chat"), "secret")
    assert texts(store.get("chat").context()) == ["secret"]
    for nobody_or_bob in ({}, {"user": None}, {"user": "bob"}):
        assert store.get_or_create("chat", **nobody_or_bob).context() == []


def test_an_erasure_leaves_a_users_usage_as_it_was(store):
    ann = store.for_user("ann")
    ann.create("chat").append({"role": "assistant", "content": "secret"}, usage={"output": 70})
    ann.erase("chat")
    assert ann.usage().output == 70
    assert store.for_user("bob").usage().output == 0


def test_an_extreme_payload_does_not_break_search_for_other_entries(store, session):
    deep = []
    for _ in range(600):
        deep = [deep]
    for odd in (deep, 10**5000):
        for message in ({"role": "user", "content": odd}, {"type": "function_call", "arguments": odd}):
            with contextlib.suppress(moorage.InvalidInput):
                session.append(message)
    say(store.create(), "quince")
    assert len(store.search("quince")) == 1
    assert len(session.context(1)) == 1


def test_an_argument_of_the_wrong_type_is_named(store, session):
    calls = [(session.extend, None), (session.entries, 5), (session.context, "5"), (store.search, None), (store.list,)]
    for method, *given in calls:
        with pytest.raises(moorage.InvalidInput):
            method(*given) if given else method(after=5)
    with pytest.raises(moorage.InvalidInput):
        store.create(folder=5)
