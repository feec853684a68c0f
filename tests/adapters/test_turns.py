"""One turn at a time, through each SDK. Two stores that are open on one database stand for two workers."""

import asyncio
import subprocess
import sys
import threading
from contextlib import suppress
from contextvars import Context

import pytest
from google.adk.events import Event
from google.genai.types import UserContent
from langgraph.types import Command, interrupt

import moorage
from moorage.adapters.langgraph import MoorageSaver
from moorage.adapters.openai_agents import MoorageSession
from moorage.core.errors import Conflict, Deadlock, LeaseLost, SessionBusy
from moorage.library import session_lock
from tests.adapters import conversations
from tests.adapters.test_langgraph import THREAD, answer, ask, graph
from tests.support.home import ROOT
from tests.support.traces import MARKER, traces

run = asyncio.run
each_sdk = pytest.mark.parametrize("sdk", conversations.ALL)


def saying(text):
    async def reply():
        await asyncio.sleep(0.005)
        return text

    return reply


async def one_turn(chat, prompt, reply=None, **options):
    async with chat.turn(**options) as turn:
        if not turn.repeated:
            await chat.ask(prompt, reply or saying(f"re {prompt}"))
            turn.result = f"re {prompt}"
    return turn.result


async def until_tickets(store, number):
    def count(transaction):
        return transaction.value("SELECT count(*) FROM turns")

    while await asyncio.to_thread(store._core.read, count) < number:
        await asyncio.sleep(0.002)


@each_sdk
def test_twenty_turns_from_two_workers_run_one_at_a_time_and_in_order(store, sdk):
    async def main(other):
        chats, tasks = [sdk(store), sdk(other)], []
        async with chats[0].turn():
            for number in range(20):
                tasks.append(asyncio.create_task(one_turn(chats[number % 2], str(number))))
                await until_tickets(store, number + 2)
        await asyncio.gather(*tasks)
        return await chats[0].said()

    with moorage.open() as other:
        assert run(main(other)) == [text for number in range(20) for text in (str(number), f"re {number}")]


@each_sdk
def test_a_retried_turn_says_its_prompt_once(store, sdk):
    async def main():
        chat = sdk(store)
        for prompt in ("quince", "medlar"):  # the first turn also creates the session
            with suppress(ZeroDivisionError):
                async with chat.turn(key=prompt):
                    await chat.ask(prompt, saying("lost"))
                    raise ZeroDivisionError
            assert await one_turn(chat, prompt, key=prompt) == f"re {prompt}"
        assert await one_turn(chat, "other words", key="quince") == "re quince"
        with pytest.raises(Conflict, match="finished before"):
            async with chat.turn(key="quince"):
                await chat.ask("quince", saying("again"))
        return await chat.said()

    assert run(main()) == ["quince", "re quince", "medlar", "re medlar"]


@each_sdk
def test_a_turn_under_way_does_not_bring_back_an_erased_session(home, store, sdk):
    async def erase():
        await asyncio.to_thread(store.for_user("ann").erase, "t")
        return MARKER

    async def main():
        await one_turn(chat := sdk(store), "quince")
        with pytest.raises(Exception, match=r"turn is over|not found|saved or deleted"):
            await one_turn(chat, "medlar", erase)

    run(main())
    assert store.list() == []
    assert not traces(home)


@each_sdk
def test_nor_does_a_run_outside_any_turn(home, store, sdk):
    async def erase():
        while len(await chat.said()) < 3 and sdk is not conversations.PydanticAI:  # which writes only at the end
            await asyncio.sleep(0.01)
        await asyncio.to_thread(store.erase_user, "ann")
        return MARKER

    async def main():
        await chat.ask(MARKER, saying("first"))
        with pytest.raises(Exception, match=r"erased while|not found|saved or deleted"):
            await chat.ask("medlar", erase)
        assert store.count() == 0
        await chat.ask("anew", saying("again"))
        assert await chat.said() == ["anew", "again"]

    if sdk is conversations.ClaudeAgent:
        pytest.skip("its new lines are stored, as those of a synced transcript are")
    chat = sdk(store)
    run(main())
    assert not traces(home)


