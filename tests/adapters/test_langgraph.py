import asyncio
import operator
from enum import StrEnum
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

import moorage
from moorage.adapters.langgraph import MoorageSaver
from moorage.core.errors import AlreadyExists
from tests.support.home import contents
from tests.support.messages import user
from tests.support.servers import Wire
from tests.support.traces import MARKER, traces

THREAD = {"configurable": {"thread_id": "t"}}
PADDING = " and so on" * 10


def answer(state):
    usage = {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11}
    text = f"Heard {len(state['messages'])}{PADDING}"
    return {"messages": [AIMessage(text, usage_metadata=usage, response_metadata={"model_name": "gpt-5"})]}


def graph(saver, *nodes, state=MessagesState):
    named = [(f"n{at}", node) for at, node in enumerate(nodes or [answer])]
    return StateGraph(state).add_sequence(named).add_edge(START, "n0").compile(saver)


def ask(chat, text, config=THREAD, **options):
    return [
        each.text.removesuffix(PADDING)
        for each in chat.invoke({"messages": [("user", text)]}, config, **options)["messages"]
    ]


def history(chat, config=THREAD):
    def plain(state):
        said = [(type(each), each.content) for each in state.values.get("messages", [])]
        return said, state.next, state.metadata["step"], [len(task.interrupts) for task in state.tasks]

    return list(map(plain, chat.get_state_history(config)))


