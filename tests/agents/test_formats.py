"""Tests of each agent's older and rarer record types."""

import json

import pytest

from moorage.cli.demo import SAMPLES
from tests.support.home import append, tree, write
from tests.support.transcripts import (
    claude,
    claude_lines,
    codex,
    codex_header,
    codex_turn,
    envelope,
    jsonl,
    message,
    pi,
    pi_turn,
    prompt,
    reply,
    stamp,
    token_count,
    tool_use,
    turns,
    uuid,
)

pytestmark = pytest.mark.usefixtures("on_each_backend")


def billed(home):
    return {key: row["output"] for key, row in home.costs("session").items()}


def test_a_title_comes_from_the_agent_or_else_the_first_real_prompt(home):
    home.sync(SAMPLES)
    titles = {key[:13]: session["title"] for key, session in home.sessions().items()}
    assert titles["77777777-7777"] == titles["01a2ac30-9f17"] == "Shop review"
    assert titles["22222222-2222"] == titles["bbbbbbbb-bbbb"] == "Echo test"
    assert titles["11111111-1111"] == titles["01a2ac30-8e93"] == titles["aaaaaaaa-aaaa"] == "Hello, how is the shop?"
    assert titles["01a2ac30-9699"] == "Child task: RUN_ECHO and report."


def test_claude_commands_and_injected_context_are_not_prompts(home):
    typed = [{"type": "text", "text": "<ide_opened_file>a.py</ide_opened_file>"}, {"type": "text", "text": "Fix it"}]
    lines = [
        prompt(1, "Caveat: local commands follow", isMeta=True),
        prompt(2, "<command-name>/model</command-name><command-args>opus</command-args>"),
        prompt(3, "<bash-input>ls</bash-input>"),
        prompt(4, "<system-reminder>Be brief</system-reminder>"),
        prompt(5, typed),
        prompt(6, "[Request interrupted by user]"),
        prompt(7, None, type="attachment", attachment={"type": "queued_command", "prompt": "And the docs"}),
    ]
    claude(home.claude, 1, lines)
    shown = home.json("show", uuid(1))
    assert shown["session"]["title"] == "Fix it"
    assert [(event["role"], event["text"]) for event in shown["events"]] == [
        ("system", "/model opus"),
        ("system", "! ls"),
        ("user", "Fix it"),
        ("system", "[Request interrupted by user]"),
        ("user", "And the docs"),
    ]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_claude_1_summary_titles_the_session_that_contains_its_leaf(home, order):
    summary = {"type": "summary", "summary": "Pruning the orchard", "leafUuid": uuid(1002)}
    paths = [claude(home.path / "a", 1, turns(1, 1)), claude(home.path / "a", 2, [summary, *turns(11, 1)])]
    for index in order:
        home.sync(paths[index])
    assert {key: session["title"] for key, session in home.sessions().items()} == {
        uuid(1): "Pruning the orchard",
        uuid(2): "question11",
    }


def test_a_claude_1_resume_keeps_the_earlier_id_on_copied_lines(home):
    claude(home.claude, 1, turns(1, 1) + turns(21, 1))
    claude(home.claude, 2, [{**line, "sessionId": uuid(1)} for line in turns(1, 1)] + turns(11, 1))
    assert billed(home) == {uuid(1): 200, uuid(2): 100}
    assert [home.sessions()[uuid(2)][key] for key in ("parentId", "parentKind")] == [uuid(1), "continuation"]


def test_a_claude_1_subagent_is_billed_within_its_parent(home):
    claude(
        home.claude, 1, [prompt(1, "Look around", isSidechain=True), reply(2, "Seen", isSidechain=True), *turns(3, 1)]
    )
    assert billed(home) == {uuid(1): 200}
    assert home.sessions()[uuid(1)]["title"] == "question3"
    assert "Subagent" in home.run("show", uuid(1)).out


@pytest.mark.parametrize("place", ["agent-a1b2c3d.jsonl", f"{uuid(1)}/subagents/agent-a1b2c3d.jsonl"])
@pytest.mark.parametrize("child_first", [False, True])
def test_a_subagent_in_either_layout_owns_the_replies_that_its_parent_echoes(home, place, child_first):
    own = [{**line, "isSidechain": True, "agentId": "a1b2c3d"} for line in (prompt(11, "task"), reply(12, "done", 40))]
    echo = prompt(3, None, type="progress", data={"type": "agent_progress", "message": own[1]})
    folder = home.path / "a"
    writers = [
        lambda: claude(folder, 1, [*turns(1, 1), echo]),
        lambda: write(folder / "projects/-w-app" / place, claude_lines(1, own)),
    ]
    for make in reversed(writers) if child_first else writers:
        home.sync(make())
    assert billed(home) == {uuid(1): 100, "a1b2c3d": 40}
    assert home.sessions()["a1b2c3d"]["parentId"] == uuid(1)
    assert [session["id"] for session in home.json("sessions")["sessions"]] == [uuid(1)]
    home.run("restore", uuid(1), "--to", home.path / "b")
    assert tree(home.path / "b") == tree(folder)