@each_sdk
def test_erasing_a_user_ends_their_first_turn(home, store, sdk):
    async def erase():
        await asyncio.to_thread(store.erase_user, "ann")
        return MARKER

    async def before_any_write():
        async with (chat := sdk(store)).turn():
            await erase()
            await chat.ask(MARKER, saying(MARKER))

    for turn in (lambda: one_turn(sdk(store), MARKER, erase, key="first"), before_any_write):
        with pytest.raises(Exception, match=r"turn is over|not found|saved or deleted"):
            run(turn())
        assert traces(home) == []
        assert store.count() == 0


@pytest.mark.parametrize("user", [MARKER, f"{MARKER}\t", MARKER * 18], ids=["plain", "tab", "long"])
def test_adks_state_of_a_user_is_exported_and_erased_with_them(home, store, user):
    service = conversations.Adk(store).service
    for name in (user, "bob"):
        run(service.create_session(app_name="app", user_id=name, state={"user:city": name, "app:motto": "Hi"}))
    assert list(store.export_user(user).values.values()) == [{"city": user}]
    assert store.erase_user(user) == 1
    assert traces(home) == []
    assert run(service.create_session(app_name="app", user_id="bob")).state == {"user:city": "bob", "app:motto": "Hi"}


@each_sdk
def test_followers_see_a_reply_while_it_is_written(store, sdk):
    async def main():
        chat, follower = sdk(store), (await moorage.open_async(store)).for_user("ann")
        async with chat.turn() as turn:
            await turn.apublish("Qui")
            waiting = asyncio.create_task(follower.changes((await follower.changes()).cursor, wait=30))
            await turn.apublish("nce")
            assert [change.session_id for change in await waiting] == ["t"]
            session = await follower.get("t")
            assert await session.items("partial") == ["Qui", "nce"]
            await chat.ask("Which?", saying("Quince"))
        assert await session.items("partial") == []
        return await chat.said()

    assert run(main()) == ["Which?", "Quince"]


_DYING = """
import asyncio, os, moorage
from tests.adapters.conversations import LangGraph

async def main(chat):
    async def die():
        os._exit(9)
    async with chat.turn(key="k", ttl=0.5):
        await chat.ask("medlar", die)

asyncio.run(main(LangGraph(moorage.open())))
"""


def test_the_next_turn_takes_over_from_a_dead_worker(store):
    chat = conversations.LangGraph(store)
    run(one_turn(chat, "quince"))
    assert subprocess.run([sys.executable, "-c", _DYING], cwd=ROOT).returncode == 9
    assert run(chat.said())[-1] == "medlar"
    run(one_turn(chat, "sloe"))
    run(one_turn(chat, "medlar", key="k"))
    assert run(chat.said()) == ["quince", "re quince", "sloe", "re sloe", "medlar", "re medlar"]


def test_a_worker_that_was_taken_for_dead_writes_nothing_more(store):
    async def main(other):
        async def stall():
            await asyncio.to_thread(store._core.turns.close)  # as if its process were suspended
            await one_turn(conversations.OpenAIAgents(other), "sloe")
            return "too late"

        chat = conversations.OpenAIAgents(store)
        with pytest.raises(LeaseLost):
            await one_turn(chat, "quince", lambda: asyncio.create_task(stall()), ttl=0.2)
        return await chat.said()

    with moorage.open() as other:
        assert run(main(other)) == ["sloe", "re sloe"]


