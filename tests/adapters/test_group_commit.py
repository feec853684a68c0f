"""LangGraph's writes share transactions, and what one saver remembers never goes stale."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.graph import START, MessagesState, StateGraph

import moorage
from moorage.adapters import _group_commit
from moorage.adapters.langgraph import MoorageSaver
from tests.support import workers
from tests.support.processes import receive, running
from tests.support.traces import MARKER, traces


def chat_on(saver):
    async def answer(state):
        last = state["messages"][-1].text
        return {"messages": [("ai", f"An answer that is long enough to be stored only once, to {last}")]}

    graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(saver)

    async def ask(thread, text):
        state = await graph.ainvoke({"messages": [("user", text)]}, {"configurable": {"thread_id": thread}})
        return [message.text for message in state["messages"][::2]]

    return ask


@pytest.fixture
def groups(monkeypatch):
    """The sessions that each group committed to."""
    committed, commit = [], _group_commit.GroupCommitter._commit

    def noting(self, group):
        committed.append(commit(self, group))
        return committed[-1]

    monkeypatch.setattr(_group_commit.GroupCommitter, "_commit", noting)
    return committed


def test_concurrent_threads_share_commits_and_keep_their_own_messages(home, store, groups):
    ask = chat_on(MoorageSaver(store))

    async def main():
        for turn in range(3):
            said = await asyncio.gather(*(ask(f"t{number}", f"{number}.{turn}") for number in range(12)))
        return said

    assert asyncio.run(main()) == [[f"{number}.{turn}" for turn in range(3)] for number in range(12)]
    assert max(map(len, groups)) > 1
    assert {len(session.history()) for session in store.list()} == {6}
    home.run("doctor")


@pytest.mark.parametrize("how", ["mutation", "lease", "another process"])
def test_a_locked_thread_is_not_written_to_and_holds_up_no_other(home, store, how):
    ask = chat_on(MoorageSaver(store))

    async def main(release):
        locked = asyncio.ensure_future(ask("locked", "second"))
        assert await ask("free", "second") == ["first", "second"]
        await asyncio.wait([locked], timeout=0.3)
        assert len(store.get("locked").history()) == 2
        release()
        await asyncio.wait([locked])
        return type(locked.exception())

    for thread in ("locked", "free"):
        asyncio.run(ask(thread, "first"))
    session = store.get("locked")
    if how == "lease":
        assert asyncio.run(main(session.lease("someone").release)) is moorage.SessionBusy
    elif how == "mutation":
        with ThreadPoolExecutor(1) as pool:
            mutation = pool.submit(session.begin).result()
            assert asyncio.run(main(mutation.finish)) is type(None)
    else:
        with running(workers.hold_line, str(home.store), "locked") as (holder, pipe):
            receive(pipe)
            assert asyncio.run(main(holder.kill)) is type(None)


def test_a_write_that_fails_takes_no_other_with_it_and_is_not_remembered(store, monkeypatch):
    ask, save = chat_on(MoorageSaver(store)), _group_commit.Draft.save

    def fail_for_one(draft):
        if draft.head.id == "bad" and draft.head.last_seq > draft.seq_before:
            raise moorage.StorageError("the disk failed")
        save(draft)

    async def main():
        await asyncio.gather(ask("good", "first"), ask("bad", "first"))
        with monkeypatch.context() as patch:
            patch.setattr(_group_commit.Draft, "save", fail_for_one)
            good, bad = await asyncio.gather(ask("good", "second"), ask("bad", "second"), return_exceptions=True)
        assert good == ["first", "second"]
        assert isinstance(bad, moorage.StorageError)
        assert (await ask("bad", "third"))[-1] == "third"
        assert (await ask("good", "third")) == ["first", "second", "third"]
        return await chat_on(MoorageSaver(store))("bad", "fourth")

    assert asyncio.run(main())[-2:] == ["third", "fourth"]


def test_a_saver_sees_what_another_has_added_or_erased(home, store):
    savers = MoorageSaver(store), MoorageSaver(store)
    one, other = map(chat_on, savers)

    async def main():
        for number in range(4):
            said = await (one, other)[number % 2]("t", f"{MARKER}{number}")
        assert said == [f"{MARKER}{number}" for number in range(4)]
        assert len(store.get("t").history()) == 8
        await savers[1].adelete_thread("t")
        return await one("t", "anew")

    assert asyncio.run(main()) == ["anew"]
    assert traces(home) == []
