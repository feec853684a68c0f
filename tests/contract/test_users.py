"""A user's data: listing it, counting its cost, exporting it and erasing it."""

from datetime import UTC, datetime, timedelta

import pytest

import moorage
from tests.support.messages import say, texts, user


def ids(page):
    return [session.id for session in page]


def rotate(session):
    say(session, "a", "b")
    with session.compaction(keep=1) as compaction:
        return compaction.commit("summary", rotate=True)


def test_sessions_are_listed_and_counted_by_their_metadata(store):
    for number, metadata in enumerate(
        [{"plan": "pro", "seats": 2}, {"plan": "free", "note": "pro"}, {"old": {"plan": "pro"}}, {"seats": 2.0}, None]
        + [{"plan": "pro", "seats": None}] * 3
    ):
        store.create(f"s{number}", metadata=metadata)
    store.for_user("ann").create("hers", metadata={"plan": "pro", "seats": 2})
    assert ids(store.list(metadata={"plan": "pro", "seats": 2})) == ["hers", "s0"]
    assert ids(store.list(metadata={"seats": 2})) == ["hers", "s3", "s0"]
    assert ids(store.list(metadata={"old": {"plan": "pro"}})) == ["s2"]
    assert store.count(metadata={"seats": None}) == 3
    assert store.count(metadata={"plan": "pro"}) == 5
    assert store.for_user("ann").count(metadata={"plan": "pro"}) == 1
    assert store.count() == 9
    first = store.list(metadata={"seats": 2}, limit=2)
    assert ids(first + store.list(metadata={"seats": 2}, limit=2, after=first.cursor)) == ["hers", "s3", "s0"]
    for wrong in ({"metadata": ["plan"]}, {"order": "newest"}):
        with pytest.raises(moorage.InvalidInput):
            store.list(**wrong)


def test_sessions_can_be_listed_by_their_last_activity(store, clock):
    sessions = [store.create(name) for name in "abc"]
    for session in (sessions[1], sessions[0]):
        clock.now += 1
        say(session, "again")
    first = store.list(order="activity", limit=1)
    assert ids(first + store.list(order="activity", after=first.cursor)) == ["a", "b", "c"]
    assert ids(store.list()) == ["c", "b", "a"]


def test_a_rotated_conversation_is_listed_once(store, session):
    latest = rotate(rotate(session))
    assert ids(store.list()) == [latest.id]
    assert store.count() == 1
    assert store.count(rotated=True) == len(store.list(rotated=True)) == 3


def test_a_session_says_when_it_ended_and_whether_that_was_automatic(store, session, clock):
    def end():
        again = store.get("s1")
        return again.ended_at and again.ended_at.timestamp(), again.end_is_automatic

    assert end() == (None, False)
    session.end("idle_timeout")
    assert end() == (clock.now, True)
    say(session, "back")
    assert end() == (None, False)
    clock.now += 5
    session.end("done")
    clock.now += 5
    session.end("done again")
    assert end() == (clock.now - 5, False)
    assert session.ended_at == store.get("s1").ended_at
    session.reopen()
    rotate(session)
    assert end() == (clock.now, False)


def test_usage_can_be_limited_to_a_period_and_grouped(store, clock):
    start = datetime.fromtimestamp(clock.now, UTC)
    for name, model, output in (("ann", "gpt-5", 1), ("ann", "gpt-5-mini", 10), ("bob", "gpt-5", 100)):
        store.for_user(name).get_or_create("chat").add_usage({"model": model, "output": output})
        clock.now += 86_400

    def outputs(view, **options):
        return {key: totals.output for key, totals in view.usage(**options).items()}

    assert store.usage(since=start + timedelta(days=1)).output == 110
    assert store.usage(until=start + timedelta(days=1)).output == 1
    assert store.usage(since=start + timedelta(seconds=1), until=start + timedelta(days=1, seconds=1)).output == 10
    assert outputs(store, by="user") == {"ann": 11, "bob": 100}
    assert outputs(store, by="session") == {"ann/chat": 11, "bob/chat": 100}
    assert outputs(store.for_user("ann"), by="session") == {"chat": 11}
    assert outputs(store.for_user("ann"), by="model") == {"gpt-5": 1, "gpt-5-mini": 10}
    assert outputs(store, by="day") == {"2026-03-01": 1, "2026-03-02": 10, "2026-03-03": 100}
    for wrong in ({"by": "colour"}, {"since": start.replace(tzinfo=None)}, {"until": "today"}):
        with pytest.raises(moorage.InvalidInput):
            store.usage(**wrong)


