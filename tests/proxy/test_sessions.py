"""How calls become sessions, alone and beside a transcript."""

import json
import time
from itertools import count

import anthropic
import openai
import pytest

import moorage
from tests.support import wire
from tests.support.home import append, contents, wait_until, write
from tests.support.provider import provider
from tests.support.traces import MARKER, traces
from tests.support.transcripts import claude, claude_lines, prompt, reply, uuid

pytestmark = pytest.mark.usefixtures("on_each_backend")

CLAUDE = {"x-claude-code-session-id": uuid(1)}
TOOLS = [{"name": "count", "description": "Counts. " * 500}]


def asking(*texts, system="Be brief.", **more):
    """As Claude Code does: the last message is a block, and marks the end of the cache."""
    said = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    said[-1]["content"] = [{"type": "text", "text": texts[-1], "cache_control": {"type": "ephemeral"}}]
    return {"model": "m", "system": [{"type": "text", "text": system}], "tools": TOOLS, "messages": said, **more}


def calls(home, session):
    return home.json("show", session, "--calls")["calls"]


def test_an_edited_or_retried_history_is_a_branch_and_every_request_comes_back(home, recording):
    launch = recording()
    sent = [
        (asking("one"), "ONE", 0, 1000),
        (asking("one", "ONE", "two"), "TWO", 1000, 500),
        (asking("one", "ONE", "two"), "TWO again", 1500, 0),
        (asking("one", "ONE", "edited"), "EDITED", 1000, 500),
        (asking("one", "ONE", "edited", "EDITED", "three"), "THREE", 0, 2000),  # the cache has only expired
        (asking("one", "ONE", "edited", "EDITED", "three", "THREE", "four", system="Be kind."), "FOUR", 0, 2500),
        (asking("three", "THREE", "four", "FOUR", "five", system="Be kind."), "FIVE", 0, 900),  # a sliding window
        (asking("unrelated"), "UNRELATED", 0, 0),
    ]
    for number, (request, text, cached, written) in enumerate(sent):
        launch.call(wire.said(text, number, cached, written), request)
    launch.finish()
    events = {event["text"]: event for event in home.json("show", "one")["events"]}
    turns = ["one", "ONE", "two", "TWO", "TWO again", "edited", "EDITED"]
    assert home.said("one") == [*turns, "three", "THREE", "four", "FOUR", "five", "FIVE"]
    assert events["two"]["parentId"] == events["edited"]["parentId"] == events["ONE"]["id"]
    assert events["TWO"]["parentId"] == events["TWO again"]["parentId"] == events["two"]["id"]
    for number, (request, *_) in enumerate(sent[:-1], 1):
        assert json.loads(home.run("show", "one", "--request", number).data) == request
    breaks = [call["cacheBreak"] for call in calls(home, "one")]
    assert breaks == [None, None, None, "message 3 changed", None, "the system prompt changed", "message 1 changed"]
    assert "66%" in home.run("show", "one", "--calls").out
    assert len(home.sessions()) == 2
    assert home.total()["output"] == 800
    if not home.new_server_store:  # 15 messages, 2 system prompts, the tools, and the rest of a request
        assert len(contents(home.store)["blobs"]) == 19

    recording().call(wire.said("ONE", 99), asking("one"))
    wait_until(lambda: len(home.sessions()) == 3)  # another launch


def test_headers_name_sessions_and_subagents_and_a_repeated_id_is_another_reply(home, recording, upstream):
    launch = recording()
    for headers in (CLAUDE, CLAUDE | {"x-claude-code-agent-id": "a1"}, {"x-moorage-session": "mine"}):
        launch.call(wire.said("Same.", 1), asking("same"), headers=headers)
    launch.finish()
    listed = {name: (each["agent"], each["parentId"], each["totalTokens"]) for name, each in home.sessions().items()}
    assert listed == {uuid(1): ("claude", None, 110), "a1": ("claude", uuid(1), 110), "mine": ("proxy", None, 110)}
    assert "x-moorage-session" not in upstream.requests[-1][2]


