"""Commits, mutations, the session lock, closing and leases."""

import threading
from concurrent.futures import wait

import pytest

import moorage
from tests.support.messages import say, texts, user


def is_blocked(future):
    return not wait([future], timeout=0.1).done


def test_a_commit_mixes_writes_in_order_with_one_time(session, clock):
    before = say(session, "first")[0].seq
    with session.mutation() as mutation:
        mutation.set("n", 1)
        entry = mutation.append(user("a"))
        clock.now += 9
        mutation.push("log", "x")
        mutation.label(entry, "new")
        mutation.add_usage({"output": 3})
        mutation.set("n", 2)
        result = mutation.commit()
    assert result.seqs == list(range(before + 1, before + 7))
    assert result.first_seq == result.seqs[0]
    assert entry.seq == result.seqs[1]
    assert entry.at == result.at
    assert session.value("n") == moorage.Value("n", 2, result.seqs[5])
    assert session.items("log").seqs == [result.seqs[2]]
    assert session.history(limit=1) == [entry]
    assert session.usage_rows().seqs == [result.seqs[4]]


def test_an_empty_commit_is_fine(store, session):
    with session.mutation() as mutation:
        result = mutation.commit()
    assert result.seqs == []
    assert result.first_seq is None
    assert session.extend([]) == []
    assert store.changes() == []


def test_a_repeated_idempotency_key_writes_nothing(store, session, clock):
    first = session.append(user("a"), key="turn-1", usage={"output": 1})
    batch = session.extend([user("b"), user("c")], key="turn-2")
    pushed = session.push("log", 1, key="push-1")
    clock.now += 9
    cursor = store.changes().cursor
    assert session.append(user("a, again"), key="turn-1", usage={"output": 1}) == first
    assert session.extend(iter([user("b"), user("c")]), key="turn-2") == batch
    assert session.push("log", 1, key="push-1") == moorage.Commit(pushed.seqs, pushed.at, repeated=True)
    assert texts(session.history()) == ["c", "b", "a"]
    assert session.items("log") == [1]
    assert session.usage().output == 1
    assert store.changes(cursor) == []
    assert say(store.create("other"), "own keys", key="turn-1")[0].payload == user("own keys")


def test_a_key_covers_a_whole_mutation_or_one_write_in_it(session):
    for _ in range(2):
        with session.mutation(key="once") as mutation:
            mutation.set("once", mutation.get("once", 0) + 1)
        with session.mutation() as mutation:
            mutation.append(user("a"), key="entry")
            mutation.set("twice", mutation.get("twice", 0) + 1)
    assert session.get("once") == 1
    assert session.get("twice") == 2
    assert texts(session.context()) == ["a"]


def test_no_update_is_lost(store, session, elsewhere):
    def count():
        for _ in range(25):
            with store.get("s1").mutation() as mutation:
                mutation.set("n", mutation.get("n", 0) + 1)

    for counter in [elsewhere(count) for _ in range(6)]:
        counter.result()
    assert session.get("n") == 150


def test_a_mutation_reads_what_it_staged_and_no_one_else_does(session, store, elsewhere):
    session.set("gone", 1)
    with session.mutation() as mutation:
        mutation.set("n", 1)
        mutation.delete("gone")
        mutation.push("log", "x")
        entry = mutation.append(user("a"))
        assert mutation.get("n") == 1
        assert mutation.value("gone") is None
        assert mutation.items("log") == ["x"]
        assert texts(mutation.context()) == ["a"]
        assert entry.seq == 0
        assert session.get("n") is None
        assert session.get("gone") == 1
        assert elsewhere(session.context).result(30) == []
        elsewhere(lambda: say(store.create("other"), "not held up")).result(30)
        mutation.commit()
        assert elsewhere(session.get, "n").result(30) == 1
        assert mutation.get("n") == 1


