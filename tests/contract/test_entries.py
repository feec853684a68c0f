import math
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

import moorage
from tests.support.messages import assistant, say, texts, user

PAYLOADS = [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {"n": 1.0, "z": None}}]},
    {"type": "function_call_output", "call_id": "c", "output": ""},
    {"role": "model", "parts": [{"inline_data": {"mime_type": "image/png", "data": b"\x89PNG\0"}}]},
    {"role": "user", "content": "nul \0, lone \ud83d, pair \ud83d\ude00, 日本語 \u2028"},
    {"role": ["odd"], "type": 3, 1: (2, (3,)), (4, "\udc80"): {5}, "big": -(10**40), "inf": math.inf},
    {"when": [datetime(2026, 3, 1, tzinfo=UTC), date(2026, 3, 1)], "sum": Decimal("1.10"), "id": uuid.UUID(int=7)},
    {"role": "user", "content": [{"type": "text", "text": "large \ud800" * 9000}, b"\xff" * 99_000]},
    [user(f"many {n}") for n in range(2000)],
    datetime(2025, 11, 2, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=1),
    "a bare string",
    0,
    None,
    {},
]


def test_payloads_come_back_equal(session, store):
    for payload in PAYLOADS:
        session.append(payload)
    assert session.context() == [entry.payload for entry in session.history(order="oldest")] == PAYLOADS
    assert [type(value) for value in session.context()[0]["content"][0]["input"].values()] == [float, type(None)]
    session.append([math.nan])
    assert math.isnan(session.context(1)[0][0])
    assert [hit.seq for hit in store.search("日本語 lone")] == [4]


def test_an_entry_is_immutable(session):
    message = user("first")
    session.append(message)
    message["content"] = session.context()[0]["content"] = "changed"
    assert texts(session.context()) == ["first"]


def test_a_payload_that_would_not_round_trip_is_refused(session):
    circular = []
    circular.append(circular)
    for payload in ({"x": object()}, [moorage.Usage()], circular):
        with pytest.raises(moorage.InvalidInput):
            session.append(payload)
    assert session.history() == []


def test_entries_form_a_tree_with_rising_seqs(session, clock):
    first, second = say(session, "a", "b")
    assert first.parent_id is None
    assert second.parent_id == first.id
    assert first.seq < second.seq
    assert second.kind == "message"
    assert second.at == datetime.fromtimestamp(clock.now, UTC)
    assert session.history() == [second, first]


def test_custom_kinds_need_no_registration_and_are_no_part_of_the_context(session):
    session.append({"step": 1}, kind="checkpoint")
    session.append(user("tried pears"), kind="branch_summary")
    say(session, "a")
    assert [entry.kind for entry in session.history()] == ["message", "branch_summary", "checkpoint"]
    assert texts(session.context()) == ["tried pears", "a"]


def test_callers_may_supply_ids_and_parents(session, store):
    session.append(user("a"), id="A")
    session.append(user("b"), id="B")
    assert session.append(user("c"), id="C", parent="A").parent_id == "A"
    assert texts(session.context()) == ["a", "c"]
    assert store.create("other").append(user("a"), id="A").id == "A"
    assert [entry.id for entry in session.entries(["C", "missing", "B"])] == ["C", "B"]
    assert session.entries([]) == []


@pytest.mark.parametrize(
    ("bad", "error"), [({"parent": "missing"}, moorage.NotFound), ({"id": "A"}, moorage.AlreadyExists)]
)
def test_a_missing_parent_or_a_reused_id_fails_the_whole_commit(session, store, bad, error):
    session.append(user("a"), id="A")
    cursor = store.changes().cursor

    def work(mutation):
        mutation.set("n", 1)
        mutation.append(user("b"), usage={"input": 5})
        mutation.append(user("c"), **bad)

    with pytest.raises(error):
        session.mutate(work)
    assert texts(session.history()) == ["a"]
    assert session.get("n") is None
    assert session.usage_rows() == []
    assert store.changes(cursor) == []


def test_a_pending_message_is_refused_before_storage_is_touched(session, store):
    session.append({**assistant("done"), "stopReason": "stop"})
    store.erase("s1")  # so that anything which reached storage would fail another way
    for pending in (
        {**assistant(""), "stopReason": "pending"},
        {"message": {**assistant(""), "stopReason": "pending"}},
    ):
        with pytest.raises(moorage.InvalidInput, match="pending"):
            session.append(pending)


