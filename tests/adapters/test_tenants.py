"""Users of one store, through the SDKs' adapters."""

import asyncio
import gc
import json
import sys
from contextlib import closing

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.types import interrupt

import moorage
from moorage.adapters.adk import MoorageSessionService
from moorage.adapters.claude_agent import MoorageSessionStore
from moorage.adapters.langgraph import MoorageSaver
from moorage.adapters.openai_agents import MoorageSession
from moorage.platform.config import load_from
from moorage.query import live_cost
from moorage.query.prices.book import PriceBook
from moorage.store import connect, sessions, sources
from tests.adapters.test_langgraph import THREAD, answer, ask, graph
from tests.support.home import append, write
from tests.support.traces import MARKER, traces
from tests.support.transcripts import claude, claude_lines, turns, uuid

run = asyncio.run


def as_user(user, thread="t"):
    return {"configurable": {"thread_id": thread, "user_id": user}}


def said(text):
    return {"role": "user", "content": text}


def test_two_users_of_one_thread_id_never_see_each_other(store):
    chat = graph(saver := MoorageSaver(store))
    assert ask(chat, "quince", as_user("alice")) == ["quince", "Heard 1"]
    assert ask(chat, "medlar", as_user("bob")) == ["medlar", "Heard 1"]
    assert ask(chat, "again", chat.get_state(as_user("alice")).config) == ["quince", "Heard 1", "again", "Heard 3"]
    assert ask(graph(MoorageSaver(store, user="bob")), "more")[0] == "medlar"
    assert {each.config["configurable"]["user_id"] for each in saver.list(as_user("bob"))} == {"bob"}
    assert {each.config["configurable"]["user_id"] for each in saver.list(None)} == {"alice", "bob"}
    assert [(hit.session_id, hit.user) for hit in store.search("medlar")] == [("t", "bob")]
    MoorageSaver(store, user="alice").delete_thread("t")
    assert [(each.id, each.user) for each in store.list()] == [("t", "bob")]


def test_a_call_with_no_user_gets_no_users_thread(store):
    chat = graph(saver := MoorageSaver(store))
    ask(chat, "quince", as_user("alice"))
    assert chat.get_state(THREAD).values == {}
    assert list(saver.list(THREAD)) == []
    assert ask(chat, "medlar") == ["medlar", "Heard 1"]
    saver.delete_thread("t")
    assert ask(chat, "again", as_user("alice")) == ["quince", "Heard 1", "again", "Heard 3"]


@pytest.mark.parametrize(
    "change",
    [
        lambda saver: saver.delete_thread("t"),
        lambda saver: saver.prune(["t"]),
        lambda saver: saver.prune(["t"], strategy="delete"),
        lambda saver: saver.copy_thread("t", "copy"),
    ],
    ids=["delete", "prune", "prune-delete", "copy"],
)
def test_a_change_that_names_no_user_is_refused_for_a_users_thread(store, change):
    ask(graph(saver := MoorageSaver(store)), "quince", as_user("alice"))
    before = list(saver.list(None))
    with pytest.raises(moorage.InvalidInput, match="belongs to a user"):
        change(saver)
    assert list(saver.list(None)) == before


def test_a_call_with_no_user_gets_no_users_subgraph(store):
    chat = graph(saver := MoorageSaver(store), graph(True))
    ask(chat, "quince", as_user("alice"))
    subgraph = {"thread_id": "t", "checkpoint_ns": "n0"}
    assert saver.get_tuple({"configurable": subgraph | {"user_id": "alice"}}) is not None
    assert saver.get_tuple({"configurable": subgraph}) is None
    assert ask(chat, "medlar") == ["medlar", "Heard 1"]


def test_user_ids_that_the_store_cannot_hold_stay_apart(store):
    chat = graph(MoorageSaver(store))
    for user in ("a\n", "a\t", "a?", "a" * 999 + "1", "a" * 999 + "2"):
        assert ask(chat, "quince", as_user(user)) == ["quince", "Heard 1"]


def test_a_copy_of_a_thread_tells_nothing_of_other_users_ids(store):
    for user in ("a", "b"):
        ask(graph(saver := MoorageSaver(store.for_user(user))), "quince", as_user(None, "g"))
        saver.copy_thread("g", "g2")
        assert sorted(each.id for each in store.for_user(user).list()) == ["g", "g2"]


