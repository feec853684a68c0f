"""The library and the commands share one store."""

import json
import os
import uuid
from datetime import UTC, datetime

import pytest

import moorage
from tests.support import transcripts
from tests.support.home import append
from tests.support.messages import assistant, say, user

OUTPUT = "3 failing tests"
CONVERSATIONS = {
    "chat completions": [
        {
            "role": "assistant",
            "tool_calls": [{"id": "c", "function": {"name": "run", "arguments": '{"cmd":"pytest"}'}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": OUTPUT},
    ],
    "anthropic": [
        assistant([{"type": "tool_use", "id": "c", "name": "run", "input": {"cmd": "pytest"}}]),
        user([{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": OUTPUT}]}]),
    ],
    "responses": [
        {"type": "function_call", "call_id": "c", "name": "run", "arguments": '{"cmd":"pytest"}'},
        {"type": "function_call_output", "call_id": "c", "output": OUTPUT},
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"id": "c", "name": "run", "args": {"cmd": "pytest"}}}]},
        {"role": "user", "parts": [{"functionResponse": {"id": "c", "name": "run", "response": {"output": OUTPUT}}}]},
    ],
    "bedrock": [
        assistant([{"toolUse": {"toolUseId": "c", "name": "run", "input": {"cmd": "pytest"}}}]),
        user([{"toolResult": {"toolUseId": "c", "content": [{"text": OUTPUT}]}}]),
    ],
    "langchain": [
        {"type": "ai", "data": {"content": "", "tool_calls": [{"id": "c", "name": "run", "args": {"cmd": "pytest"}}]}},
        {"type": "tool", "data": {"content": OUTPUT, "tool_call_id": "c"}},
    ],
    "pydantic ai": [
        {
            "kind": "response",
            "parts": [{"part_kind": "tool-call", "tool_name": "run", "args": {"cmd": "pytest"}, "tool_call_id": "c"}],
        },
        {"kind": "request", "parts": [{"part_kind": "tool-return", "content": OUTPUT, "tool_call_id": "c"}]},
    ],
}


@pytest.mark.parametrize("shape", CONVERSATIONS)
def test_tool_calls_of_any_shape_are_shown_and_found(home, shape):
    with moorage.open() as store:
        store.create("s1").extend(CONVERSATIONS[shape])
    assert "▸ run pytest  1 line\n" in home.run("show", "s1").out
    assert [(hit["role"], hit["snippet"]) for hit in home.hits("failing")] == [("tool", OUTPUT)]


@pytest.mark.usefixtures("on_each_backend")
def test_what_the_library_writes_shows_up_in_every_command(home):
    odd = {"role": "user", "content": "lone \ud83d \x1b[2J", 7: b"\xff", "at": datetime(2026, 3, 1, tzinfo=UTC)}
    with moorage.open() as store:
        session = store.create("s1", folder="/w/app", user="ann")
        session.append(user("Prune the quince"))
        session.append(assistant("Done."), usage={"model": "claude-sonnet-4-5", "output": 100})
        session.append(odd)
        session.append({"step": 3}, kind="checkpoint")
        with session.compaction(keep=1) as compaction:
            compaction.commit("Pruned it")
        store.shared.set("hidden", 1)
        store.create("empty", title="Not begun")
    listed = {each["id"]: each for each in home.json("sessions")["sessions"]}
    wanted = {"agent": "library", "title": "Prune the quince", "project": "/w/app", "eventCount": 4, "costMicros": 1500}
    assert listed["s1"].items() >= wanted.items()
    assert sorted(listed) == ["empty", "s1"]
    assert sorted(home.sessions()) == ["empty", "s1"]
    assert home.said("s1") == ["Prune the quince", "Done.", "lone \ufffd \x1b[2J", "Pruned it"]
    assert "Conversation compacted" in home.run("show", "s1", "--all", "--full").out
    assert [len(home.hits(*query)) for query in (["quince"], ["--regex", '"step":3'], ["quince", "--user", "bob"])] == [
        1,
        1,
        0,
    ]
    assert {key: row["costMicros"] for key, row in home.costs("user").items()} == {"ann": 1500}
    assert json.loads(home.run("export", "s1", "--format", "raw").out.splitlines()[0]) == user("Prune the quince")
    for form in ("json", "markdown", "html"):
        assert "Pruned it" in home.run("export", "s1", "--format", form).out
    assert "through the library" in home.run("restore", "s1", status=1).err
    assert "through the library" in home.run("resume", "s1", status=2).err
    before = [home.costs(by) for by in ("day", "model", "agent")]
    with moorage.open() as store:
        store.erase("s1")
    assert [home.costs(by) for by in ("day", "model", "agent")] == before
    assert list(home.sessions()) == ["empty"]
    assert list(home.costs("session")) == ["(erased)"]


@pytest.mark.usefixtures("on_each_backend")
def test_a_synced_session_can_be_read_and_annotated_and_no_end_or_lease_blocks_its_sync(home):
    lines, name = transcripts.turns(1, 2), transcripts.uuid(1)
    path = transcripts.claude(home.claude, 1, lines[:2])
    home.sync()
    with moorage.open() as store:
        session, cursor = store.get(name), store.changes().cursor
        session.label(session.history()[0], "reviewed")
        session.end("session_reset")
        with session.lease("reviewer") as owned, owned.mutation():
            append(path, transcripts.claude_lines(1, lines[2:]))
            assert home.sync()["entries"] == 2
        assert [line["uuid"] for line in session.context()] == [line["uuid"] for line in lines]
        assert session.agent == "claude"
        assert session.usage().output == 200
        assert session.entries([lines[0]["uuid"]])[0].seq == 1
        assert [(each.first_seq, each.last_seq) for each in store.changes(cursor)] == [(3, 3), (4, 4), (5, 6)]
        for refused in (lambda: say(session, "a"), session.fork, lambda: store.create(name)):
            with pytest.raises(moorage.Refused):
                refused()
        assert len(session.context()) == 4


def size_after(path, work):
    with moorage.open(path) as store:
        work(store)
    return path.stat().st_size


def test_large_payloads_are_stored_once_and_forks_copy_none(home):
    image = os.urandom(300_000).hex()

    def first(store):
        say(store.create("s1"), [{"type": "image", "data": image}], *(os.urandom(4000).hex() for _ in range(50)))

    def repeats(store):
        session = store.get("s1")
        for number in range(5):
            session.fork().branch("retry", at=session.history(limit=9)[-1])
            say(store.create(), [{"type": "text", "text": f"again {number}"}, {"type": "image", "data": image}])
            session.set(f"copy {number}", {"image": image})

    before = size_after(home.store, first)
    assert size_after(home.store, repeats) - before < before / 8


def test_a_value_that_is_overwritten_or_erased_leaves_no_blob_behind(home):
    def overwrite(store):
        session = store.create()
        for _ in range(20):
            session.set("checkpoint", os.urandom(200_000))
        say(session, os.urandom(200_000))
        store.erase(session.id)

    before = size_after(home.store, overwrite)
    assert size_after(home.store, overwrite) - before < 20_000
    assert before < 1_000_000


def test_ids_generated_for_one_time_differ_and_contain_it():
    moment = datetime(2026, 3, 1, 10, 0, 0, 123000, tzinfo=UTC)
    ids = [moorage.new_id(moment) for _ in range(1000)] + [moorage.new_id(moment.timestamp())]
    assert ids == sorted(set(ids))
    parsed = list(map(uuid.UUID, ids))
    assert {(each.version, each.variant, each.int >> 80) for each in parsed} == {(7, uuid.RFC_4122, 1772359200123)}


def test_a_bad_option_is_named():
    with pytest.raises(moorage.InvalidInput, match="no option timout"):
        moorage.open(":memory:", timout=1)
