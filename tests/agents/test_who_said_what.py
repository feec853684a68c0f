"""What a person said is shown and found once, and what an agent put around it is not taken for theirs."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from tests.support.home import append, write
from tests.support.transcripts import (
    claude,
    claude_lines,
    codex,
    codex_header,
    codex_turn,
    envelope,
    jsonl,
    pi,
    pi_turn,
    progress,
    prompt,
    queued,
    reply,
    tool_use,
    turns,
    uuid,
)

pytestmark = pytest.mark.usefixtures("on_each_backend")
REFUSAL = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\n"
WORKING = [prompt(1, "Build it"), *tool_use(2, "Bash", {"command": "make"}, "built")]


def spoken(home, session, role="user"):
    return [event["text"] for event in home.json("show", session)["events"] if event["role"] == role]


def attached(number, text, **more):
    attachment = {"type": "queued_command", "prompt": text, **more}
    return {**prompt(number, None), "type": "attachment", "attachment": attachment}


@pytest.mark.parametrize(
    "lines",
    [
        [queued(4, "enqueue", "mind the quince"), queued(5, "remove")],
        [queued(4, "enqueue", "mind the quince"), queued(5, "remove", "mind the quince")],
        [queued(4, "enqueue", "mind the quince"), queued(5, "remove"), attached(6, "mind the quince")],
        [attached(6, [{"type": "text", "text": "mind the quince"}])],
        [queued(4, "enqueue", "mind the quince"), queued(5, "dequeue"), prompt(6, "mind the quince")],
        [queued(4, "enqueue", "mind the quince"), queued(5, "popAll"), prompt(6, "mind the quince")],
        [
            queued(4, "enqueue", "mind the quince"),
            attached(6, "mind the quince"),
            queued(6, "remove", "mind the quince"),
        ],
    ],
    ids=["removed", "removed by text", "also attached", "only attached", "a later prompt", "edited", "attached first"],
)
def test_a_message_typed_in_mid_turn_is_the_users_once_however_the_file_grows(home, lines):
    path = claude(home.claude, 1, WORKING)
    for line in [*lines, reply(7, "Minded", parentUuid=uuid(1006 if any("uuid" in each for each in lines) else 1003))]:
        append(path, claude_lines(1, [line]))
        home.sync()
    assert home.said(uuid(1))[-2:] == ["mind the quince", "Minded"]
    assert spoken(home, uuid(1)) == ["Build it", "mind the quince"]
    assert [hit["role"] for hit in home.hits("quince")] == ["user"]
    assert home.run("export", uuid(1)).out.count("quince") == 1
    home.run("handoff", uuid(1), "--to", "pi", "--in", home.path)
    assert b"".join(path.read_bytes() for path in home.pi.rglob("*.jsonl")).count(b"quince") == 1
    assert home.json("doctor")["problems"] == []


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([*WORKING, queued(4, "enqueue", "/tmp is full"), queued(5, "remove")], ["Build it", "/tmp is full"]),
        ([*WORKING, queued(4, "enqueue", "/compact now"), queued(5, "remove")], ["Build it"]),
        ([queued(1, "enqueue", "and fast"), *WORKING, queued(5, "remove")], ["Build it", "and fast"]),
        ([queued(-60, "enqueue", "before a restart"), *WORKING, queued(5, "remove")], ["Build it"]),
        (
            [
                *WORKING,
                *(queued(4, "enqueue", it) for it in "ab"),
                queued(5, "remove"),
                queued(6, "remove"),
                prompt(7, "a\nb"),
            ],
            ["Build it", "a", "b"],
        ),
    ],
)
def test_queued_messages_are_shown_only_if_they_were_delivered(home, lines, expected):
    claude(home.claude, 1, lines)
    assert spoken(home, uuid(1)) == expected


@pytest.mark.parametrize("form", ["with a permission", "as an answer"])
def test_words_typed_beside_a_tools_result_are_the_users(home, form):
    call, result = tool_use(2, "Bash", {"command": "make"}, "built")
    if form == "with a permission":
        result["message"]["content"].append({"type": "text", "text": "mind the quince"})
    else:
        questions = [{"options": [{"label": "Plum"}, {"label": "Pear"}]}]
        result["toolUseResult"] = {"questions": questions, "answers": {"One?": "mind the quince", "Two?": "Plum, Pear"}}
    claude(home.claude, 1, [prompt(1, "Build it"), call, result, reply(4, "Minded")])
    assert re.search(r"You .*\n+\s*mind the quince\n", shown := home.run("show", uuid(1)).out)
    assert "Plum" not in shown
    assert [hit["role"] for hit in home.hits("quince")] == ["user"]
    assert len(home.hits("built")) == 1
    new = home.json("handoff", uuid(1), "--to", "pi", "--in", home.path)["sessionId"]
    assert spoken(home, new) == ["Build it", "mind the quince"]


def test_an_approved_plan_is_titled_by_its_heading(home):
    plan = "Implement the following plan:\n\n# Weigh the plums\n\nUse the scales."
    pointer = "\n\nIf you need specific details from before exiting plan mode, read the full transcript at: x"
    claude(home.claude, 1, [prompt(1, plan + pointer)])
    assert home.sessions()[uuid(1)]["title"] == "Weigh the plums"
    assert spoken(home, uuid(1)) == [plan]


def test_an_agents_prompt_to_its_subagent_is_not_the_users_but_a_refusal_there_is(home):
    work = [prompt(50, "Count the sloes"), *tool_use(51, "Edit", {}, REFUSAL + "leave them", failed=True)]
    claude(home.claude, 1, [prompt(1, "Build it"), *(progress(2 + at, "a1", line) for at, line in enumerate(work))])
    assert spoken(home, uuid(1)) == ["Build it", "leave them"]
    shown = home.run("show", uuid(1)).out
    assert re.search(r"To the subagent .*\n+\s*Count the sloes\n(?s:.*)You .*\n+\s*leave them", shown)


@pytest.mark.parametrize(
    "context",
    [
        "<environment_context>\n<cwd>/w</cwd>\n</environment_context>\n\n",
        "# AGENTS.md instructions for /w\n\n<INSTRUCTIONS>\nBe brief\n</INSTRUCTIONS>\n\n",
        "<skill>\n<name>scales</name>\n</skill>\n",
        "",
    ],
)
def test_context_in_the_same_block_does_not_hide_a_codex_prompt(home, context):
    typed = "<image> tags break the plums"
    codex(
        home.codex, uuid(1), [codex_header(uuid(1)), *codex_turn(1, context, 100), *codex_turn(2, context + typed, 200)]
    )
    assert home.sessions()[uuid(1)]["title"] == typed
    assert spoken(home, uuid(1)) == [typed]


def test_a_queued_notice_or_a_message_that_was_never_taken_is_not_the_users(home):
    notice = "<task-notification><summary>sloe done</summary></task-notification>"
    lines = [queued(4, "enqueue", notice), queued(5, "remove"), attached(6, notice, commandMode="task-notification")]
    claude(home.claude, 1, [*WORKING, *lines, queued(7, "enqueue", "never taken")])
    assert spoken(home, uuid(1)) == ["Build it"]


def test_a_refused_tool_call_counts_as_user_input_and_not_as_a_failure(home):
    lines = [*tool_use(2, "Edit", {}, REFUSAL + "use the medlar", failed=True), *tool_use(4, "Bash", {}, "no", True)]
    claude(home.claude, 1, [prompt(1, "Build it"), *lines])
    assert spoken(home, uuid(1)) == ["Build it", "use the medlar"]
    total = home.json("stats")["total"]
    assert total["toolCalls"] == 2
    assert total["failedCalls"] == 1
    for shown in (home.run("show", uuid(1)).out, home.run("export", uuid(1)).out):
        assert shown.count("refused") == 1
        assert shown.count("failed") == 1
        assert shown.count("use the medlar") == 1


@pytest.mark.parametrize("own_file", ["absent", "first", "later"])
def test_a_subagents_work_is_shown_and_billed_once_with_or_without_its_own_file(home, own_file):
    work = [{**line, "isSidechain": True} for line in tool_use(50, "Read", {"file_path": "/w/app/sloe.py"}, "damson")]
    own = home.claude / f"projects/-w-app/{uuid(1)}/subagents/agent-a1.jsonl"
    if own_file == "first":
        write(own, claude_lines(1, work))
        home.sync()
    claude(home.claude, 1, [prompt(1, "Build it"), *(progress(2 + at, "a1", line) for at, line in enumerate(work))])
    home.sync()
    if own_file == "later":
        write(own, claude_lines(1, work))
    holder = uuid(1) if own_file == "absent" else "a1"
    assert [hit["sessionId"] for hit in home.hits("damson")] == [holder]
    assert [each["id"] for each in home.json("sessions", "--all", "--file", "/w/app/sloe.py")["sessions"]] == [holder]
    assert "sloe.py" in home.run("show", holder).out
    assert home.total()["output"] == 100
    assert home.json("stats")["total"]["toolCalls"] == 1
    assert home.json("doctor")["problems"] == []


def test_injected_context_neither_hides_the_prompt_nor_becomes_the_title(home):
    blocks = ["<ide_opened_file>a.py</ide_opened_file>", "<system-reminder>hook</system-reminder>\nWeigh the plums"]
    claude(home.claude, 1, [prompt(1, [{"type": "text", "text": text} for text in blocks]), reply(2, "Done")])
    assert home.sessions()[uuid(1)]["title"] == "Weigh the plums"
    assert spoken(home, uuid(1)) == ["Weigh the plums"]


def test_a_message_from_another_codex_agent_is_shown(home):
    message = envelope(
        2,
        "response_item",
        type="agent_message",
        author="/root",
        content=[{"type": "input_text", "text": "Count the figs"}],
    )
    codex(home.codex, uuid(1), [codex_header(uuid(1)), *codex_turn(1, "Go", 100), message])
    assert "Count the figs" in home.run("show", uuid(1)).out
    assert len(home.hits("figs")) == 1


def test_what_pi_took_out_of_its_context_is_not_handed_over(home):
    lines = [*pi_turn(1, "plant the weed"), *pi_turn(3, "plant the pear")]
    lines.append({"type": "context_edit", "id": "e1", "targetId": lines[0]["id"], "replacement": None})
    chained = [line | {"parentId": before.get("id")} for before, line in zip([{}, *lines], lines, strict=False)]
    pi(home.pi, uuid(1), chained, version=3)
    home.run("handoff", uuid(1), "--to", "claude", "--in", home.path)
    [handed] = [path.read_text() for path in home.claude.rglob("*.jsonl")]
    messages = json.dumps([json.loads(line).get("message") for line in handed.splitlines()])
    assert "weed" not in messages
    assert "pear" in messages
    assert len(home.hits("weed")) == 1
    assert "taken out of the model's context" in home.run("show", uuid(1)).out


def test_what_pi_put_in_place_of_an_entry_is_shown_and_found(home):
    lines = pi_turn(1, "plant the weed")
    replacement = {"content": [{"type": "text", "text": "plant the quince"}]}
    lines.append({"type": "context_edit", "id": "e1", "targetId": lines[0]["id"], "replacement": replacement})
    pi(home.pi, uuid(1), lines, version=3)
    assert "plant the quince" in home.run("show", uuid(1)).out
    assert len(home.hits("quince")) == 1


def test_doctor_names_an_event_of_codex_that_it_does_not_know(home):
    events = [envelope(2, "event_msg", type="daydream"), envelope(3, "event_msg", type="task_complete")]
    codex(home.codex, uuid(2), [codex_header(uuid(2)), *codex_turn(1, "Go", 100), *events])
    home.sync()
    [warning] = [each["what"] for each in home.json("doctor")["warnings"] if each["check"] == "record-types"]
    assert "event_msg/daydream" in warning
    assert "task_complete" not in warning


def test_doctor_counts_the_record_types_that_it_does_not_know(home):
    claude(home.claude, 1, [*turns(1, 1), {"type": "hologram", "n": 1}, {"type": "hologram", "n": 2}])
    codex(home.codex, uuid(2), [codex_header(uuid(2)), *codex_turn(1, "Go", 100), envelope(2, "telepathy")])
    home.sync()
    warnings = [warning["what"] for warning in home.json("doctor")["warnings"] if warning["check"] == "record-types"]
    assert [warning.rpartition(": ")[2] for warning in warnings] == ["hologram (2)", "telepathy (1)"]


@pytest.mark.parametrize("is_synced", [False, True])
@pytest.mark.parametrize(
    ("path", "data"),
    [
        (".claude/projects/-w-app/new.jsonl", jsonl([{"kind": "of the future"}])),
        (".codex/sessions/rollout-2025-04-01-0a.json", b'{"session": {}, "items": []}'),
        (".local/share/opencode/opencode.db", None),
        (".hermes/state.db", None),
        (".gemini/tmp/app/chats/session-1.pb", b"\x08\x01"),
        (".claude/projects/-w-app/sessions.db", None),
    ],
)
def test_doctor_always_names_history_that_cannot_be_read(home, path, data, is_synced):
    file = write(home.path / path, data or b"")
    if data is None:
        with closing(sqlite3.connect(file)) as database:
            database.executescript("CREATE TABLE session_v9 (id TEXT); INSERT INTO session_v9 VALUES ('one')")
    home.sync(write(home.path / "empty/none.txt", b"").parent)
    for _ in range(2 if is_synced else 0):
        home.sync()
    output = home.run("doctor").out
    assert f"nothing is kept of {file}" in output
    assert "Some history is not kept" in output