def test_erasing_an_id_takes_all_that_sdks_keep_under_it(home, store):
    a, b = store.for_user("a"), store.for_user("b")
    a.create("x").append(said(MARKER))
    run(MoorageSession("x~9", a).add_items([said("of its own")]))
    run(MoorageSession("x", a).add_items([said(MARKER)]))
    b.create("x").append(said("medlar"))
    for tenant, text in ((a, MARKER), (b, "quince")):
        ask(graph(MoorageSaver(tenant)), text, as_user(None, "x"))
    spent = a.usage()
    a.erase("x")
    assert sorted((each.user, each.id) for each in store.list()) == [("a", "x~9"), ("b", "x"), ("b", "x~2")]
    assert traces(home) == []
    assert a.usage() == spent
    assert home.costs("user")["a"]["output"] == 1


def test_a_message_that_is_carried_to_another_thread_is_billed_once(store):
    chat = graph(MoorageSaver(store))
    carried = chat.invoke({"messages": [("user", "quince")]}, THREAD)["messages"]
    chat.invoke({"messages": carried}, as_user(None, "other"))
    assert [store.get(thread).usage().output for thread in ("t", "other")] == [1, 1]


def test_a_reply_outside_any_list_is_billed_once(store):
    usage = {"input_tokens": 10, "output_tokens": 7, "total_tokens": 17}
    alone = AIMessage("Done", id="a-reply-with-a-long-id", usage_metadata=usage)
    graph(MoorageSaver(store), lambda state: {"last": alone}, lambda state: state, state=dict).invoke({}, THREAD)
    assert store.usage().output == 7


def test_pruning_leaves_the_live_messages_findable(store):
    chat = graph(saver := MoorageSaver(store))
    first = chat.invoke({"messages": [("user", "weed")]}, THREAD)["messages"][0]
    chat.invoke({"messages": [RemoveMessage(id=first.id), ("user", "quince")]}, THREAD)
    saver.prune(["t"])
    assert [len(store.search(word)) for word in ("weed", "quince", "Heard")] == [0, 1, 2]


@pytest.mark.parametrize("rotate", [False, True])
def test_the_openai_session_continues_from_a_compaction(store, rotate):
    session = MoorageSession("s", store)
    run(session.add_items([said("old"), said("kept")]))
    with store.get("s").compaction(keep=1) as compaction:
        compaction.commit("summary", rotate=rotate)
    run(session.add_items([said("new")]))
    for each in (session, MoorageSession("s", store)):
        assert run(each.get_items()) == store.get("s").latest().context() == list(map(said, ["summary", "kept", "new"]))
    assert run(session.get_items(2)) == [said("kept"), said("new")]
    assert [run(session.pop_item()) for _ in range(2)] == [said("new"), said("kept")]
    assert run(session.get_items()) == [said("summary")]
    run(session.clear_session())
    assert list(store.list()) == []
    assert run(session.get_items()) == []


def test_a_compaction_that_the_sdk_would_ignore_is_refused(store):
    ask(graph(MoorageSaver(store)), "quince")
    with pytest.raises(moorage.Refused, match="langgraph decides"), store.get("t").compaction(keep=1):
        pass


def test_the_library_changes_nothing_global(home, store):
    path = claude(home.claude, 1, turns(1, 1))
    home.sync()
    append(path, claude_lines(1, turns(3, 1)))
    before = gc.get_threshold(), sys.getswitchinterval()
    try:
        gc.set_threshold(1234, 5, 6), sys.setswitchinterval(0.25)
        store.erase(uuid(1))
        assert gc.get_threshold() == (1234, 5, 6)
        assert sys.getswitchinterval() == 0.25
    finally:
        gc.set_threshold(*before[0]), sys.setswitchinterval(before[1])


@pytest.mark.parametrize("forked", [0, 1])
def test_a_fork_stays_whole_when_a_rotated_conversation_is_erased(store, forked):
    first = store.create("x")
    first.extend([said("one"), said("two")])
    with first.compaction(keep=1) as compaction:
        second = compaction.commit("summary", rotate=True)
    fork = (first, second)[forked].fork()
    before = fork.context()
    store.erase("x")
    assert fork.context() == before


def test_a_subgraphs_state_is_its_users(store):
    chat = graph(MoorageSaver(store), graph(None, answer, lambda state: interrupt("Go on?")))
    configs = {"nobody": THREAD, "alice": as_user("alice"), "bob": as_user("bob")}
    for name, config in configs.items():
        chat.invoke({"messages": [("user", name)]}, config)
    for name, config in configs.items():
        assert chat.get_state(config, subgraphs=True).tasks[0].state.values["messages"][0].content == name
        history = chat.get_state_history(chat.get_state(config).tasks[0].state)
        assert next(history).values["messages"][0].content == name
    chat.update_state(chat.get_state(as_user("bob")).tasks[0].state, {"messages": [("user", "quince")]}, as_node="n0")
    assert [hit.user for hit in store.search("quince")] == ["bob"]


