"""Copied history belongs to one session, whatever the order of syncing."""

from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.transcripts import claude, pi, pi_turn, prompt, reply, turns, uuid

pytestmark = pytest.mark.usefixtures("on_each_backend")
FORKED_FROM_2 = [{**line, "forkedFrom": {"sessionId": uuid(2)}} for line in turns(1, 1)]
FAMILIES = {
    "a pure prefix wins": ({1: turns(1, 2), 2: turns(1, 1)}, {1: 100, 2: 100}, {1: (2, "continuation")}),
    "the first own line wins": (
        {1: turns(1, 1) + turns(21, 1), 2: turns(1, 1) + turns(11, 1)},
        {1: 100, 2: 200},
        {1: (2, "fork")},
    ),
    "a named origin wins all the same": (
        {1: FORKED_FROM_2 + turns(11, 1), 2: turns(1, 1) + turns(21, 1)},
        {1: 100, 2: 200},
        {1: (2, "fork")},
    ),
    "a chain": (
        {3: turns(1, 1), 2: turns(1, 2), 1: turns(1, 3)},
        {1: 100, 2: 100, 3: 100},
        {1: (2, "continuation"), 2: (3, "continuation")},
    ),
    "a copy of the later part": ({1: turns(3, 2), 2: turns(1, 2)}, {1: 100, 2: 200}, {1: (2, "fork")}),
    "twins": ({1: turns(1, 1), 2: turns(1, 1)}, {1: 100}, {2: (1, "continuation")}),
}


def outcome(home):
    sessions = home.sessions()
    parents = {key: (each["parentId"], each["parentKind"]) for key, each in sessions.items() if each["parentId"]}
    hits = sorted((hit["snippet"], hit["sessionId"]) for hit in home.hits("question*", "--limit", 99))
    return {key: row["output"] for key, row in home.costs("session").items()}, parents, hits


@pytest.mark.parametrize("family", FAMILIES)
def test_shared_replies_have_the_same_owner_in_any_sync_order(home, family):
    sessions, billed, parents = FAMILIES[family]
    paths = [claude(home.path / "files", number, lines) for number, lines in sessions.items()]
    for order in permutations(paths):
        home.start_afresh()
        for path in order:
            home.sync(path)
        found = outcome(home)
        assert found[0] == {uuid(number): output for number, output in billed.items()}
        assert found[1] == {uuid(child): (uuid(parent), kind) for child, (parent, kind) in parents.items()}
        assert len(found[2]) == sum(billed.values()) // 100


@settings(max_examples=20)
@given(st.data())
def test_any_order_of_growing_and_syncing_ends_as_one_sync_would(home, data):
    sessions = [turns(1, 2)]
    for first in range(5, 25, 2):
        grown = data.draw(st.integers(0, len(sessions) - 1))
        if len(sessions) < 4 and data.draw(st.booleans()):
            sessions.append(sessions[grown][: data.draw(st.integers(1, len(sessions[grown])))])
        else:
            sessions[grown] = sessions[grown] + turns(first, 1)
    steps = data.draw(st.lists(st.tuples(st.integers(0, len(sessions) - 1), st.integers(1, 12)), max_size=6))
    outcomes = []
    for earlier in ([], steps):
        home.start_afresh()
        for number, length in earlier:
            home.sync(claude(home.path / "files", number, sessions[number][:length]))
        home.sync(*(claude(home.path / "files", number, lines) for number, lines in enumerate(sessions)))
        outcomes.append(outcome(home))
    assert outcomes[0] == outcomes[1]
    assert sum(outcomes[0][0].values()) == 100 * len(outcomes[0][2])


def test_a_reply_has_the_largest_counts_that_any_copy_saw(home):
    claude(home.claude, 1, [prompt(1, "go"), reply(2, "part", output=9)])
    claude(home.claude, 2, [prompt(1, "go"), reply(2, "part", output=159), *turns(3, 1)])
    assert outcome(home)[0] == {uuid(1): 159, uuid(2): 100}


def test_a_copy_is_billed_until_its_origin_arrives(home):
    claude(home.claude, 1, FORKED_FROM_2 + turns(11, 1))
    assert outcome(home)[:2] == ({uuid(1): 200}, {uuid(1): (uuid(2), "fork")})
    claude(home.claude, 2, turns(1, 1))
    assert outcome(home)[0] == {uuid(1): 100, uuid(2): 100}


def test_sessions_that_name_each_other_are_still_billed_once(home):
    for number in (1, 2):
        claude(home.claude, number, [{**line, "forkedFrom": {"sessionId": uuid(3 - number)}} for line in turns(1, 1)])
    assert home.total()["output"] == 100


def test_shared_bookkeeping_makes_no_family(home):
    for number in (1, 2):
        claude(home.claude, number, [prompt(0, "Caveat", isMeta=True), *turns(number * 10, 1)])
    assert outcome(home)[1] == {}


def test_pi_entry_ids_are_compared_only_within_a_family(home):
    pi(home.pi, uuid(1), pi_turn(1, "plums"))
    pi(home.pi, uuid(2), pi_turn(1, "pears"))
    assert outcome(home)[:2] == ({uuid(1): 100, uuid(2): 100}, {})
    assert len(home.hits("done")) == 2


@pytest.mark.parametrize("order", [1, -1])
def test_a_named_origin_makes_a_family_even_if_no_prompt_is_shared(home, order):
    parent = pi(home.path / "a", uuid(1), pi_turn(1, "[redacted]"))
    fork = pi(home.path / "a", uuid(2), pi_turn(1, "secret") + pi_turn(9, "more", 30), 8, parentSession=str(parent))
    for path in [parent, fork][::order]:
        home.sync(path)
    assert outcome(home)[0] == {uuid(1): 100, uuid(2): 30}
