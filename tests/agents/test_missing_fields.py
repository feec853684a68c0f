"""Histories that lack a field or a file which their agent usually writes."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pytest

from moorage.agents import AGENTS
from moorage.agents.base.parser import FileRole
from moorage.core.model import SessionName
from moorage.store.ledger import merge
from tests.support import agent_checks as checks
from tests.support.agent_samples import install_samples
from tests.support.home import write
from tests.support.transcripts import jsonl

AT, TIME, ID = 1780000000000, "2026-05-28T20:26:40Z", "7d3f5b08-2e61-49ac-9b47-f8a0c6d1e352"
TEXT = {"type": "text", "text": "Quinces"}


def billed(agent, records):
    """Return the tokens and the uncounted calls, with a new parser for each record as in so many syncs."""
    replies, state = {}, None
    for record in records:
        parser = AGENTS[agent].parser(FileRole(SessionName(agent, ID)), state)
        parsed = parser.parse(record)
        state = msgspec.json.encode(parser.state)
        for reply in filter(None, (each.reply for each in (parsed, *parsed.more))):
            merge(replies.setdefault(reply.key, reply), reply)
    return sum(each.input + each.output for each in replies.values()), sum(each.uncounted for each in replies.values())


def openclaw(**more):
    return {
        "type": "message",
        "id": "a",
        "timestamp": TIME,
        "message": {"role": "assistant", "content": [TEXT], **more},
    }


def desktop(**more):
    message = {"id": "msg_01Quince0123456789abcdef", "role": "assistant", "model": "m", "content": [TEXT], **more}
    return {"type": "assistant", "uuid": ID, "sessionId": ID, "timestamp": TIME, "message": message}


def opencode(**more):
    return {"message": {"id": "msg_1", "role": "assistant", "time": {"created": AT, "completed": AT}, **more}}


def kimi(kind, **more):
    return {"type": "context.append_loop_event", "time": AT, "event": {"type": kind, **more}}


def older_kimi(kind, **payload):
    return {"timestamp": AT / 1000, "message": {"type": kind, "payload": payload}}


def copilot(kind, number, **data):
    return {"type": kind, "id": f"event-{number}", "timestamp": TIME, "data": data}


KIMI_USAGE = {"type": "usage.record", "time": AT + 1, "usage": {"inputOther": 100, "output": 10}}
OPENHANDS_REPLY = {"id": "a", "kind": "MessageEvent", "source": "agent", "llm_message": {"content": [TEXT]}}
OPENHANDS_USAGE = {"usage": {"id": "agent 0", "prompt_tokens": 100, "completion_tokens": 10}}
COUNTS = {"input": 100, "output": 10}


@pytest.mark.parametrize(
    ("agent", "without", "later"),
    [
        ("openclaw", [openclaw()], openclaw(usage=COUNTS)),
        ("claude-desktop", [desktop()], desktop(usage={"input_tokens": 100, "output_tokens": 10})),
        ("opencode", [opencode()], opencode(tokens=COUNTS)),
        ("kilo", [opencode()], opencode(tokens=COUNTS)),
        ("kimi", [kimi("content.part", part=TEXT), kimi("step.end")], KIMI_USAGE),
        ("openhands", [{"message": OPENHANDS_REPLY}], OPENHANDS_USAGE),
    ],
)
def test_a_reply_without_usage_is_uncounted_until_its_counts_arrive(agent, without, later):
    assert billed(agent, without) == (0, 1)
    assert billed(agent, [*without, later]) == (110, 0)


def test_counts_that_come_first_or_twice_are_billed_once():
    assert billed("openhands", [OPENHANDS_USAGE, {"message": OPENHANDS_REPLY}]) == (110, 0)
    step = [kimi("content.part", part=TEXT), kimi("step.end", usage=KIMI_USAGE["usage"])]
    assert billed("kimi", step) == billed("kimi", [*step, KIMI_USAGE]) == (110, 0)


def test_a_step_of_the_older_kimi_without_usage_is_uncounted():
    assert billed("kimi", [older_kimi("StepBegin"), older_kimi("ContentPart", **TEXT), older_kimi("TurnEnd")]) == (0, 1)


@pytest.mark.parametrize(
    "fields",
    [{"error": {"name": "APIError"}}, {"time": {"created": AT}}, {"model": {"id": "handoff", "providerID": "moorage"}}],
)
def test_a_failed_unfinished_or_handed_over_turn_of_opencode_is_no_call(fields):
    assert billed("opencode", [opencode(**fields)]) == (0, 0)


def test_the_last_request_of_a_task_is_uncounted_from_its_answer_until_its_counts_arrive(home):
    task = home.path / ".config/Code/User/globalStorage/rooveterinaryinc.roo-cline/tasks" / ID
    turns = [{"role": "user", "content": [TEXT]}, {"role": "assistant", "content": [TEXT]}]
    for length, usage, expected in ((1, {}, (0, 0)), (2, {}, (0, 1)), (2, {"tokensIn": 9, "tokensOut": 1}, (9, 0))):
        write(task / "api_conversation_history.json", json.dumps(turns[:length]).encode())
        request = {"ts": AT, "say": "api_req_started", "text": json.dumps(usage)}
        write(task / "ui_messages.json", json.dumps([request]).encode())
        total = home.total()
        assert (total["input"], total.get("uncountedCalls", 0)) == expected


@pytest.mark.parametrize("second", [(100, 10), (200, 20)], ids=["from the resume", "from the start"])
def test_copilots_totals_count_without_a_number_of_requests(second):
    records = []
    for number, (given, output) in enumerate([(100, 10), second]):
        metrics = {"m": {"usage": {"inputTokens": given, "outputTokens": output}}}
        records.append(copilot("assistant.message", number, content="Quinces", model="m", outputTokens=10))
        records.append(copilot("session.shutdown", number + 2, modelMetrics=metrics))
    assert billed("copilot", records[:2]) == (110, 0)
    assert billed("copilot", records) == (220, 0)


def test_antigravitys_steps_need_no_numbers(home):
    logs = home.path / ".gemini/antigravity-cli/brain" / ID / ".system_generated/logs"
    prompt = {"source": "USER_EXPLICIT", "type": "USER_INPUT", "created_at": TIME, "content": "Count"}
    reply = {"source": "MODEL", "type": "PLANNER_RESPONSE", "created_at": TIME, "content": "Three quinces"}
    write(logs / "transcript.jsonl", jsonl([prompt, reply | {"content": "Three", "truncated_fields": ["content"]}]))
    write(logs / "transcript_full.jsonl", jsonl([reply]))
    assert home.sync()["problems"] == []
    assert [event["text"] for event in home.json("show", ID)["events"]] == ["Count", "Three quinces"]


def test_cursor_keeps_a_result_that_is_not_json(home):
    bubble = {"bubbleId": "a", "type": 2, "toolFormerData": {"name": "run_terminal_cmd", "result": "medlars"}}
    path = home.path / ".config/Cursor/User/globalStorage/state.vscdb"
    write(path, b"")
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("CREATE TABLE cursorDiskKV (key, value)")
        row = f"composerData:{ID}", json.dumps({"conversation": [bubble]})
        database.execute("INSERT INTO cursorDiskKV VALUES (?, ?)", row)
    assert home.hits("medlars")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([f".local/share/goose/sessions/2025010{day}_101010.jsonl" for day in (1, 2)], "Goose before 1.10"),
        ([f".kimi/sessions/{'a' * 32}/{ID}/context.jsonl"], "no wire.jsonl"),
        ([".vibe/logs/session/session_20260528_202640_abcd/messages.jsonl"], "no meta.json"),
    ],
)
def test_history_that_is_not_read_is_reported_in_one_line(home, files, words):
    for name in files:
        write(home.path / name, jsonl([{"role": "user", "content": [TEXT]}]))
    [problem] = home.sync()["problems"]
    assert words in str(problem)


def test_a_file_that_goose_has_imported_is_passed_over(home):
    install_samples("goose")
    before = checks.history(home)
    write(AGENTS["goose"].home() / "sessions/20261231_1.jsonl", jsonl([{"role": "user", "content": [TEXT]}]))
    assert home.sync()["problems"] == []
    assert checks.history(home) == before


def test_aiders_history_is_found_from_within_its_repository_without_aiders_home(home, monkeypatch):
    history = b"# aider chat started at 2026-12-31 03:40:00\n\n#### Add medlars  \n"
    write(home.path / "shop/.aider.chat.history.md", history)
    for name in ("shop/.git", "shop/src", "shop/other/.git"):
        (home.path / name).mkdir(parents=True)
    monkeypatch.chdir(home.path / "shop/other")
    assert home.sessions() == {}
    monkeypatch.chdir(home.path / "shop/src")
    assert home.hits("medlars")


@pytest.mark.parametrize("is_named", [True, False])
def test_the_folder_that_the_user_chose_in_claude_desktop_wins_over_the_transcripts(home, is_named):
    install_samples("claude-desktop")
    for transcript in home.path.rglob("*.jsonl"):
        transcript.write_text(transcript.read_text().replace("/sessions/calm-ripe-quince", "/vm"))
    home.sync(*([home.path / ".config/Claude"] if is_named else []))
    assert home.sessions()[ID]["cwd"] == "/w/shop"