def test_a_long_id_is_erased_with_the_session_that_an_sdk_keeps_under_it(store):
    store.create(long := "k" * 250).append(said("medlar"))
    run(MoorageSession(long, store).add_items([said("quince")]))
    store.erase(long)
    assert store.search("quince") == []


def test_adks_renumbered_session_and_its_users_state_can_be_erased(home, store):
    service = MoorageSessionService(store)
    for app in ("one", "two", "three"):
        session_id = "y" if app == "three" else "x"
        run(service.create_session(app_name=app, user_id="a", session_id=session_id, state={"user:note": MARKER}))
    run(service.delete_session(app_name="one", user_id="a", session_id="x"))
    store.erase("x")
    assert [each.id for each in store.list()] == ["y"]
    assert run(service.get_user_state(app_name="one", user_id="a")) == {"note": MARKER}
    home.run("erase", "--all", "--yes")
    assert run(service.get_user_state(app_name="one", user_id="a")) == {}
    assert traces(home) == []


def test_a_user_does_not_take_over_another_projects_synced_session(home, store):
    claude(home.claude, 1, turns(1, 1))
    home.sync()
    key = {"project_key": "-w-other", "session_id": uuid(1)}
    run(MoorageSessionStore(store, user="b").append(key, turns(11, 1)))
    assert [len(store.for_user("b").search(word)) for word in ("question1", "question11")] == [0, 1]


def mirror_with_subagent(tenant, number, project_key="p"):
    """Mirror a session that has the same id for every tenant, and a subagent of it. Return the session's key."""
    key, mirror = {"project_key": project_key, "session_id": uuid(1)}, MoorageSessionStore(tenant)
    lines = [json.loads(line) for line in claude_lines(1, turns(number, 2)).splitlines()]
    run(mirror.append(key, lines[:2]))
    run(mirror.append(key | {"subpath": "subagents/agent-a1"}, lines[2:]))
    return key


@pytest.mark.parametrize(("erased", "kept"), ["ab", "ba"])
def test_a_mirror_has_its_own_id_whoever_else_has_it(home, store, erased, kept):
    for number, user in ((1, "a"), (11, "b")):
        key = mirror_with_subagent(store.for_user(user), number)
    for user in "ab":
        assert sorted(each.id for each in store.for_user(user).list()) == [uuid(1), "a1"]
    with closing(connect(str(home.store))) as database, database.read() as transaction:
        for row in sessions.by_id(transaction, uuid(1)):
            assert [child.user for child in sessions.children(transaction, row)] == [row.user]
    store.for_user(erased).erase(uuid(1))
    assert sorted((each.user, each.id) for each in store.list()) == [(kept, uuid(1)), (kept, "a1")]
    assert run(MoorageSessionStore(store, user=kept).list_subkeys(key)) == ["subagents/agent-a1"]


def test_only_a_users_own_sessions_renumber_a_mirror(store):
    a, b = store.for_user("a"), store.for_user("b")
    mirror_with_subagent(a, 1)
    mirror_with_subagent(b, 11)
    a.erase(uuid(1))
    mirror_with_subagent(b, 21, "another")
    assert sorted(each.id for each in b.list()) == [uuid(1), f"{uuid(1)}~2", "a1", "a1"]


def test_a_mirror_reads_no_side_file_of_another_session_with_its_id(home, store):
    path = claude(home.claude, 1, turns(1, 1))
    write(path.with_suffix("") / "tool-results/out.txt", MARKER.encode())
    home.sync()
    mirror_with_subagent(store.for_user("b"), 11)
    with closing(connect(str(home.store))) as database, database.read() as transaction:
        rows = sessions.by_id(transaction, uuid(1)) + sessions.by_id(transaction, "a1")
        assert [row.user for row in rows if sources.side_file(transaction, row.key, "tool-results/out.txt")] == [None]


def test_a_live_cost_leaves_out_another_users_session_with_its_id(home, store):
    mirror_with_subagent(store.for_user("a"), 1)
    mirror_with_subagent(store.for_user("b"), 11)
    with closing(connect(str(home.store))) as database, database.read() as transaction:
        prices = PriceBook(load_from(home.data, home.path))
        [spent] = live_cost.current_costs(transaction, prices, [[live_cost.LiveSession("claude", uuid(1), None)]])
    assert spent.totals.output == 200
