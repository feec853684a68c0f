from dataclasses import dataclass

import pydantic
import pytest

import moorage
from tests.support.messages import assistant


@pytest.fixture(params=["session", "store-wide"])
def state(request, store):
    return store.create("s1") if request.param == "session" else store.shared


def test_values_can_be_set_read_and_deleted(state):
    assert state.value("a") is None
    assert state.get("a") is None
    assert state.get("a", 7) == 7
    commit = state.set("a", None)
    assert state.value("a") == moorage.Value("a", None, commit.first_seq)
    assert state.get("a", 7) is None
    assert state.set("a", b"\0\xff").first_seq == state.value("a").seq > commit.first_seq
    assert state.get("a") == b"\0\xff"
    state.delete("a")
    assert state.value("a") is None


def test_prefix_scans(state):
    names = ["a", "a\0", "a%", "a/1", "a/2", "a/é", "a/\U0010ffff", "a_", "b"]
    with state.mutation() as mutation:
        for name in reversed(names):
            mutation.set(name, name)
        mutation.push("a/list", 1)
    assert [each.value for each in state.values()] == names
    assert [each.name for each in state.values("a/")] == names[3:7]
    assert [each.name for each in state.values("a/", after="a/1", limit=2)] == names[4:6]
    assert [each.name for each in state.values("a%")] == ["a%"]
    assert state.values("A") == []


def test_lists_page_by_seq(state):
    seqs = [state.push("log", item).first_seq for item in (1, None, b"x", 1)]
    state.set("log", "a value is another thing")
    first = state.items("log", limit=3)
    assert first == [1, None, b"x"]
    assert first.seqs == seqs[:3]
    assert first.cursor == seqs[2]
    rest = state.items("log", after=first.cursor)
    assert rest == [1]
    assert state.items("log", after=rest.cursor) == []
    assert state.items("log", order="newest", after=seqs[3], limit=2) == [b"x", None]
    state.clear("log")
    assert state.items("log") == []
    assert state.get("log") == "a value is another thing"


@dataclass
class Task:
    name: str
    data: bytes = b""


class Plan(pydantic.BaseModel):
    steps: int


def test_typed_keys(state):
    todo, plans = moorage.Key("todo", list[Task]), moorage.Key("plans", Plan)
    state.set(todo, [Task("weed", b"\0")])
    state.push(plans, Plan(steps=2))
    assert state.get(todo) == [Task("weed", b"\0")]
    assert state.items(plans) == [Plan(steps=2)]
    assert state.get("todo") == [{"name": "weed", "data": b"\0"}]
    with pytest.raises(moorage.InvalidInput):
        state.set(todo, "not tasks")
    with pytest.raises(moorage.InvalidInput):
        state.get(moorage.Key("todo", int))


def test_each_session_each_user_and_the_store_have_state_of_their_own(store):
    holders = [store.create("a"), store.create("b"), store.shared, store.for_user("ann").shared]
    for number, holder in enumerate(holders):
        holder.set("n", number)
    assert [holder.get("n") for holder in holders] == [0, 1, 2, 3]
    assert len(store.list()) == 2


def test_store_wide_state_can_land_in_a_sessions_commit(store, session):
    def work(mutation, entry_id):
        mutation.shared.push("seen", entry_id)
        mutation.append(assistant("a"), id="A")

    session.mutate(lambda mutation: work(mutation, 1))
    with pytest.raises(moorage.AlreadyExists):
        session.mutate(lambda mutation: work(mutation, 2))
    with session.mutation() as mutation:
        mutation.shared.push("seen", 3)
        assert mutation.shared.items("seen") == [1, 3]
        assert mutation.items("seen") == []
        assert store.shared.items("seen") == [1]
    assert store.shared.items("seen") == [1, 3]


def test_a_shared_large_value_survives_when_its_other_references_are_deleted(store, session):
    large = b"\x01" * 40_000
    other = store.create("other")
    for holder, name in ((session, "a"), (session, "b"), (other, "a")):
        holder.set(name, [large, large])
    session.set("a", [large])
    session.delete("a")
    store.erase("other")
    assert session.get("b") == [large, large]


USAGES = [
    moorage.Usage(input=10, output=5, cache_read=30),
    {"input": 10, "output": 5, "cacheRead": 30, "cacheWrite": 0, "cost": {"total": 1}},
    {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 30, "cache_creation": None},
    {"prompt_tokens": 40, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 30}},
    {"input_tokens": 40, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 30}},
    {"promptTokenCount": 40, "candidatesTokenCount": 2, "thoughtsTokenCount": 3, "cachedContentTokenCount": 30},
]


def test_usage_is_parsed_in_each_providers_format(session):
    for usage in USAGES:
        session.append({**assistant("a"), "model": "gpt-5"}, usage=usage)
    assert session.usage_rows() == [moorage.Usage(model="gpt-5", input=10, output=5, cache_read=30)] * len(USAGES)
    for bad in ({"tokens": 5}, {"input": "5"}, {"input": 10**20}):
        with pytest.raises(moorage.InvalidInput):
            session.add_usage(bad)


def test_usage_rows_with_adjustments_are_priced(store, session):
    entry = session.append(assistant("a"), usage={"model": "claude-sonnet-4-5", "input": 1000, "output": 100})
    adjustment = session.add_usage({"model": "claude-sonnet-4-5", "input": -500})
    session.add_usage(moorage.Usage(model="house", output=7, cost_micros=42))
    session.add_usage({"model": "house", "output": 3})
    totals = moorage.Totals(input=500, output=110, total_tokens=610, cost_micros=1500 + 1500 + 42, unpriced_tokens=3)
    assert session.usage() == store.usage() == totals
    assert session.usage_rows(limit=2).seqs == [entry.seq, adjustment.first_seq]
    assert [row.cost_micros for row in session.usage_rows(after=adjustment.first_seq)] == [42, None]
    store.erase("s1")
    assert store.usage() == totals