def test_all_81_cases_of_the_conformance_suite_pass(store):
    @checkpointer_test(name="Moorage")
    async def saver():
        yield MoorageSaver(store)

    results = asyncio.run(validate(saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


def test_each_message_is_stored_once(home):
    with moorage.open() as store:
        chat = graph(MoorageSaver(store), answer, graph(None))
        for turn in range(5):
            ask(chat, f"Question {turn}{PADDING}", durability="sync")
    held = repr(contents(home.store)["entries"] + contents(home.store)["state"])
    assert [held.count(text + PADDING) for text in ("Question 0", "Question 4", "Heard 1", "Heard 14")] == [1] * 4
    assert len(home.said("t")) == 15
    assert home.total()["output"] == 10


def test_interrupts_time_travel_subgraphs_and_fan_out_are_as_on_its_own_saver(store):
    def approve(state):
        return {"messages": [HumanMessage(f"Approved: {interrupt('Go on?')}")]}

    def fan_out(state):
        return Command(goto=[Send("worker", state), Send("worker", {"messages": state["messages"][:1]})])

    def story(saver):
        builder = StateGraph(MessagesState).add_sequence([("inner", graph(None, answer, approve)), fan_out])
        chat = builder.add_node("worker", answer).add_edge(START, "inner").compile(saver)
        ask(chat, "One")
        inner = chat.get_state(THREAD, subgraphs=True).tasks[0].state
        asyncio.run(chat.ainvoke(Command(resume="yes"), THREAD))
        earlier = next(state for state in chat.get_state_history(THREAD) if state.next == ("fan_out",))
        first, reply, *_ = earlier.values["messages"]
        edits = [HumanMessage("Edited", id=first.id), RemoveMessage(reply.id)]
        chat.invoke(None, chat.update_state(earlier.config, {"messages": edits}))
        return [each.content for each in inner.values["messages"]], history(chat)

    assert story(MoorageSaver(store)) == story(InMemorySaver())


def test_an_edited_reply_is_billed_once_and_one_changed_in_place_is_stored(home, store):
    def change(state):
        state["messages"][-1].content = "Changed in place"
        return {"messages": []}

    chat = graph(MoorageSaver(store), answer, change)
    config = {"configurable": {"thread_id": "t", "user_id": "user-1"}}
    ask(chat, "One", config, durability="sync")
    assert [said[-1][1] for said, *_ in history(chat, config)[:2]] == ["Changed in place", f"Heard 1{PADDING}"]
    assert {user: row["output"] for user, row in home.costs("user").items()} == {"user-1": 1}


class Tagged(HumanMessage):
    tag: str = ""


def test_plain_dictionaries_and_messages_of_other_classes_are_entries_too(home, store):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    chat = graph(
        MoorageSaver(store), lambda state: {"messages": [{"role": "assistant", "content": "Same"}]}, state=State
    )
    odd = [Tagged("Tagged", tag="x"), 7, HumanMessage("Odd", additional_kwargs={"path": home.path})]
    for given in ([{"role": "user", "content": "Same"}], odd):
        expected = chat.invoke({"messages": given}, THREAD)["messages"]
    assert chat.get_state(THREAD).values["messages"] == expected
    assert home.said("t") == ["Same", "Same", "Tagged", "Odd", "Same"]


class Role(StrEnum):
    USER = "user"


def test_an_enum_in_a_message_comes_back_as_one(home, store):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    serde = JsonPlusSerializer(allowed_msgpack_modules=[Role])
    chat = graph(MoorageSaver(store, serde=serde), lambda state: {}, state=State)
    chat.invoke({"messages": [{"role": Role.USER, "content": "One"}]}, THREAD)
    assert type(chat.get_state(THREAD).values["messages"][0]["role"]) is Role
    assert home.said("t") == ["One"]


class MirrorCipher:
    def encrypt(self, data):
        return "mirror", data[::-1]

    def decrypt(self, name, data):
        return data[::-1]


class MirrorSerialiser(JsonPlusSerializer):
    def dumps_typed(self, value):
        form, data = super().dumps_typed(value)
        return form, data[::-1]

    def loads_typed(self, typed):
        return super().loads_typed((typed[0], typed[1][::-1]))


@pytest.mark.parametrize("serde", [EncryptedSerializer(MirrorCipher()), MirrorSerialiser()])
def test_with_an_encrypting_serialiser_nothing_is_stored_in_the_clear(home, store, serde):
    chat = graph(MoorageSaver(store, serde=serde))
    ask(chat, MARKER + PADDING)
    assert ask(chat, "Two") == [MARKER, "Heard 1", "Two", "Heard 3"]
    assert traces(home) == []


@pytest.mark.parametrize("how", ["thread", "prune", "run"])
def test_what_is_deleted_is_erased_and_a_copy_stays_whole(home, store, how):
    saver, copy = MoorageSaver(store), {"configurable": {"thread_id": "copy"}}
    chat = graph(saver)
    ask(chat, MARKER + PADDING, THREAD | {"metadata": {"run_id": "first"}})
    secret = chat.get_state(THREAD).values["messages"][0]
    chat.update_state(THREAD | {"metadata": {"run_id": "first"}}, {"messages": [RemoveMessage(secret.id)]})
    ask(chat, "Two")
    before = history(chat)
    saver.copy_thread("t", "copy")
    with pytest.raises(AlreadyExists):
        saver.copy_thread("t", "copy")
    assert history(chat, copy) == before
    assert len(home.hits(MARKER)) == 1
    assert home.total()["output"] == 2
    if how == "run":
        saver.delete_for_runs(["first"])
    else:
        erase = saver.delete_thread if how == "thread" else lambda thread: saver.prune([thread])
        erase("t")
        assert history(chat, copy) == before
        assert len(home.hits(MARKER)) == 1
        erase("copy")
    assert traces(home) == []
    assert home.total()["output"] == 2
    assert ask(chat, "Three") == (
        ["Three", "Heard 1"] if how == "thread" else ["Heard 1", "Two", "Heard 2", "Three", "Heard 4"]
    )
    assert home.said("t")[-2] == "Three"


def test_a_delta_channel_is_readable_and_survives_pruning(home, store):
    def extend(said, batches):
        return [*said, *(each for batch in batches for each in batch)]

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=5)]

    chat = graph(saver := MoorageSaver(store), lambda state: answer(state), state=State)
    for turn in range(4):
        expected = chat.invoke({"messages": [HumanMessage(f"Question {turn}")]}, THREAD)["messages"]
    checkpoints = len(history(chat))
    saver.prune(["t"])
    assert chat.get_state(THREAD).values["messages"] == expected
    assert 1 < len(history(chat)) < checkpoints
    assert home.said("t") == [each.text for each in expected]


