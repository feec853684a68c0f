import os

import pytest

import moorage
from tests.support.messages import assistant, say, texts, user

AUTOMATIC = ["tui_shutdown", "ws_disconnect", "idle_timeout", "lru_evict", "ws_orphan_reap", "agent_close"]
AUTOMATIC += ["startup_orphan_reap", "superseded_by_resume"]
DELIBERATE = ["compression", "session_reset", "session_switch", "tui_close", "never heard of it"]

# Two calls at once, then their results.
EXCHANGES = {
    "chat completions": [
        {"role": "assistant", "content": None, "tool_calls": [{"id": n, "function": {"name": "f"}} for n in "12"]},
        *({"role": "tool", "tool_call_id": n, "content": "ok"} for n in "12"),
    ],
    "anthropic": [
        assistant([{"type": "tool_use", "id": n, "name": "f", "input": {}} for n in "12"]),
        user([{"type": "tool_result", "tool_use_id": n, "content": "ok"} for n in "12"]),
    ],
    "responses": [
        *({"type": "function_call", "call_id": n, "name": "f", "arguments": "{}"} for n in "12"),
        *({"type": "function_call_output", "call_id": n, "output": "ok"} for n in "12"),
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {}}}] * 2},
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"ok": 1}}}] * 2},
    ],
    "pi": [
        assistant([{"type": "toolCall", "id": n, "name": "f", "arguments": {}} for n in "12"]),
        *({"role": "toolResult", "toolCallId": n, "content": [{"type": "text", "text": "ok"}]} for n in "12"),
    ],
}


def compact(session, summary, keep=1, **options):
    with session.compaction(keep=keep) as compaction:
        return compaction.commit(summary, **options)


def test_the_context_is_the_newest_summary_the_tail_and_what_came_after(store, session):
    say(session, "quince", "b", "c", "d")
    with session.compaction(keep=2) as compaction:
        assert texts(compaction.messages) == ["quince", "b"]
        assert texts(compaction.kept) == ["c", "d"]
        assert compaction.commit("medlar", usage={"output": 5}).id == "s1"
    say(session, "e")
    assert session.context() == [user(text) for text in ("medlar", "c", "d", "e")]
    assert [texts(session.context(limit)) for limit in (0, 3, 4, 9)] == [[], [*"cde"], *[["medlar", *"cde"]] * 2]
    with session.compaction(keep=2) as compaction:
        assert texts(compaction.messages) == ["medlar", "c"]
        compaction.commit({"role": "system", "content": "second"})
    assert session.context() == [{"role": "system", "content": "second"}, user("d"), user("e")]
    assert texts(session.history(order="oldest")) == ["quince", "b", "c", "d", "medlar", "e", "second"]
    assert [len(store.search(word)) for word in ("quince", "medlar")] == [1, 1]
    assert len(session.history(kind="compaction")) == 2
    assert session.usage().output == 5
    assert texts(session.fork().context()) == ["second", "d", "e"]


@pytest.mark.parametrize("shape", EXCHANGES)
def test_the_context_never_opens_on_a_result_whose_call_was_cut(store, shape):
    exchange = EXCHANGES[shape]
    for count in range(2, len(exchange) + 1):
        session = store.create()
        session.extend([user("go"), *exchange, assistant("done")])
        assert session.context(count) == [assistant("done")]
        assert session.context(len(exchange) + 1) == [*exchange, assistant("done")]
        assert compact(session, "summary", keep=count).context() == [user("summary"), *exchange, assistant("done")]


@pytest.mark.parametrize("shape", ["anthropic", "chat completions", "responses"])
def test_a_call_is_kept_for_a_result_that_arrives_meanwhile(session, shape):
    *before, result = EXCHANGES[shape]
    session.extend([user("go"), *before])
    with session.compaction(keep=0) as compaction:
        session.append(result)
        compaction.commit("summary")
    assert session.context() == [user("summary"), *before, result]


@pytest.mark.parametrize("rotate", [False, True])
def test_messages_that_arrive_meanwhile_survive(session, elsewhere, rotate):
    say(session, "a", "b")
    with session.compaction(keep=1) as compaction:
        elsewhere(say, session, "from another").result(30)
        say(session, "from this one")
        going_on = compaction.commit("summary", rotate=rotate)
    assert texts(going_on.context()) == ["summary", "b", "from another", "from this one"]


@pytest.mark.parametrize("rotate", [False, True])
def test_an_empty_summary_changes_nothing(store, session, rotate):
    say(session, "a", "b")
    cursor = store.changes().cursor
    for empty in ("", " \n", None, {}, user(""), user([{"type": "text", "text": " "}]), {"role": "user"}):
        with pytest.raises(moorage.InvalidInput, match="empty"):
            compact(session, empty, rotate=rotate)
    with pytest.raises(moorage.InvalidInput, match="nothing to summarise"):
        compact(session, "summary", keep=2, rotate=rotate)
    assert texts(session.context()) == ["a", "b"]
    assert store.changes(cursor) == []
    assert len(store.list()) == 1