@pytest.mark.parametrize("writes_again", [False, True])
def test_what_was_added_outside_any_turn_is_not_taken_back(store, writes_again):
    async def main(other):
        chat = conversations.OpenAIAgents(store)
        with suppress(ZeroDivisionError):
            async with chat.turn():
                await chat.ask("quince", saying("re quince"))
                outsider = conversations.OpenAIAgents(other).ask("sloe", saying("re sloe"))
                await asyncio.create_task(outsider, context=Context())
                if writes_again:
                    await chat.ask("medlar", saying("re medlar"))
                raise ZeroDivisionError
        return await chat.said()

    with moorage.open() as other:
        assert run(main(other)) == ["quince", "re quince", "sloe", "re sloe"]


@pytest.mark.parametrize("sdk", [sdk for sdk in conversations.ALL if sdk is not conversations.ClaudeAgent])
def test_an_entry_of_the_programs_own_kind_is_kept_and_does_not_keep_a_failed_turn(store, sdk):
    def note(text):
        store.for_user("ann").get("t").append(text, kind="audit")

    async def reply_with_a_note():
        await asyncio.to_thread(note, "during")
        return "lost"

    async def main():
        await one_turn(chat := sdk(store), "quince")
        with suppress(ZeroDivisionError):
            async with chat.turn(key="medlar"):
                await chat.ask("medlar", reply_with_a_note)
                await asyncio.to_thread(note, "after")
                raise ZeroDivisionError
        on_branch = [entry.payload for entry in store.for_user("ann").get("t").history(order="oldest", kind="audit")]
        await one_turn(chat, "medlar", key="medlar")
        return on_branch, await chat.said()

    on_branch, said = run(main())
    assert said == ["quince", "re quince", "medlar", "re medlar"]
    assert on_branch == ["during", "after"]


def test_a_failed_turn_does_not_undo_a_rewind_that_an_entry_of_another_kind_followed(store):
    async def main():
        await one_turn(chat := conversations.OpenAIAgents(store), "quince")
        session = store.for_user("ann").get("t")
        first = session.history(order="oldest")[0]
        with suppress(ZeroDivisionError):
            async with chat.turn():
                await chat.ask("medlar", saying("lost"))
                session.rewind(to=first)
                session.append("rewound", kind="audit")
                raise ZeroDivisionError
        return await chat.said()

    assert run(main()) == ["quince"]


@pytest.mark.parametrize("sdk", [sdk for sdk in conversations.ALL if sdk is not conversations.ClaudeAgent])
def test_a_prompt_that_was_taken_back_is_not_the_title(store, sdk):
    async def main():
        chat = sdk(store)
        with suppress(ZeroDivisionError):
            async with chat.turn():
                await chat.ask("quince", saying("lost"))
                raise ZeroDivisionError
        await one_turn(chat, "medlar")

    run(main())
    assert [session.title for session in store.list()] == ["medlar"]


@pytest.mark.parametrize("payload", [{"role": "assistant", "content": "A note"}, {"role": "user", "event": "click"}])
def test_adk_passes_over_a_message_that_the_library_appended(store, payload):
    async def main():
        await one_turn(chat := conversations.Adk(store), "quince")
        store.for_user("ann").get("t").append(payload)
        await one_turn(chat, "medlar")
        return await chat.said()

    assert run(main()) == ["quince", "re quince", "medlar", "re medlar"]


@pytest.mark.parametrize("is_made_by_the_library", [False, True])
def test_the_ids_of_a_rotated_conversation_share_their_turns_and_keys(store, is_made_by_the_library):
    async def main(other):
        if is_made_by_the_library:
            store.for_user("ann").create("t")
        chat = conversations.OpenAIAgents(store)
        for prompt in ("quince", "medlar"):
            await one_turn(chat, prompt, key=prompt)
        with store.for_user("ann").get("t").compaction(keep=2) as compaction:
            compaction.commit("Fruit", rotate=True)
        [listed] = store.list()
        by_new_id = MoorageSession(listed.id, other, user="ann")
        async with by_new_id.turn(key="medlar") as turn:
            assert turn.result == "re medlar"
        async with chat.turn():
            with pytest.raises(SessionBusy):
                async with by_new_id.turn(timeout=0.05):
                    pass

    with moorage.open() as other:
        run(main(other))


