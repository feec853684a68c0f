from concurrent.futures import ThreadPoolExecutor

import pytest

import moorage
from moorage.testing import GatedStore, RecordedWrite, RecordingStore
from tests.support.messages import say, texts, user


def test_a_recording_store_lists_the_commits_that_landed():
    with RecordingStore() as store:
        session = store.create("s1")
        for _ in range(2):
            with session.mutation(key="once") as mutation:
                mutation.append(user("a"), id="A")
                mutation.set("n", 1)
                mutation.clear("log")
        with pytest.raises(moorage.NotFound):
            session.rewind("missing")
        store.shared.push("log", b"x")
    staged = [RecordedWrite("append", "A", user("a")), RecordedWrite("set", "n", 1), RecordedWrite("clear", "log")]
    assert [(each.session_id, each.writes, each.result.seqs) for each in store.commits] == [
        ("s1", staged, [1, 2, 3]),
        (None, [RecordedWrite("push", "log", b"x")], [1]),
    ]


def test_a_gated_store_lands_commits_in_the_order_that_they_are_released():
    with GatedStore() as store, ThreadPoolExecutor() as pool:
        sessions = {name: store.create(name) for name in "abc"}
        store.hold()
        writers = {name: pool.submit(say, session, name) for name, session in sessions.items()}
        held = {commit.session_id: commit for commit in [store.next_held() for _ in sessions]}
        assert held["a"].writes[0].value == user("a")
        assert store.changes() == []
        held["c"].release()
        held["b"].discard()
        held["a"].release()
        assert [change.session_id for change in store.changes()] == ["c", "a"]
        assert type(writers["b"].exception()) is moorage.StorageError
        assert sessions["b"].context() == []
        with pytest.raises(TimeoutError):
            store.next_held(0.01)


def test_a_gated_store_replays_a_rotation_that_loses_its_lease_before_it_commits():
    with ThreadPoolExecutor() as pool, GatedStore() as store:
        session = store.create()
        say(session, "a", "b")
        store.hold()
        with session.compaction(keep=1, ttl=0) as slow:
            rotation = pool.submit(slow.commit, "summary", rotate=True)
            held = store.next_held()
            with session.compaction(keep=1):
                held.release()
        assert type(rotation.exception()) is moorage.LeaseLost
        assert texts(session.context()) == ["a", "b"]
        last = pool.submit(say, session, "released by closing")
        store.next_held()
    assert last.result()[0].seq == 3