def test_an_exception_drops_what_was_staged_but_not_what_was_committed(session):
    def work(mutation, name):
        mutation.set(name, 1)
        if name == "committed":
            mutation.commit()
        raise KeyError

    for name in ("dropped", "committed"):
        with pytest.raises(KeyError), session.mutation() as mutation:
            work(mutation, name)
    assert [each.name for each in session.values()] == ["committed"]


def test_a_mutation_cannot_be_used_after_a_failed_commit(session):
    with session.mutation() as mutation:
        mutation.set("n", 1)
        mutation.append(user("a"), parent="missing")
        with pytest.raises(moorage.NotFound):
            mutation.commit()
        for again in (mutation.commit, lambda: mutation.set("n", 2)):
            with pytest.raises(moorage.Closed, match="one attempt"):
                again()
    assert session.get("n") is None


def test_the_lock_is_held_until_the_scope_ends_and_then_the_handle_is_dead(session, elsewhere):
    with session.mutation() as mutation:
        mutation.push("log", "holder")
        mutation.commit()
        queued = []
        for number in range(3):
            queued.append(elsewhere(session.push, "log", number))
            assert is_blocked(queued[-1])
    wait(queued, 30)
    assert session.items("log") == ["holder", 0, 1, 2]
    for dead in (lambda: mutation.get("n"), lambda: mutation.set("n", 1), mutation.commit, mutation.__enter__):
        with pytest.raises(moorage.Closed):
            dead()


def test_the_callback_and_explicit_forms(session, elsewhere):
    assert session.mutate(lambda mutation: [mutation.set("n", 1), "returned"][1]) == "returned"
    for number, keep in ((2, True), (3, False)):
        mutation = session.begin()
        mutation.set("n", number)
        other = elsewhere(session.set, "other", number)
        assert is_blocked(other)
        mutation.finish(commit=keep)
        mutation.finish()
        other.result(30)
    assert session.get("n") == 2


def test_a_waiting_writer_times_out(open_store, elsewhere):
    session = open_store(timeout=0.05).get_or_create("s1")
    with session.mutation():
        for writer in (elsewhere(session.set, "n", 1), elsewhere(session.begin, timeout=0)):
            assert type(writer.exception(30)) is moorage.SessionBusy
    assert session.get("n") is None
    assert session.set("n", 1).first_seq == 1


def test_a_writer_that_could_only_deadlock_raises(store, session):
    with session.mutation() as mutation:
        for stuck in (lambda: say(store.get("s1"), "a"), session.begin, store.close, lambda: store.erase("s1")):
            with pytest.raises(moorage.Deadlock):
                stuck()
        mutation.set("n", 1)
    assert session.get("n") == 1


def test_of_two_that_wait_for_each_other_one_raises_and_the_other_continues(store, elsewhere):
    sessions, both_hold = [store.create("a"), store.create("b")], threading.Barrier(2)

    def cross(first, second):
        with first.mutation():
            both_hold.wait()
            second.set("n", 1)

    crossing = [elsewhere(cross, *sessions), elsewhere(cross, *reversed(sessions))]
    assert {type(each.exception(20)) for each in crossing} == {moorage.Deadlock, type(None)}


def test_reads_see_a_commit_whole_or_not_at_all(session, elsewhere):
    def write():
        for number in range(60):
            with session.mutation() as mutation:
                for name in "abc":
                    mutation.set(name, number)
                    mutation.append(user(number))

    writer = elsewhere(write)
    while not writer.done():
        assert len({each.value for each in session.values()}) <= 1
        assert len(session.context()) % 3 == 0
    assert writer.result() is None
    assert session.get("c") == 59


def test_close_waits_for_a_mutation_and_refuses_all_later_work(store, session, elsewhere):
    with session.mutation() as mutation:
        closing = elsewhere(store.close)
        assert is_blocked(closing)
        with pytest.raises(moorage.Closed):
            session.get("n")
        mutation.set("n", mutation.get("n", 0) + 1)
        assert not closing.done()
    closing.result(30)
    assert mutation.result.seqs == [1]
    store.close()
    later = [store.list, store.create, store.changes, store.usage, session.context, session.begin, session.fork]
    for work in [*later, lambda: store.search("a"), lambda: store.shared.get("a"), lambda: store.shared.set("a", 1)]:
        with pytest.raises(moorage.Closed):
            work()