def test_subagents_of_two_sessions_may_have_one_id(home):
    for number in (1, 2):
        lines = claude_lines(number, [reply(number, f"child{number}", isSidechain=True, agentId="a1")])
        write(claude(home.claude, number, turns(number * 10, 1)).with_suffix("") / "subagents/agent-a1.jsonl", lines)
    assert f"claude/{uuid(2)}/a1" in home.run("show", "a1", status=1).err
    assert home.said(f"claude/{uuid(2)}/a1") == ["child2"]


def test_an_early_codex_rollout_without_envelopes_is_parsed(home):
    call = {"type": "function_call", "name": "shell", "call_id": "c", "arguments": '{"command":["bash","-lc","ls -a"]}'}
    output = json.dumps({"output": "no such quince", "metadata": {"exit_code": 2}})
    lines = [
        {"id": uuid(1), "timestamp": stamp(0), "instructions": None, "git": {"branch": "main"}},
        {"record_type": "state"},
        message("user", "<environment_context>\nCurrent working directory: /w/old\n</environment_context>"),
        message("user", "yes"),
        call,
        {"type": "function_call_output", "call_id": "c", "output": output},
        message("user", "yes"),
    ]
    home.sync(write(home.path / "anywhere.jsonl", jsonl(lines)))
    shown = home.json("show", uuid(1))
    assert [shown["session"][key] for key in ("agent", "project", "createdAt")] == ["codex", "/w/old", stamp(0)]
    assert [event["role"] for event in shown["events"]] == ["user", "assistant", "tool", "user"]
    assert [event["parentId"] for event in shown["events"][1:]] == [event["id"] for event in shown["events"][:-1]]
    assert "shell ls -a  failed" in home.run("show", uuid(1)).out


def uuid7(seconds, number):
    millis = f"{1772359200000 + seconds * 1000:012x}"
    return f"{millis[:8]}-{millis[8:]}-7000-8000-{number:012x}"


def started(seconds, began):
    return envelope(seconds, "event_msg", type="task_started", turn_id=uuid7(began, 7))


@pytest.mark.parametrize("turn_ids", [True, False])
def test_a_codex_fork_that_replays_is_neither_billed_nor_found_twice(home, turn_ids):
    parent, fork = uuid7(0, 1), uuid7(60, 2)

    def turn(at, began, text, total):
        return [started(at, began)] * turn_ids + codex_turn(at, text, total)

    codex(home.codex, parent, [codex_header(parent), *turn(1, 1, "medlar", 100), *turn(9, 9, "again", 200)])
    replay = [envelope(60, "session_meta", id=parent), *turn(60, 1, "medlar", 100), *turn(60, 9, "again", 200)]
    own = turn(65, 65, "again", 300)
    own.insert(turn_ids + 2, token_count(65, 200, 100))
    codex(home.codex, fork, [codex_header(fork, 60, forked_from_id=parent), *replay, *own])
    assert billed(home) == {parent: 200, fork: 100}
    assert [hit["sessionId"] for hit in home.hits("medlar")] == [parent]
    assert sorted(hit["sessionId"] for hit in home.hits("again")) == [parent, fork]
    # A fork of that fork, whose own header is torn.
    last = uuid7(120, 3)
    replay = [{**line, "timestamp": stamp(120)} for line in (codex_header(fork), *replay, *own)]
    path = codex(home.codex, last, [*replay, *turn(125, 125, "new", 400)])
    path.write_bytes(jsonl([codex_header(last)])[:50] + b"\n" + path.read_bytes())
    assert billed(home) == {parent: 200, fork: 100, last: 100}
    assert len(home.hits("again")) == 2


def test_a_codex_fork_by_pointer_does_not_bill_the_total_that_it_starts_at(home):
    header = codex_header(uuid(2), forked_from_id=uuid(1), history_base={"thread_id": uuid(1), "end_byte_offset": 9})
    codex(home.codex, uuid(2), [header, token_count(1, 500, 100), *codex_turn(2, "go on", 550, 50)])
    assert billed(home) == {uuid(2): 50}


