"""Prices that depend on more than the model, and totals that are known to be too low."""

import json
import shutil

import pytest

from tests.support.home import DATA, append, write
from tests.support.transcripts import (
    SONNET,
    claude,
    claude_lines,
    codex,
    codex_header,
    codex_turn,
    jsonl,
    lately,
    pi,
    pi_turn,
    prompt,
    reply,
    tool_use,
    turns,
    uuid,
)

pytestmark = pytest.mark.usefixtures("on_each_backend")
LONG = "word " * 544  # 2,720 bytes, which is an estimated 1,000 tokens


def finished(line):
    return line | {"message": line["message"] | {"stop_reason": "end_turn"}}


def test_output_missing_from_an_early_token_count_is_estimated_separately(home):
    claude(home.claude, 1, lately([prompt(1, "Go"), reply(2, LONG, output=1), finished(reply(3, LONG, output=2))]))
    total = home.total()
    assert [total[name] for name in ("output", "costMicros")] == [3, 45]
    assert [total[name] for name in ("estimatedOutput", "estimatedCostMicros")] == [999, 999 * 15]
    assert home.sessions()[uuid(1)]["estimatedOutput"] == 999
    for command in (["cost"], ["stats"], ["show", uuid(1)], ["export", uuid(1)], ["export", uuid(1), "--format=html"]):
        assert "estimated 999 more output tokens" in home.run(*command).out, command
    assert "<$0.01+" in home.run("sessions").out
    assert home.run("cost", "--csv").out.splitlines()[1].endswith(",999,14985,0")


def test_a_later_record_with_the_final_count_replaces_the_estimate(home):
    path = claude(home.claude, 1, [prompt(1, "Go"), early := reply(2, LONG, output=1)])
    assert home.total()["estimatedOutput"] == 999
    last = finished(reply(2, "Done", output=700)) | {"uuid": uuid(2000), "parentUuid": early["uuid"]}
    append(path, claude_lines(1, [last]))
    assert [home.total()[name] for name in ("output", "estimatedOutput")] == [700, 0]


def test_a_repeated_record_adds_nothing_to_the_estimate(home):
    path = claude(home.claude, 1, [prompt(1, "Go"), early := reply(2, LONG, output=1)])
    home.sync()
    append(path, claude_lines(1, [early]))
    assert home.total()["estimatedOutput"] == 999


@pytest.mark.parametrize("own_file", ["absent", "first", "later"])
def test_a_subagent_whose_replies_are_in_no_file_makes_the_total_incomplete(home, own_file):
    own, work = home.claude / f"projects/-w-app/{uuid(1)}/subagents/agent-a1.jsonl", claude_lines(1, turns(50, 1))
    call, result = tool_use(2, "Task", {"prompt": "Count"}, "Seven")
    if own_file == "first":
        write(own, work)
        home.sync()
    for number in (1, 2):  # the second is a copy
        claude(home.claude, number, [prompt(1, "Go"), call, result | {"toolUseResult": {"agentId": "a1"}}])
        home.sync()
    if own_file == "later":
        write(own, work)
    expected = [100, 1] if own_file == "absent" else [200, 0]
    assert [home.total()[name] for name in ("output", "uncountedCalls")] == expected
    assert home.json("doctor")["problems"] == []


def test_two_replies_with_one_of_ollamas_ids_in_one_turn_both_count(home):
    lines = [*tool_use(2, "Bash", {}, "ok"), reply(4, "Done", output=30)]
    for line in lines[::2]:
        line["message"]["id"] = "chatcmpl-412"
    claude(home.claude, 1, [prompt(1, "Go"), *lines])
    assert home.total()["output"] == 130