@pytest.mark.parametrize("rotate", [False, True])
def test_a_concurrent_compaction_is_refused_and_a_lost_lease_changes_nothing(store, session, clock, rotate):
    say(session, "a", "b")
    with session.compaction(keep=1, ttl=60) as slow:
        clock.now += 59
        slow.renew()
        clock.now += 59
        with pytest.raises(moorage.SessionBusy, match="held by a compaction"):
            compact(session, "too early")
        clock.now += 1
        compact(session, "the rival's")
        with pytest.raises(moorage.LeaseLost):
            slow.commit("too late", rotate=rotate)
    assert texts(session.context()) == ["the rival's", "b"]
    assert session.end_reason is None
    assert len(store.list()) == 1


def test_a_rewind_into_what_was_summarised_changes_nothing(session):
    a, *_ = say(session, "a", "b", "c")
    with session.compaction(keep=1) as compaction:
        session.rewind(to=a)
        with pytest.raises(moorage.Conflict):
            compaction.commit("of a and b")
    with pytest.raises(moorage.Closed):
        compaction.commit("after its scope")
    assert texts(session.context()) == ["a"]


def test_rotation_ends_the_parent_and_continues_in_a_linked_child(store):
    parent = store.create("s1", title="Plums", folder="/w", metadata={"team": 1}, user="ann")
    say(parent, "a", "quince", usage={"output": 1})
    parent.set("todo", ["x"])
    child = compact(parent, "summary", rotate=True)
    assert parent.end_reason == "compression"
    assert child.end_reason is None
    assert child.parent_id == "s1"
    assert child.parent_kind == "continuation"
    assert child.metadata == {"team": 1}
    assert child.title == "Plums"
    assert child.folder == os.path.abspath("/w")
    assert child.user == "ann"
    assert child.get("todo") == ["x"]
    assert texts(child.context()) == ["summary", "quince"]
    assert texts(parent.context()) == ["a", "quince"]
    assert child.usage().output == 0
    assert [len(store.search(word)) for word in ("quince", "summary")] == [1, 1]
    fork = parent.fork()
    tip = compact(child, "second", keep=0, rotate=True)
    assert store.get("s1").latest().id == tip.id
    assert child.latest().id == tip.id
    assert tip.latest().id == tip.id
    store.erase(child.id)
    assert [each.id for each in store.list()] == [fork.id]
    assert texts(fork.context()) == ["a", "quince"]


@pytest.mark.parametrize("named", [0, 1, 2])
def test_erasing_any_part_of_a_rotated_conversation_erases_all_of_it(store, named):
    say(first := store.create("s1"), "apple", "quince")
    second = compact(first, "medlar", keep=1, rotate=True)
    parts = [first, second, compact(second, "sloe", keep=1, rotate=True)]
    store.erase(parts[named].id)
    assert list(store.list()) == []
    assert [store.search(word) for word in ("apple", "quince", "medlar", "sloe")] == [[]] * 4
    with pytest.raises(moorage.NotFound):
        first.latest()
    assert store.get_or_create("s1").latest().append({"role": "user", "content": "anew"})


def test_the_first_end_stands_unless_a_deliberate_one_replaces_an_automatic_one(store):
    for first, second, stands in [
        ("idle_timeout", "lru_evict", "idle_timeout"),
        ("idle_timeout", "session_reset", "session_reset"),
        ("session_reset", "idle_timeout", "session_reset"),
        ("session_reset", "tui_close", "session_reset"),
    ]:
        session = store.create()
        session.end(first)
        session.end(second)
        assert session.end_reason == stands


def test_a_live_writer_clears_an_automatic_end(open_store):
    store = open_store(automatic_ends=["our_own_reaper"])
    for reason in [*AUTOMATIC, "our_own_reaper"]:
        session = store.create()
        session.end(reason)
        with pytest.raises(moorage.NotFound):
            say(session, "fails, and so clears nothing", parent="missing")
        assert session.end_reason == reason
        say(session, "a", "b")
        assert session.end_reason is None
        with session.lease("worker") as owned, owned.compaction(keep=1) as compaction:
            session.end(reason)
            child = compaction.commit("summary", rotate=True)
        assert session.end_reason == "compression"
        assert texts(child.context()) == ["summary", "b"]


@pytest.mark.parametrize("reason", DELIBERATE)
def test_a_deliberate_end_refuses_entries_and_rotation_until_reopened(store, session, reason):
    say(session, "a", "b")
    with session.compaction(keep=1) as compaction:
        session.end(reason)
        for refused in (lambda: compaction.commit("summary", rotate=True), lambda: say(session, "c")):
            with pytest.raises(moorage.SessionEnded, match="already ended"):
                refused()
    session.set("note", "values are still written")
    assert session.end_reason == reason
    assert len(store.list()) == 1
    assert texts(session.context()) == ["a", "b"]
    session.reopen()
    assert session.end_reason is None
    assert texts(compact(session, "summary", rotate=True).context()) == ["summary", "b"]