@pytest.mark.parametrize("headers", [CLAUDE, {}], ids=["named", "unnamed"])
@pytest.mark.parametrize("order", ["proxy first", "transcript first", "in turns"])
def test_a_recorded_and_synced_session_is_one_with_each_reply_shown_and_billed_once(home, recording, headers, order):
    lines = [prompt(1, "one"), reply(2, "ONE"), prompt(3, "two"), reply(4, "TWO")]
    path = claude(home.claude, 1, lines[: {"proxy first": 0, "transcript first": 4, "in turns": 2}[order]])
    home.sync() if order != "proxy first" else None
    launch = recording()
    launch.call(wire.said("ONE", 2), asking("one"), headers=headers)
    launch.call(wire.Script([], 429), asking("one", "ONE", "two"), headers=headers)
    launch.call(wire.said("TWO", 4), asking("one", "ONE", "two"), headers=headers)
    launch.finish()
    [before] = home.sessions("--no-sync")
    path.write_bytes(claude_lines(1, lines))
    [listed] = home.sessions().values()
    assert listed["id"] == uuid(1)
    assert listed["eventCount"] == 4
    assert listed["totalTokens"] == 220
    assert home.total()["output"] == 200
    assert home.said(before) == ["one", "ONE", "two", "TWO"]
    assert len(home.hits("TWO")) == 2
    assert home.json("show", uuid(1), "--request", 3)["request"] == asking("one", "ONE", "two")
    home.run("erase", uuid(1), "--yes")
    assert traces(home, "Be brief") == []
    assert home.total()["output"] == 200


def test_a_reply_that_the_transcript_never_got_stays(home, recording):
    launch = recording()
    launch.call(wire.said("ONE", 2), asking("one"), headers=CLAUDE)
    launch.call(wire.said("TWO", 4), asking("one", "ONE", "two"), headers=CLAUDE)
    launch.finish()
    claude(home.claude, 1, [prompt(1, "one"), reply(2, "ONE")])
    assert sorted(home.said(uuid(1))) == ["ONE", "TWO", "one", "two"]


@pytest.mark.parametrize("is_logged_first", [False, True])
def test_title_calls_are_billed_but_are_not_turns_and_a_logged_auxiliary_call_is_billed_once(
    home, recording, is_logged_first
):
    path = claude(home.claude, 1, [prompt(1, "one")])
    log = claude_lines(
        1, [{"type": "attachment", "attachment": {"came": {"requestId": "req_8", "usage": {"output_tokens": 100}}}}]
    )
    side = path.with_suffix("") / "subagents/model-calls/calls.jsonl.record"
    write(side, log if is_logged_first else b"")
    home.sync()
    launch = recording()
    launch.call(wire.said("A title", 7), asking("name it", tools=[], output_config={"format": {}}), headers=CLAUDE)
    launch.call(wire.said("A summary", 8), asking("sum up"), headers=CLAUDE)
    launch.finish()
    write(side, log)
    append(path, claude_lines(1, [prompt(9, "later", timestamp=time.time())]))
    assert home.said(uuid(1)) == ["one", "later"]
    assert home.total()["output"] == 200
    assert len(calls(home, uuid(1))) == 2


@pytest.mark.parametrize("headers", [CLAUDE, {}], ids=["named", "unnamed"])
def test_an_erasure_in_mid_request_leaves_nothing_and_later_requests_bring_nothing_back(home, recording, headers):
    launch, history = recording(), [MARKER, f"I saw {MARKER}", f"{MARKER} again"]
    launch.call(wire.said(history[1], 1), asking(history[0], system=MARKER), headers=headers)
    [session] = wait_until(home.sessions)
    held = wire.said(f"Still {MARKER}", 2)
    held.chunks.insert(0, lambda _: home.spawn("erase", session, "--yes").communicate())
    launch.call(held, asking(*history, system=MARKER), headers=headers)
    wait_until(lambda: home.total()["output"] == 200)
    assert home.sessions() == {}
    assert traces(home) == []
    history += [f"Still {MARKER}", "later"]
    launch.call(wire.said("LATER", 3), asking(*history, system=MARKER), headers=headers)
    launch.call(wire.said("LAST", 4), asking(*history, "LATER", "last", system=MARKER), headers=headers)
    launch.finish()
    assert home.said("later") == ["later", "LATER", "last", "LAST"]
    assert traces(home) == []
    assert home.total()["output"] == 400
    assert "erased history" in home.run("show", "later", "--request", 1, status=1).err