def test_its_own_savers_file_is_copied_in_and_continues(home, store):
    def pause(state):
        return {"messages": [HumanMessage(interrupt("Go on?"))]}

    with SqliteSaver.from_conn_string(file := str(home.path / "theirs.db")) as theirs:
        original, chat = graph(theirs, answer, pause), graph(saver := MoorageSaver(store), answer, pause)
        ask(original, "One")
        assert [saver.copy_from_sqlite(file) for _ in range(2)] == [3, 0]
        assert list(saver.list(None)) == list(theirs.list(None))
        for each in (original, chat):
            each.invoke(Command(resume="Yes"), THREAD)
            ask(each, "Two")
        assert history(chat) == history(original)
    assert home.total()["output"] == 2


def three_questions(state):
    return {"messages": [HumanMessage(" ".join(interrupt(question) for question in "abc"))]}


def test_copying_again_keeps_later_answers_and_brings_back_nothing_that_was_erased(home, store):
    with SqliteSaver.from_conn_string(file := str(home.path / "theirs.db")) as theirs:
        original, chat = (graph(each, answer, three_questions) for each in (theirs, MoorageSaver(store)))
        ask(original, "One")
        original.invoke(Command(resume="first"), THREAD)
    chat.checkpointer.copy_from_sqlite(file)
    chat.invoke(Command(resume="second"), THREAD)
    chat.checkpointer.copy_from_sqlite(file)
    assert chat.invoke(Command(resume="third"), THREAD)["messages"][-1].text == "first second third"
    chat.checkpointer.delete_thread("t")
    assert chat.checkpointer.copy_from_sqlite(file) == 0
    assert home.sessions() == {}
    assert home.total()["output"] == 1


def test_deleting_a_run_that_only_answered_an_interrupt_erases_its_answer_from_a_copy_too(home, store):
    chat = graph(saver := MoorageSaver(store), three_questions)
    ask(chat, "One", THREAD | {"metadata": {"run_id": "first"}})
    chat.invoke(Command(resume=MARKER), THREAD | {"metadata": {"run_id": "second"}})
    saver.copy_thread("t", "copy")
    assert traces(home)
    saver.delete_for_runs(["second"])
    assert traces(home) == []
    assert home.said("t") == ["One"]
    assert chat.get_state(THREAD).next == ("n0",)
    assert [channel for _, channel, _ in list(saver.list(THREAD))[-1].pending_writes] == ["messages", "branch:to:n0"]


def test_a_message_whose_artifact_is_an_array_or_changes_in_place_is_stored_as_it_is(store):
    import numpy  # not at the top, so that the other tests run under Wine, which cannot load it

    def call(state):
        if len(state["messages"]) == 1:
            artifacts = [numpy.arange(3), bytearray(b"old"), {"done": 0}]
            return {"messages": [ToolMessage("", tool_call_id="c", artifact=artifact) for artifact in artifacts]}
        state["messages"][2].artifact.extend(b"new")
        state["messages"][3].artifact["done"] = False
        return {"messages": [AIMessage("Done")]}

    chat = graph(MoorageSaver(store), call, call)
    ask(chat, "first", durability="sync")
    array, data, flags = (message.artifact for message in chat.get_state(THREAD).values["messages"][1:4])
    assert list(array) == [0, 1, 2]
    assert data == b"oldnew"
    assert repr(flags) == "{'done': False}"


def test_many_threads_are_read_in_as_few_round_trips_as_one_on_postgres(postgres, target_on):
    schema = target_on("postgres").rpartition("=")[2]
    configs = [{"configurable": {"thread_id": str(number), "checkpoint_ns": ""}} for number in range(20)]

    async def read(saver, configs):
        return await asyncio.gather(*map(saver.aget_tuple, configs))

    with Wire(postgres) as wire, moorage.open(wire.url, schema=schema, pool_size=1) as store:
        for config in configs[::2]:
            checkpoint = empty_checkpoint() | {"channel_values": {"messages": [user("hello")]}}
            MoorageSaver(store).put(config, checkpoint, {}, {})
        round_trips = []
        for wanted in (configs[:1], configs):
            before = wire.round_trips
            loaded = asyncio.run(read(MoorageSaver(store), wanted))  # a new saver knows none of the threads
            round_trips.append(wire.round_trips - before)
    assert [found is not None for found in loaded] == [True, False] * 10
    assert round_trips == [4, 4]
