"""Each recorded reply is billed once and in full, or else the total says that it is incomplete."""

import json
import time

import pytest

import moorage
from tests.agents.conftest import database
from tests.support import wire
from tests.support.home import DATA, wait_until
from tests.support.transcripts import claude, codex, codex_header, codex_turn, lately, prompt, reply, uuid

pytestmark = pytest.mark.usefixtures("on_each_backend")
CHAT, STREAM = wire.PATHS["chat"], {"content-type": "text/event-stream"}
DONE = b"data: [DONE]\n\n"


def chunks(text, reply_id="chatcmpl-abcdefgh", **more):
    choices = [{"delta": {"content": text}}, {"delta": {}, "finish_reason": "stop"}]
    return [{"id": reply_id, "model": "gpt-5", "choices": [choice], **more} for choice in choices]


def usage_chunk(output, reply_id="chatcmpl-abcdefgh"):
    return {"id": reply_id, "model": "gpt-5", "choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": output}}


def streamed(events):
    data = b"".join(wire.frames(events)) + DONE
    return wire.Script([data[at : at + 7] for at in range(0, len(data), 7)], headers=STREAM)


def asking(text="Go", **more):
    return {"model": "gpt-5", "stream": True, "messages": [{"role": "user", "content": text}], **more}


@pytest.mark.parametrize("options", [{}, {"stream_options": None}, {"stream_options": {"include_usage": False}}])
def test_a_stream_is_billed_although_its_client_asked_for_no_usage(home, recording, options):
    launch, text = recording(), 'a, "usage": null}'
    answer = launch.call(streamed([*chunks(text, usage=None), usage_chunk(30)]), asking(**options), CHAT)
    launch.finish()
    assert answer.body == b"".join(wire.frames(chunks(text))) + DONE
    assert json.loads(launch.upstream.requests[0][3]) == asking(stream_options={"include_usage": True})
    assert json.loads(home.run("show", "Go", "--request", 1).data) == asking(**options)
    assert [home.total()[name] for name in ("output", "uncountedCalls")] == [30, 0]


def test_a_client_that_asks_for_usage_gets_it(home, recording):
    launch, script = recording(), streamed([*chunks("a", usage=None), usage_chunk(30)])
    answer = launch.call(script, asking(stream_options={"include_usage": True}), CHAT)
    assert answer.body == b"".join(script.chunks)


def test_a_provider_that_reports_no_usage_makes_the_total_incomplete(home, recording):
    launch = recording()
    launch.upstream.scripts.append(wire.Script([b'{"error": "unknown field stream_options"}'], status=400))
    for number in (1, 2):
        script = streamed(chunks("a", f"chatcmpl-abcdefg{number}"))
        assert launch.call(script, asking(f"Go {number}"), CHAT).body == b"".join(script.chunks)
    launch.finish()
    assert [b"stream_options" in request[3] for request in launch.upstream.requests] == [True, False, False]
    assert home.total()["uncountedCalls"] == 2
    assert "no usage for at least 2 calls" in home.run("cost").out


def test_replies_that_share_one_of_ollamas_ids_stay_apart(home, recording):
    synced = reply(2, "Synced", model="gpt-5")
    claude(home.claude, 1, [prompt(1, "Other"), synced | {"message": synced["message"] | {"id": "chatcmpl-7"}}])
    home.sync()
    launch = recording()
    for text, output in (("apples", 30), ("pears", 40)):
        events = [
            *chunks(text.upper(), "chatcmpl-7", system_fingerprint="fp_ollama"),
            usage_chunk(output, "chatcmpl-7"),
        ]
        launch.call(streamed(events), asking(text), CHAT)
    launch.finish()
    spent = {each["title"]: (each["totalTokens"], each["costMicros"]) for each in home.sessions().values()}
    assert spent == {"Other": (100, 1000), "apples": (39, 0), "pears": (49, 0)}


@pytest.mark.parametrize("is_recorded_first", [True, False])
def test_a_reply_that_the_library_also_stored_is_billed_once_to_its_user(home, recording, is_recorded_first):
    def save():
        with moorage.open() as store:
            usage = {"model": "gpt-5", "prompt_tokens": 9, "completion_tokens": 30}
            store.for_user("ann").get_or_create("chat").append({"role": "assistant", "content": "a"}, usage=usage)

    launch = recording()
    for number in (1, 2):  # two calls with the same counts are still two
        if not is_recorded_first:
            save()
        reply_id = f"chatcmpl-abcdefg{number}"
        launch.call(streamed([*chunks("a", reply_id), usage_chunk(30, reply_id)]), asking(f"Go {number}"), CHAT)
        wait_until(lambda number=number: f"Go {number}" in str(home.sessions()))
        if is_recorded_first:
            save()
    launch.finish()
    assert {user: row["output"] for user, row in home.costs("user").items()} == {"ann": 60}
    assert home.json("doctor")["problems"] == []


@pytest.mark.parametrize("is_recorded_first", [True, False])
def test_a_recorded_call_replaces_the_estimate(home, recording, is_recorded_first):
    def write_transcript():
        claude(home.claude, 1, [prompt(1, "Go"), reply(2, "word " * 500, output=1)])
        home.sync()

    if not is_recorded_first:
        write_transcript()
    launch = recording()
    launch.call(
        wire.said("word " * 500, 2), wire.request("anthropic", "Go"), headers={"x-claude-code-session-id": uuid(1)}
    )
    launch.finish()
    write_transcript()
    assert [home.total()[name] for name in ("output", "estimatedOutput")] == [100, 0]


@pytest.mark.parametrize("is_recorded_first", [True, False])
def test_an_older_codex_whose_file_has_no_reply_ids_is_billed_once(home, recording, is_recorded_first):
    def write_transcript():
        codex(home.codex, uuid(1), lately([codex_header(uuid(1)), *codex_turn(1, "Go", 100)], minutes=0))
        home.sync()

    if not is_recorded_first:
        write_transcript()
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    answer = {"id": "resp_abcdefgh", "model": "gpt-5-codex", "status": "completed", "output": [said]}
    script = wire.Script([json.dumps(answer | {"usage": {"input_tokens": 0, "output_tokens": 100}}).encode()])
    launch = recording()
    launch.call(script, wire.request("responses", "Go"), wire.PATHS["responses"])
    launch.finish()
    if is_recorded_first:
        write_transcript()
    assert list(home.sessions()) == [uuid(1)]
    assert home.total()["output"] == 100


def test_calls_of_which_hermes_keeps_only_the_sum_are_billed_once(home, recording):
    launch = recording()
    for number, output in enumerate((11, 20, 70)):
        reply_id = f"chatcmpl-abcdefg{number}"
        launch.call(streamed([*chunks("a", reply_id), usage_chunk(output, reply_id)]), asking(f"Go {number}"), CHAT)
    launch.finish()
    with database(home.hermes / "state.db", DATA / "agents/hermes/state.sql") as hermes:
        before = home.total()["output"]
        columns = "session_id, model, task, api_call_count, input_tokens, output_tokens, last_seen"
        row = ("branch", "gpt-5", "vision", 2, 18, 81, time.time())
        hermes.execute(f"INSERT INTO session_model_usage ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        hermes.execute("UPDATE sessions SET title = 'Seen' WHERE id = 'branch'")
        assert home.total()["output"] == before
        assert home.costs("session")["branch"]["output"] == 281
