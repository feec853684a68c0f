import asyncio
from datetime import UTC, datetime
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_ai import Agent, Conversation, DeferredToolRequests
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import BinaryImage, ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.test import TestModel as FakeModel
from pydantic_ai.usage import RequestUsage

from moorage.adapters.pydantic_ai import MoorageConversationStore
from tests.support.traces import MARKER, traces

run = asyncio.run
_THEN = datetime(2026, 1, 2, tzinfo=UTC)
_VERBS = ["add", "add", "add", "stale", "rewrite", "branch", "return", "fork", "title", "delete"]
_STEP = st.tuples(st.sampled_from(_VERBS), st.sampled_from("abc"), st.integers(0, 3), st.sampled_from([None, "x", "y"]))


def turn(text):
    prompt = UserPromptPart([text, BinaryImage(b"\xff\0", media_type="image/png")], timestamp=_THEN)
    usage = RequestUsage(input_tokens=30, cache_read_tokens=20, output_tokens=1)
    return [
        ModelRequest([prompt]),
        ModelResponse([TextPart("Heard")], usage=usage, model_name="gpt-5", timestamp=_THEN),
    ]


async def step(store, verb, name, number, scope):
    loaded = await store.load(name) or Conversation(conversation_id=name)
    if verb in ("add", "stale"):
        loaded.messages += turn(f"{name} {number}")
        loaded.revision = "old" if verb == "stale" else loaded.revision
        return len(await store.save(loaded, scope=scope))
    if verb == "rewrite":
        messages = loaded.messages[:number] + turn("rewritten")
        return len(await store.save(Conversation(messages=messages, conversation_id=name, revision=loaded.revision)))
    if verb == "branch":
        return (await store.branch(name, at=number, expected_revision=loaded.revision)).messages
    if verb == "return":
        left = [*getattr(await store.read_record(name), "branches", []), "absent"][0]
        return (await store.branch(name, from_entry=left, expected_revision=loaded.revision)).messages
    if verb == "fork":
        return (await store.fork(name, at=number or None, new_conversation_id="abcd"[number], scope=scope)).messages
    if verb == "title":
        return (await store.update(name, title=scope, metadata={"n": number}, expected_title=None)).title
    return await store.delete(name, scope=scope)


async def observed(store, *arguments):
    try:
        outcome = await step(store, *arguments)
    except UserError as error:
        outcome = type(error)
    records = await store.list_conversations()
    about = [
        (r.conversation_id, r.scope, r.title, r.metadata, r.forked_from, len(r.branches), r.usage) for r in records
    ]
    said = [(await store.load(r.conversation_id, limit=limit)).messages for r in records for limit in (None, 1)]
    return outcome, about, said, [r.conversation_id for r in await store.list_conversations(scope="x", limit=1)]


def test_it_answers_as_the_sdks_own_store_does(store):
    users = count()

    @settings(max_examples=25)
    @given(st.lists(_STEP, min_size=6, max_size=16))
    def compare(steps):
        ours, theirs = MoorageConversationStore(store, user=f"user-{next(users)}"), InMemoryConversationStore()

        async def main():
            for each in steps:
                assert await observed(ours, *each) == await observed(theirs, *each)

        run(main())

    compare()


def test_an_entry_is_read_by_its_id_alone_until_the_last_session_with_it_is_erased(home, store):
    conversations = MoorageConversationStore(store, user="user-1")
    first, reply = run(conversations.save(Conversation(messages=turn(MARKER), conversation_id="a")))
    run(conversations.fork("a", new_conversation_id="b"))
    run(conversations.update("b", title="A fork"))
    assert [home.sessions()["b"][name] for name in ("title", "parentId", "user")] == ["A fork", "a", "user-1"]
    with pytest.raises(ConversationConflict):
        run(conversations.delete_record("a", expected_revision="old"))
    assert len(home.sessions()) == 2
    assert len(home.hits(MARKER)) == 1
    with pytest.raises(KeyError):
        run(MoorageConversationStore(store, user="user-2").read_entry(first.id))
    run(conversations.delete("a"))
    assert [run(conversations.read_entry(each.id)) for each in (first, reply)] == [first, reply]
    run(conversations.delete("b"))
    with pytest.raises(KeyError):
        run(conversations.read_entry(first.id))
    assert traces(home) == []
    assert [home.total()[name] for name in ("input", "cacheRead", "output")] == [10, 20, 1]


def test_of_saves_that_race_one_wins_and_a_paused_run_keeps_what_it_waits_for(home, store):
    agent = Agent(FakeModel(), system_prompt="Be brief.", output_type=[str, DeferredToolRequests])
    conversations = MoorageConversationStore(store)

    @agent.tool_plain(requires_approval=True)
    def pay(amount: int) -> str:
        return "paid"

    async def main():
        results = [await agent.run("Pay", conversation=Conversation(conversation_id="a")) for _ in range(5)]
        outcomes = await asyncio.gather(*map(conversations.save, results), return_exceptions=True)
        assert sum(isinstance(each, ConversationConflict) for each in outcomes) == 4
        assert (await conversations.load("a")).deferred_tool_requests in [result.output for result in results]

    run(main())
    assert [(each["title"], each["eventCount"]) for each in home.sessions().values()] == [("Pay", 2)]


def test_the_replies_after_an_edited_message_are_not_billed_again(home, store):
    agent, conversations = Agent(FakeModel()), MoorageConversationStore(store)
    held = Conversation(conversation_id="a")
    for prompt in ("One", "Two", "Two"):
        run(conversations.save(run(agent.run(prompt, conversation=held))))
        held = run(conversations.load("a"))
    run(conversations.fork("a", new_conversation_id="b"))
    run(conversations.delete("a"))
    spent, held = held.usage.input_tokens, run(conversations.load("b"))
    held.messages[0] = ModelRequest([UserPromptPart("Edited")])
    assert len(run(conversations.save(held))) == 6
    assert home.total()["input"] == spent


def test_a_fork_does_not_keep_the_title_of_a_deleted_conversation(home, store):
    conversations = MoorageConversationStore(store)
    run(conversations.save(Conversation(messages=turn("One"), conversation_id="a")))
    run(conversations.update("a", title=MARKER))
    run(conversations.fork("a", new_conversation_id="b"))
    run(conversations.delete("a"))
    assert traces(home) == []
    assert home.sessions()["b"]["title"] == "One"


def test_a_prompts_image_is_shown_as_one(home, store):
    run(MoorageConversationStore(store).save(Conversation(messages=turn("One"), conversation_id="a")))
    assert 'src="data:image/png;base64,/wA="' in home.run("export", "a", "--format", "html").out
    assert "wA=" not in home.said("a")[0]