def test_usage_never_adds_one_users_tokens_to_anothers(store):
    owners = [(None, "c"), ("unknown", "c"), (None, "a/b/c"), ("a", "b/c"), ("a/b", "c"), ("a%2Fb", "c")]
    for power, (owner, name) in enumerate(owners):
        view = store.for_user(owner) if owner else store
        view.create(name).add_usage({"model": "gpt-5", "output": 2**power})

    by_user = {key: totals.output for key, totals in store.usage(by="user").items()}
    by_session = {key: totals.output for key, totals in store.usage(by="session").items()}
    assert by_user == {"": 5, "unknown": 2, "a": 8, "a/b": 16, "a%2Fb": 32}
    assert by_session == {"c": 1, "unknown/c": 2, "/a/b/c": 4, "a/b/c": 8, "a%2Fb/c": 16, "a%252Fb/c": 32}


def test_lists_can_be_enumerated(store, session):
    for name in ("log/b", "log/a", "log/a", "other", "gone"):
        store.shared.push(name, 1)
    store.shared.clear("gone")
    store.shared.set("value", 1)
    assert store.shared.lists() == ["log/a", "log/b", "other"]
    assert store.shared.lists("log/", after="log/a") == ["log/b"]
    assert store.for_user("ann").shared.lists() == []
    with session.mutation() as mutation:
        mutation.push("staged", 1)
        assert mutation.lists() == ["staged"]


def test_an_export_has_all_of_one_user_and_nothing_of_another(store):
    ann = store.for_user("ann")
    session = ann.create("chat", title="Hers", metadata={"plan": "pro"})
    first = session.append(user("kept"), usage={"model": "gpt-5", "output": 3})
    abandoned = session.append(user(b"rewound" * 5000))
    session.rewind(to=first)
    session.branch("side", at=abandoned)
    session.label(first, "start")
    session.set("todo", {1, 2})
    session.push("log", "one")
    ann.shared.set("theme", "dark")
    ann.shared.push("seen", "chat")
    say(store.for_user("bob").create("chat"), "his")
    store.shared.set("everyone's", 1)
    exported = store.export_user("ann")
    [one] = exported.sessions
    assert one.id == "chat"
    assert one.title == "Hers"
    assert one.metadata == {"plan": "pro"}
    assert one.entries == [first, abandoned]
    assert one.branches == {"main": first.id, "side": abandoned.id}
    assert one.labels == {first.id: "start"}
    assert one.values == {"todo": {1, 2}}
    assert one.lists == {"log": ["one"]}
    assert exported.values == {"theme": "dark"}
    assert exported.lists == {"seen": ["chat"]}
    assert exported.usage.output == one.usage.output == 3
    assert store.export_user("nobody").sessions == []
    for call in (ann.export_user, ann.erase_user):
        with pytest.raises(moorage.InvalidInput):
            call("bob")


def test_erasing_a_user_spares_everyone_else_and_the_totals(store):
    ann, bob = store.for_user("ann"), store.for_user("bob")
    for view in (ann, bob, store):
        rotate(view.create("chat")).add_usage({"output": 1})
        view.shared.set("theme", "dark")
    cursor = store.changes().cursor
    assert store.erase_user("ann") == 2
    assert ann.count(rotated=True) == 0
    assert ann.shared.get("theme") is None
    assert ann.usage().output == 0
    assert bob.count(rotated=True) == 2
    assert bob.shared.get("theme") == "dark"
    assert bob.usage().output == 1
    assert texts(store.get("chat").latest().context()) == ["summary", "b"]
    assert store.shared.get("theme") == "dark"
    assert store.usage().output == 3
    assert {change.user for change in store.changes()} == {"bob", None}
    assert {(change.kind, change.session_id) for change in store.changes(cursor)} == {("erasure", None)}
    assert [(change.kind, change.session_id) for change in ann.changes(cursor)] == [("erasure", None)]
    assert bob.changes(cursor) == []
    assert store.erase_user("ann") == 0


def test_work_under_way_does_not_bring_an_erased_user_back(store):
    ann = store.for_user("ann")
    ann.shared.set("theme", "dark")
    mutation = ann.create("chat").begin()
    mutation.append(user("late"))
    store.erase_user("ann")
    for late in (mutation.finish, lambda: ann.shared.set("theme", "late")):
        with pytest.raises(moorage.NotFound):
            late()
    assert store.export_user("ann") == moorage.UserExport(
        user="ann", sessions=[], values={}, lists={}, usage=moorage.Totals()
    )
    ann.shared.set("theme", "a new start")
    assert ann.shared.get("theme") == "a new start"


def test_the_feed_is_bounded_and_tells_a_follower_that_is_too_far_behind(open_store, target):
    if target == ":memory:":
        pytest.skip("it has to be opened twice")
    with open_store(keep_changes=5) as store:
        session = store.create("s1")
        say(session, "zebra")
        cursor = store.changes().cursor
        say(session, *(f"word{number}" for number in range(20)))
    store = open_store()
    assert [change.first_seq for change in store.changes()] == [17, 18, 19, 20, 21]
    with pytest.raises(moorage.TooFarBehind) as behind:
        store.changes(cursor)
    assert store.changes(behind.value.cursor) == []
    assert len(store.changes(behind.value.cursor - 5)) == 5
    for word in ("zebra", "word3", "word19"):
        assert len(store.search(word, exact=True)) == 1