def test_the_real_python_clients_work_with_tools_and_are_billed_in_full(home, recording):
    with provider() as server:
        url = recording("--upstream", f"anthropic={server.url}", "--upstream", f"openai={server.url}").url
        with anthropic.Anthropic(base_url=f"{url}/anthropic", api_key="dummy") as client:
            said, options = [{"role": "user", "content": "RUN_ECHO"}], {"model": "m", "max_tokens": 9}
            options["tools"] = [{"name": "bash", "input_schema": {"type": "object"}}]
            with client.messages.stream(messages=said, **options) as stream:
                first = stream.get_final_message()
            result = {"type": "tool_result", "tool_use_id": first.content[1].id, "content": "hello"}
            said += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
            assert client.messages.create(messages=said, **options).content[0].text == "Reply 2."
        with openai.OpenAI(base_url=f"{url}/openai", api_key="dummy") as client:
            tools = [{"type": "function", "name": "bash", "parameters": {}}]
            first = list(client.responses.create(model="m", input="Now RUN_ECHO", tools=tools, stream=True))[
                -1
            ].response
            result = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": "hello"}
            assert (
                client.responses.create(model="m", previous_response_id=first.id, input=[result]).output_text
                == "Reply 4."
            )
            said = [{"role": "user", "content": "Chat"}]
            said += [
                client.chat.completions.create(model="m", messages=said).choices[0].message,
                {"role": "user", "content": "On"},
            ]
            list(client.chat.completions.create(model="m", messages=said, stream=True))
    wait_until(lambda: {name: home.total()[name] for name in wire.BILL} == server.bill())
    command = "bash echo hello-from-$((6*7))"
    assert home.said("RUN_ECHO") == ["RUN_ECHO", f"Reply 1.\n{command}", "hello", "Reply 2."]
    assert home.said("Now RUN_ECHO") == ["Now RUN_ECHO", "Reply 3.", command, "hello", "Reply 4."]
    assert home.said("Chat") == ["Chat", "Reply 5.", "On", "Reply 6."]


def test_two_conversations_with_one_turn_in_common_stay_apart(home, recording):
    launch, number = recording(), count()
    for fruit in ("apple", "banana"):
        launch.call(wire.said(fruit.upper(), next(number)), asking(fruit))
        launch.call(wire.said("Done.", next(number)), asking(fruit, fruit.upper(), "Go on"))
    launch.call(wire.said("END", next(number)), asking("apple", "APPLE", "Go on", "Done.", "end"))
    launch.finish()
    assert len(home.said("apple")) == 6
    assert len(home.said("banana")) == 4


def test_a_call_through_two_proxies_is_one_call(home, recording):
    first = recording()
    second = recording("--upstream", f"anthropic={first.url}/anthropic")
    second.call(wire.said("ONE", 1), asking("one"))
    assert "another proxy" in second.finish() + first.finish()
    assert len(home.sessions()) == 1
    assert home.total()["output"] == 100


@pytest.mark.parametrize("headers", [CLAUDE, {}], ids=["named", "unnamed"])
def test_a_later_launch_brings_no_erased_turn_back(home, recording, headers):
    (launch := recording()).call(wire.said("ONE", 1), asking(MARKER), headers=headers)
    launch.finish()
    home.run("erase", "--all", "--yes")
    request = asking(MARKER, "ONE", "later")
    if headers:  # as after a call that failed
        del request["messages"][1]
    (launch := recording()).call(wire.said("LATER", 2), request, headers=headers)
    launch.finish()
    assert home.said("later") == ["later", "LATER"]
    assert traces(home) == []


def test_a_conversation_that_the_provider_stores_is_one_session_and_no_library_session_is_disturbed(home, recording):
    launch = recording()
    for number, conversation in enumerate(("s1", {"id": "s1"})):
        whole = wire.REPLIES["responses"][1] | {"id": f"resp_{number}"}
        request = wire.request("responses") | {"conversation": conversation}
        launch.call(wire.Script([json.dumps(whole).encode()]), request, wire.PATHS["responses"])
    with moorage.open(home.store) as store:
        wait_until(lambda: home.total()["output"] == 60)
        assert home.said("s1").count("How many plums?") == 2
        store.create("own")
        launch.call(wire.said("ONE", 9), asking("one"), headers={"x-session-id": "own"})
        launch.finish()
        assert store.get("own").agent == "library"