def test_a_failed_turn_in_a_session_that_has_ended_blocks_no_later_one(store):
    async def main():
        await one_turn(chat := conversations.OpenAIAgents(store), "quince", key="quince")
        session = store.for_user("ann").get("t")
        with suppress(ZeroDivisionError):
            async with chat.turn():
                await chat.ask("medlar", saying("re medlar"))
                session.append("closing", kind="audit")
                session.end("closed")
                raise ZeroDivisionError
        return await one_turn(chat, "quince", key="quince")

    assert run(main()) == "re quince"


def test_an_entry_from_before_a_failed_turns_first_message_is_not_written_again(store):
    async def main():
        await one_turn(chat := conversations.OpenAIAgents(store), "quince")
        with suppress(ZeroDivisionError):
            async with chat.turn() as turn:
                await turn.apublish("Thinking")
                store.for_user("ann").get("t").append("good", kind="feedback", id="liked")
                await chat.ask("medlar", saying("lost"))
                raise ZeroDivisionError
        return await chat.said()

    assert run(main()) == ["quince", "re quince"]
    assert [entry.id for entry in store.for_user("ann").get("t").history(kind="feedback")] == ["liked"]


def test_a_turn_that_clears_a_rotated_conversation_still_keeps_out_the_next(store):
    async def main(other):
        await one_turn(conversations.OpenAIAgents(store), "quince")
        with store.for_user("ann").get("t").compaction(keep=1) as compaction:
            compaction.commit("Fruit", rotate=True)
        [listed] = store.list()
        first, second = (MoorageSession(listed.id, worker, user="ann") for worker in (store, other))
        async with first.turn(key="clear"):
            await first.clear_session()
            await first.add_items([{"role": "user", "content": "medlar"}])
            with pytest.raises(SessionBusy):
                await asyncio.create_task(second.turn(timeout=0.05).__aenter__(), context=Context())
        async with second.turn(key="clear") as turn:
            assert turn.repeated

    with moorage.open() as other:
        run(main(other))


def test_a_failed_turn_does_not_bring_back_a_history_that_was_cleared_beside_it(store):
    async def main():
        await one_turn(chat := conversations.OpenAIAgents(store), "quince")
        clearing = MoorageSession("t", store, user="ann", keep_history=True).clear_session
        with suppress(ZeroDivisionError):
            async with chat.turn():
                await chat.ask("medlar", saying("re medlar"))
                await asyncio.create_task(clearing(), context=Context())
                raise ZeroDivisionError
        return await chat.said()

    assert run(main()) == []


def test_a_streaming_turn_is_taken_back_although_each_step_has_a_new_context(store):
    saver = MoorageSaver(store)
    chat = graph(saver, answer, answer, lambda state: 1 / 0)

    def stream():
        with saver.turn(THREAD):
            yield from chat.stream({"messages": [("user", "quince")]}, THREAD, durability="sync")

    steps = stream()
    with suppress(ZeroDivisionError):
        while True:
            Context().run(next, steps)  # as Starlette resumes a generator
    assert chat.get_state(THREAD).values == {}


def test_a_key_is_kept_without_a_message_and_a_fork_gets_no_result(home, store):
    saver = MoorageSaver(store)
    for is_repeat in (False, True):
        with saver.turn(THREAD, key="k") as turn:
            assert turn.repeated is is_repeat
            turn.result = MARKER
    store.get("t").fork(id="fork")
    store.erase("t")
    assert not traces(home)


