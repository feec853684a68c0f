import shutil

import pytest

from tests.support import shown
from tests.support.agent_samples import install_samples
from tests.support.api import serving
from tests.support.home import append, wait_until, write
from tests.support.traces import MARKER, traces
from tests.support.transcripts import jsonl, stamp, uuid

SESSION, SUBAGENT = "b8e04d63-5a17-4c92-a3f8-6e2d1c9b7a50", "1d7c6a35-e48b-4092-bf13-9a5e0d4c8b27"
DIFFS = ["-pears\n+quinces", '+{"pears": 0}']


@pytest.fixture
def folder(home):
    install_samples("antigravity")
    return home.gemini / "antigravity-cli"


@pytest.fixture
def logs(folder):
    """The shortened log and the uncut one."""
    return sorted((folder / "brain" / SESSION).rglob("*.jsonl"))


def asked(number, text):
    return {"step_index": number, "type": "USER_INPUT", "created_at": stamp(100 + number), "content": text}


def test_a_conversation_shows_its_uncut_calls_and_its_subagent(home, folder):
    sessions = home.sessions()
    assert sessions[SESSION]["title"] == "Changing the stock list"
    assert sessions[SESSION]["cwd"] == "/w/shop"
    assert sessions[SUBAGENT]["parentId"] == SESSION
    assert sessions[SUBAGENT]["parentKind"] == "subagent"
    assert shown.prompts(home, SESSION) == ["Swap the pears for quinces"]
    assert shown.diffs(home, SESSION) == DIFFS
    results = shown.parts(home, SESSION, "result")
    assert [part["callId"] for part in results] == [part["callId"] for part in shown.parts(home, SESSION, "call")]
    assert [part.get("failed", False) for part in results] == [False, False, False, True]
    assert results[0]["text"] == "1: apples\n2: pears\n3: figs"
    assert "3: figs" in shown.handed_over(home, SESSION)
    assert home.costs("model").keys() == {"gemini-2.5-pro"}
    assert [sessions[name]["uncountedCalls"] for name in (SESSION, SUBAGENT)] == [5, 0]


@pytest.mark.parametrize("lines_lost", [6, 11])
def test_the_shortened_log_stands_in_for_what_the_uncut_one_lacks(home, folder, logs, lines_lost):
    logs[1].write_bytes(b"".join(logs[1].read_bytes().splitlines(keepends=True)[lines_lost:]))
    (folder / "conversation_summaries.db").unlink()
    assert shown.diffs(home, SESSION) == DIFFS
    assert home.sessions()[SESSION]["cwd"] == "/w/shop/store"  # where its first command ran


@pytest.mark.parametrize("order", [range(11), [0, 1, 2, 3, 5, 4, 6, 7, 8, 9, 10]])
def test_logs_that_grow_give_the_same_history_as_whole_ones(home, logs, order):
    expected, lines = shown.history(home), {log: log.read_bytes().splitlines(keepends=True) for log in logs}
    home.start_afresh()
    for log in logs:
        log.write_bytes(b"")
    for number in order:
        for log in logs:
            append(log, lines[log][number])
            assert home.sync()["problems"] == []
    assert shown.history(home) == expected


def test_only_the_logs_are_read_and_a_damaged_line_is_reported_once(home, folder, logs):
    write(logs[0].parent / "chunks/transcript/0.jsonl", logs[0].read_bytes()[50:])
    for name in (f"brain/{SESSION}/data.jsonl", f"conversations/{SESSION}.db", "settings.json", "../oauth_creds.json"):
        write(folder / name, f"{MARKER}\n".encode())
    append(logs[1], b'{"step_index":11,"typ\n' + jsonl([asked(12, "Now the damsons")]))
    [problem] = home.sync()["problems"]
    assert problem["reason"] == "line 12 of transcript_full.jsonl is damaged; the other lines are kept"
    assert shown.prompts(home, SESSION) == ["Swap the pears for quinces", "Now the damsons"]
    assert traces(home) == []


def test_only_a_conversation_that_the_command_line_still_has_is_resumed(home, folder):
    def refusal():
        return home.run("resume", SESSION, "--print", "--in", "/", status=1).err

    assert "does not have this session any more" in refusal()
    write(folder / f"conversations/{SESSION}.db", b"")
    assert home.json("resume", SESSION, "--in", home.path)["command"] == ["agy", "--conversation", SESSION]
    folder.rename(folder.with_name("antigravity"))
    assert "only in the Antigravity application" in refusal()


def test_a_copied_folder_or_log_is_read(home, folder, logs):
    loose = shutil.copy(logs[1], home.path / "log.jsonl")
    assert home.sync(folder.rename(home.path / "copy"), loose)["problems"] == []
    [unnamed] = home.sessions().keys() - {SESSION, SUBAGENT}
    assert home.said(unnamed) == home.said(SESSION)


def test_a_new_conversation_is_followed_live(home, folder):
    with serving(home) as server:
        server.catch_up()
        write(folder / f"brain/{uuid(1)}/.system_generated/logs/transcript.jsonl", jsonl([asked(0, "greengage")]))
        wait_until(lambda: home.hits("greengage", "--no-sync"), seconds=20)