def test_a_lease_keeps_other_writers_out_and_names_its_holder(session):
    with session.lease("worker-1", ttl=60) as owned:
        say(owned, "a")
        owned.mutate(lambda mutation: mutation.set("n", 1))
        for refused in (lambda: session.lease("worker-2"), lambda: say(session, "b"), session.compaction().__enter__):
            with pytest.raises(moorage.SessionBusy, match="worker-1"):
                refused()
    say(session, "c")
    with pytest.raises(moorage.LeaseLost):
        say(owned, "after its end")
    assert texts(session.context()) == ["a", "c"]
    assert session.get("n") == 1


def test_a_lease_expires_unless_renewed_and_a_displaced_owner_is_fenced_off(session, clock):
    with session.lease("worker-1", ttl=60) as first:
        clock.now += 59
        first.renew()
        clock.now += 59
        with pytest.raises(moorage.SessionBusy):
            session.lease("worker-2")
        assert first.expires_at.timestamp() == clock.now + 1
        clock.now += 1
        say(first, "late, but no one came")
        second = session.lease("worker-2")
        assert second.owner == "worker-2"
        assert second.fence > first.fence
        for stale in (lambda: say(first, "displaced"), first.renew, lambda: first.end("tui_close")):
            with pytest.raises(moorage.LeaseLost, match="worker-2"):
                stale()
    say(second, "still the owner")
    assert texts(session.context()) == ["late, but no one came", "still the owner"]


def test_an_owner_is_also_displaced_by_its_own_restart_or_a_plain_write_after_expiry(session, clock):
    before, after = session.lease("worker-1"), session.lease("worker-1")
    with pytest.raises(moorage.LeaseLost):
        say(before, "x")
    clock.now += 60
    say(session, "a")
    with pytest.raises(moorage.LeaseLost):
        say(after, "x")


def test_leases_expire_by_the_real_clock(open_store):
    session = open_store().create()
    session.lease("brief", ttl=0)
    session.lease("lasting", ttl=60)
    with pytest.raises(moorage.SessionBusy, match="lasting"):
        session.lease("third")


def test_an_idempotency_key_is_shared_by_direct_writes_and_mutations(session):
    batch = session.extend([user("a"), user("b")], key="k")
    with session.mutation() as mutation:
        again = mutation.extend([user("a"), user("b")], key="k")
        mutation.label(again[0], "found by its first id")
    assert again == batch
    assert session.labels() == {batch[0].id: "found by its first id"}
    session.set("n", 1, key="for a value")
    for key in ("k", "for a value"):
        with pytest.raises(moorage.Conflict):
            session.append(user("would be lost"), key=key)
    for _ in range(2):
        with session.mutation(key="whole") as mutation:
            mutation.append(user("c"), id="C")
            assert texts(mutation.context()) == ["a", "b", "c"]


def test_keys_and_a_lease_last_through_a_rotation(store, session):
    say(session, "a")
    paid = session.append(user("pay"), key="t1")
    with session.lease("worker") as owned:
        with owned.compaction(keep=1) as compaction:
            child = compaction.commit("summary", rotate=True)
        child.renew()
        assert child.append(user("pay"), key="t1") == paid
        for refused in (lambda: say(session.latest(), "rival"), lambda: store.erase(child.id)):
            with pytest.raises(moorage.SessionBusy, match="worker"):
                refused()
        say(child, "owner")
    say(session.latest(), "free again")
    assert texts(child.context()) == ["summary", "pay", "owner", "free again"]


@pytest.mark.parametrize("flavour", [("sqlite", "sync"), ("postgres", "async")])
def test_closing_releases_leases(open_store):
    store = open_store()
    session = store.create("s1")
    with session.lease("worker") as owned, owned.compaction():
        store.close()
    with open_store().get("s1").lease("next") as owned, owned.compaction():
        assert owned.fence == 2