def test_an_adk_event_that_was_taken_back_can_be_appended_again(store):
    async def main():
        chat, event = conversations.Adk(store), Event(author="user", content=UserContent("quince"))
        await chat.service.create_session(app_name="app", **chat.name)
        for divisor in (0, 1, 1):
            with suppress(ZeroDivisionError):
                async with chat.turn():
                    await chat.service.append_event(await chat.service.get_session(app_name="app", **chat.name), event)
                    assert 1 / divisor
        return await chat.said()

    assert run(main()) == ["quince"]


def test_an_expired_ticket_gets_a_last_chance_and_closing_gives_tickets_up(store):
    with moorage.open() as other:
        other._core.turns._is_closed = True  # it renews nothing, as during a long write
        Context().run(MoorageSaver(other).turn(THREAD, ttl=0.1).__enter__)
        with pytest.raises(SessionBusy):
            Context().run(MoorageSaver(store).turn(THREAD, timeout=0.4).__enter__)
    assert store._core.read(lambda transaction: transaction.rows("SELECT key FROM turns")) == []


def test_a_stored_result_is_erased_with_the_run_that_it_quotes(home, store):
    saver = MoorageSaver(store)
    with saver.turn(THREAD, key="k") as turn:
        turn.result = ask(graph(saver), MARKER, THREAD | {"metadata": {"run_id": "r"}})
    saver.delete_for_runs(["r"])
    assert not traces(home)
    with saver.turn(THREAD, key="k") as turn:
        assert turn.repeated is True
        assert turn.result is None


def test_a_turn_outlasts_its_ttl_while_its_worker_lives_and_a_waiter_can_give_up(store):
    async def main():
        chat = conversations.OpenAIAgents(store)
        async with chat.turn(ttl=2):
            cancelled = asyncio.create_task(one_turn(chat, "cancelled"))
            with pytest.raises(SessionBusy, match="earlier turn"):
                await asyncio.create_task(one_turn(chat, "late", timeout=2.3))
            cancelled.cancel()
            with pytest.raises(Deadlock):
                await one_turn(chat, "nested")
            await chat.ask("quince", saying("re quince"))
            await chat.session.clear_session()
            await chat.ask("sloe", saying("re sloe"))
        await one_turn(chat, "medlar", timeout=5)
        return await chat.said()

    assert run(main()) == ["sloe", "re sloe", "medlar", "re medlar"]


def test_threads_take_turns_and_a_failed_answer_leaves_its_question_open(store):
    saver = MoorageSaver(store)
    chat = graph(saver)

    def work(text):
        with saver.turn(THREAD):
            ask(chat, text)

    workers = [threading.Thread(target=work, args=(str(number),)) for number in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len(chat.get_state(THREAD).values["messages"]) == 8

    asking = graph(saver, lambda state: {"messages": [("user", interrupt("Sure?"))]}, answer)
    ask(asking, "Delete it")
    with suppress(ZeroDivisionError), saver.turn(THREAD):
        asking.invoke(Command(resume="yes"), THREAD)
        raise ZeroDivisionError
    assert [question.value for question in asking.get_state(THREAD).interrupts] == ["Sure?"]
    assert asking.invoke(Command(resume="no"), THREAD)["messages"][-2].text == "no"


@pytest.mark.parametrize("sdk", conversations.ALL[:4])
def test_writers_that_wait_for_a_session_hold_no_thread(store, sdk):
    async def main():
        await one_turn(chat := sdk(store), "quince")
        everybody = await moorage.open_async(store)
        async with (await everybody.for_user("ann").get("t")).mutation():
            waiting = [asyncio.create_task(sdk(store).ask("medlar", saying("re"))) for _ in range(40)]
            while len(next(iter(session_lock._queues.values()))) <= 40:
                await asyncio.sleep(0.01)
            await everybody.for_user("bob").create("other")
            assert await chat.said() == ["quince", "re quince"]
            for task in waiting[1:]:
                task.cancel()
        await asyncio.gather(*waiting, return_exceptions=True)
        assert "medlar" in await chat.said()

    run(asyncio.wait_for(main(), 25))