@pytest.mark.parametrize("form", ["beside its parent", "no path", "no usage"])
def test_a_pi_subagent_is_billed_once(home, form):
    shutil.copytree(DATA / "cases/pi-subagent-counted-twice/sessions", home.pi / "sessions")
    parent, child = next(home.pi.glob("sessions/*/*.jsonl")), next(home.pi.rglob("session.jsonl"))
    lines = list(map(json.loads, parent.read_bytes().splitlines()))
    [result] = lines[3]["message"]["details"]["results"]
    if form == "beside its parent":
        result["sessionFile"] = str(child.rename(parent.with_name(f"2026-09-21T10-00-10-000Z_{uuid(101)}.jsonl")))
    else:
        del result["sessionFile" if form == "no path" else "usage"]
    write(parent, jsonl(lines))
    assert home.total()["output"] == 530


@pytest.mark.parametrize(("provider", "micros"), [("my-ollama", 0), ("lmstudio-local", 0), ("ollama-cloud", 1500)])
def test_a_local_server_is_recognised_under_a_custom_provider_name(home, provider, micros):
    asked, answer = pi_turn(1, "Go")
    answer["message"]["provider"] = provider
    pi(home.pi, uuid(1), [asked, answer])
    assert home.total()["costMicros"] == micros


@pytest.mark.parametrize(
    ("model", "usage", "micros"),
    [
        (SONNET, {"inference_geo": "us"}, 1650),
        (SONNET, {"inference_geo": "global"}, 1500),
        ("deepseek/deepseek-r1:free", {}, 0),
        ("gpt-oss:20b", {}, 0),
        ("lmstudio/gpt-oss-20b", {}, 0),
    ],
)
def test_where_a_model_ran_sets_its_price(home, model, usage, micros):
    claude(home.claude, 1, [prompt(1, "Go"), reply(2, "Done", model=model, usage=usage)])
    assert [home.total()[name] for name in ("costMicros", "unpricedTokens")] == [micros, 0]


def test_codex_on_a_local_server_is_free(home):
    codex(home.codex, uuid(1), [codex_header(uuid(1), model_provider="ollama"), *codex_turn(1, "Go", 100)])
    assert [home.total()[name] for name in ("output", "costMicros", "unpricedTokens")] == [100, 0, 0]


@pytest.mark.parametrize(("tier", "micros"), [("default", 1000), ("ultrafast", 3000), ("unheard-of", None)])
def test_codex_is_priced_by_its_service_tier(home, tier, micros):
    context, *turn = codex_turn(1, "Go", 100)
    context["payload"] |= {"model": "gpt-6.2-sol", "service_tier": tier}
    codex(home.codex, uuid(1), [codex_header(uuid(1)), context, *turn])
    assert [home.total()[name] for name in ("costMicros", "unpricedTokens")] == [micros or 0, 0 if micros else 100]


def test_pi_is_priced_by_the_model_that_answered(home):
    asked, answer = pi_turn(1, "Go")
    answer["message"] |= {"model": "auto", "responseModel": SONNET}
    pi(home.pi, uuid(1), [asked, answer])
    assert {model: row["costMicros"] for model, row in home.costs("model").items()} == {SONNET: 1500}


def test_a_period_lists_the_sessions_that_were_active_in_it_with_what_they_cost_then(home):
    later = 10 * 86_400
    claude(home.claude, 1, [*turns(1, 3), *turns(later + 1, 1)])
    assert home.sessions("--since", "2026-03-04", "--until", "2026-03-06") == {}
    for day, output in (("2026-03-01", 300), ("2026-03-11", 100)):
        period = ("--since", day, "--until", day)
        [listed] = home.sessions(*period).values()
        assert listed["totalTokens"] == output
        assert listed["costMicros"] == home.total(*period)["costMicros"]
        assert listed["lifetime"]["output"] == 400
        assert "of that period" in home.run("sessions", *period).err


def test_a_future_timestamp_does_not_make_a_session_recent(home):
    claude(home.claude, 1, [*turns(1, 1), reply(3, "Odd", timestamp="2099-01-01T00:00:00Z")])
    claude(home.claude, 2, turns(100, 1))
    assert list(home.sessions()) == [uuid(2), uuid(1)]
    assert home.total("--since", "today")["output"] == 0
    assert home.total()["output"] == 300
    assert uuid(1) in home.json("gc", "--retention-days", 1)["erased"]["ids"]