def test_an_old_rollout_resumed_by_a_new_codex_bills_both_parts(home):
    record = envelope(11, "token_usage_record", response_id="resp_1", usage={"output_tokens": 30})
    lines = [codex_header(uuid(1)), *codex_turn(1, "old", 100), started(10, 10), record, token_count(11, 130, 30)]
    codex(home.codex, uuid(1), [*lines, started(20, 20), *codex_turn(20, "old again", 7, 7)])
    assert billed(home) == {uuid(1): 137}


def test_a_codex_title_may_come_before_or_after_its_session(home):
    index = write(home.codex / "session_index.jsonl", jsonl([{"id": uuid(1), "thread_name": "Early"}]))
    home.sync()
    codex(home.codex, uuid(1), [codex_header(uuid(1)), *codex_turn(1, "first", 100)])
    assert home.sessions()[uuid(1)]["title"] == "Early"
    append(index, jsonl([{"id": uuid(1), "thread_name": "Late"}]))
    assert home.sessions()[uuid(1)]["title"] == "Late"


def test_pi_migrating_a_version_1_file_counts_nothing_twice(home):
    pi(home.pi, uuid(1), pi_turn(1, "medlar", with_ids=False), modelId="claude-sonnet-4-5")
    home.sync()
    pi(home.pi, uuid(1), pi_turn(1, "medlar") + pi_turn(5, "more"), modelId="claude-sonnet-4-5", version=3)
    assert home.sync()["entries"] == 2
    assert billed(home) == {uuid(1): 200}
    assert len(home.hits("medlar")) == 1


def test_a_pi_version_1_branch_is_linked_and_not_billed_again(home):
    parent = pi(home.pi, uuid(1), pi_turn(1, "medlar", with_ids=False))
    lines = pi_turn(1, "medlar", with_ids=False) + pi_turn(9, "other", 30, with_ids=False)
    pi(home.pi, uuid(2), lines, seconds=8, branchedFrom=f"/elsewhere/{parent.name}")
    assert billed(home) == {uuid(1): 100, uuid(2): 30}
    assert home.sessions()[uuid(2)]["parentId"] == uuid(1)


def test_pi_usage_outside_replies_is_billed(home):
    def entry(seconds, kind, **more):
        return {"type": kind, "id": str(seconds), "timestamp": stamp(seconds), **more}

    lines = [
        *pi_turn(1, "go"),
        entry(3, "usage", kind_="cache_warm", model="gpt-5.5", usage={"output": 1}),
        entry(4, "branch_summary", summary="Tried damsons", usage={"output": 2}),
        entry(5, "message", message={"role": "toolResult", "content": "nested", "usage": {"output": 4}}),
        entry(6, "message", message={"role": "hookMessage", "content": "From a hook", "display": True}),
        entry(7, "custom_message", content="Hidden", display=False),
    ]
    pi(home.pi, uuid(1), lines, version=2)
    assert sorted(row["output"] for row in home.costs("model").values()) == [1, 106]
    assert home.said(uuid(1))[2:] == ["Tried damsons", "nested", "From a hook"]


def test_a_chosen_pi_id_may_be_used_twice(home):
    pi(home.pi, "review", pi_turn(1, "one"))
    pi(home.pi, "review", pi_turn(61, "two"), seconds=60)
    assert sorted(session["title"] for session in home.json("sessions")["sessions"]) == ["one", "two"]


def test_edits_show_as_diffs_for_every_agent(home):
    claude(home.claude, 1, tool_use(1, "Edit", {"file_path": "a.py", "old_string": "old", "new_string": "new"}, "ok"))
    patch = "*** Begin Patch\n*** Update File: a.py\n@@\n-old\n+new\n*** End Patch"
    call = envelope(1, "response_item", type="custom_tool_call", name="apply_patch", input=patch, call_id="c")
    codex(home.codex, uuid(2), [codex_header(uuid(2)), call])
    edit = {
        "type": "toolCall",
        "name": "edit",
        "arguments": {"path": "a.py", "edits": [{"oldText": "old", "newText": "new"}]},
    }
    pi(home.pi, uuid(3), [{"type": "message", "message": {"role": "assistant", "content": [edit]}}])
    for number in (1, 2, 3):
        shown = home.run("show", uuid(number)).out
        assert "a.py  +1 −1\n" in shown
        assert "    -old\n    +new\n" in shown