def test_scanning_a_branch(session):
    a, b = say(session, "a", "b")
    say(session, "abandoned")
    session.rewind(to=b)
    session.append(user("mark"), kind="note")
    c, _ = say(session, "c", "d")

    def scan(*arguments, **options):
        return " ".join(texts(session.history(*arguments, **options)))

    assert scan() == "d c mark b a"
    assert scan(order="oldest") == "a b mark c d"
    assert scan(c) == "c mark b a"
    assert scan(c.id, "oldest", 2) == "a b"
    assert scan(limit=0) == ""
    assert scan(stop=b) == "d c mark b"
    assert scan(stop=b, order="oldest") == "b mark c d"
    assert scan(stop_kind="note") == "d c mark"
    assert scan(stop_kind="other", limit=9) == "d c mark b a"
    assert scan(kind="note") == "mark"
    assert scan(kind=["message"], limit=3) == "d c b"
    assert scan(kind=[]) == ""
    assert scan(after=c, limit=2) == "mark b"
    assert scan(after=a.seq, order="oldest", limit=2) == "b mark"
    with pytest.raises(moorage.InvalidInput):
        session.history(order="random")


@pytest.mark.parametrize("order", ["oldest", "newest"])
def test_paging_through_interleaved_branches(session, order):
    with session.mutation() as mutation:
        mutation.branch("side")
        for number in range(600):
            mutation.append(user(number), branch="side" if number % 2 else "main")
    seen, page = [], []
    while page := session.history(order=order, limit=130, after=page[-1] if page else None):
        seen += texts(page)
    assert seen == sorted(range(0, 600, 2), reverse=order == "newest")
    assert texts(session.context(branch="side")) == list(range(1, 600, 2))


def test_labels(session):
    a, b = say(session, "a", "b")
    session.label(a, "start")
    session.label(b.id, "first")
    session.label(b, "second")
    assert session.labels() == {a.id: "start", b.id: "second"}
    session.label(a, None)
    assert session.labels() == {b.id: "second"}
    with pytest.raises(moorage.NotFound):
        session.label("missing", "x")


def test_branches_and_rewinding_move_tips_and_remove_nothing(session):
    assert session.branches() == {"main": None}
    a, b = say(session, "a", "b")
    session.branch("retry", at=a)
    [c] = say(session, "c", branch="retry")
    assert texts(session.context()) == ["a", "b"]
    assert texts(session.context(branch="retry")) == ["a", "c"]
    assert session.branches() == {"main": b.id, "retry": c.id}
    session.rewind(to=None)
    assert session.context() == []
    assert say(session, "again")[0].parent_id is None
    session.rewind(to=b)
    assert texts(session.context()) == ["a", "b"]
    with pytest.raises(moorage.AlreadyExists):
        session.branch("retry")
    with pytest.raises(moorage.NotFound):
        session.append(user("x"), branch="unmade")


def test_a_fork_has_the_history_and_state_but_no_usage(store):
    parent = store.create("parent", title="Plums", metadata={"team": 1}, user="ann")
    a, b = say(parent, "quince", "b", usage={"output": 10})
    parent.set("todo", ["x"])
    parent.push("log", 1)
    parent.label(a, "kept")
    parent.label(b, "beyond")
    child = parent.fork(at=a)
    assert child.parent_id == "parent"
    assert child.parent_kind == "fork"
    assert child.user == "ann"
    assert child.title == "Plums"
    assert child.metadata == {"team": 1}
    assert child.get("todo") == ["x"]
    assert child.items("log") == [1]
    assert child.labels() == {a.id: "kept"}
    assert child.history() == [a]
    assert child.usage().total_tokens == 0
    assert parent.usage().output == 20
    say(child, "c")
    child.set("todo", [])
    assert texts(child.context()) == ["quince", "c"]
    assert texts(parent.context()) == ["quince", "b"]
    assert parent.get("todo") == ["x"]
    assert [hit.session_id for hit in store.search("quince")] == ["parent"]
    with pytest.raises(moorage.AlreadyExists):
        parent.fork(id=child.id)


@pytest.mark.parametrize("order", ["abc", "cba", "bac", "acb"])
def test_erasing_either_side_of_a_fork_leaves_the_other_whole(store, order):
    large = "x" * 50_000
    sessions = {"a": store.create("a")}
    say(sessions["a"], "quince", large)
    sessions["a"].set("image", large)
    sessions["b"] = sessions["a"].fork(id="b")
    say(sessions["b"], "medlar")
    sessions["c"] = sessions["b"].fork(id="c")
    for name in order:
        store.erase(name)
        del sessions[name]
        for other, session in sessions.items():
            assert texts(session.context()) == ["quince", large, *(["medlar"] if other != "a" else [])]
            assert session.get("image") == large
        assert len(store.search("quince")) == bool(sessions)
        assert len(store.search("medlar")) == bool(sessions.keys() - {"a"})


def test_generated_ids_are_found_and_cannot_be_reused_however_many_there_are(session):
    minted = session.extend(map(user, range(600)))
    wanted = [minted[0], minted[255], minted[256], minted[599]]
    for holder in (session, session.fork()):
        assert holder.entries(wanted) == wanted
        for entry in wanted:
            with pytest.raises(moorage.AlreadyExists):
                holder.append(user("again"), id=entry.id)
        assert holder.entries([*say(holder, "later"), *say(holder, "chosen", id="mine"), minted[599]])[2] == minted[599]
