"""What Claude Code keeps outside its transcripts: file backups, to-do lists, plans and the log of prompts."""

import shutil
import time
from contextlib import closing

import apsw
import pytest

from moorage.agents.claude import linked_files
from tests.support.home import append, tree, write
from tests.support.traces import MARKER, traces
from tests.support.transcripts import claude, claude_lines, jsonl, prompt, reply, uuid

LINKED = {
    f"file-history/{uuid(1)}/0a1b2c3d4e5f6a7b@v1": b"before \xff the edit",
    f"tasks/{uuid(1)}/1.json": b'{"subject": "Prune"}',
    f"todos/{uuid(1)}-agent-{uuid(1)}.json": b'[{"content": "Graft"}]',
    "plans/quiet-green-fox.md": f"# Plan {MARKER}".encode(),
}


@pytest.fixture
def transcript(home):
    for place, data in LINKED.items():
        write(home.claude / place, data)
    return claude(home.claude, 1, [prompt(1, "Plan the orchard", slug="quiet-green-fox"), reply(2, "Done.")])


@pytest.mark.usefixtures("on_each_backend")
def test_linked_files_are_restored_with_their_session_and_no_other_sessions(home, transcript):
    write(home.claude / "plans/other.md", b"Another plan")
    write(home.claude / f"file-history/{uuid(2)}/ffff@v1", b"Another backup")
    assert home.sync()["problems"] == []
    write(home.claude / "plans/quiet-green-fox.md", b"# A better plan")
    append(transcript, claude_lines(1, [prompt(3, "Better")]))
    assert home.said(uuid(1)) == ["Plan the orchard", "Done.", "Better"]
    expected = LINKED | {transcript.relative_to(home.claude).as_posix(): transcript.read_bytes()}
    assert home.json("doctor")["problems"] == []
    shutil.rmtree(home.claude)
    home.run("restore", uuid(1))
    assert tree(home.claude) == expected | {"plans/quiet-green-fox.md": b"# A better plan"}


def test_a_plan_that_has_changed_since_does_not_stop_a_restore_and_stays(home, transcript):
    home.sync()
    transcript.unlink()
    plan = write(home.claude / "plans/quiet-green-fox.md", b"Changed by a fork")
    home.run("restore", uuid(1))
    assert transcript.exists()
    assert plan.read_bytes() == b"Changed by a fork"


def test_linked_files_are_erased_and_do_not_come_back(home, transcript):
    home.sync()
    assert traces(home)
    home.run("erase", uuid(1), "--yes")
    append(transcript, claude_lines(1, [prompt(3, "Go on", slug="quiet-green-fox")]))
    write(home.claude / f"file-history/{uuid(1)}/0a1b2c3d4e5f6a7b@v2", MARKER.encode())
    assert home.said(uuid(1)) == ["Go on"]
    assert traces(home) == []


def test_neither_a_link_nor_a_plans_name_leads_to_another_file(home):
    secret = write(home.claude / "secret.md", MARKER.encode())
    (home.claude / "plans").mkdir()
    (home.claude / "plans/linked.md").symlink_to(secret)
    claude(home.claude, 1, [prompt(1, "One", slug="linked"), prompt(2, "Two", slug="../secret")])
    home.sync()
    assert traces(home) == []


@pytest.mark.parametrize("side", ["~/settings.json", "~/plans/../settings.json", "~/commands/run.md"])
def test_a_stored_name_cannot_put_a_file_among_the_settings(side):
    assert linked_files.place_of(side) is None


def logged(number, text, seconds=0, **more):
    at = (1_772_359_200 + seconds) * 1000
    return {
        "display": text,
        "pastedContents": {},
        "timestamp": at,
        "project": "/w/app",
        "sessionId": uuid(number),
    } | more


def log(home, *lines):
    path = home.claude / "history.jsonl"
    (append if path.exists() else write)(path, jsonl(lines))


@pytest.mark.usefixtures("on_each_backend")
def test_only_a_session_without_a_transcript_gets_its_logged_prompts(home):
    claude(home.claude, 1, [prompt(1, "Count the quinces")])
    pasted = {"1": {"id": 1, "type": "text", "content": "bosc\nanjou"}}
    log(home, logged(1, "Count the quinces"), logged(2, "Pick the pears"), logged(2, "/clear", 1), logged(3, "/exit"))
    log(home, logged(2, "These: [Pasted text #1 +1 lines]", 2, pastedContents=pasted), {"display": "No session"})
    assert home.sync()["problems"] == []
    assert {id: session["promptsOnly"] for id, session in home.sessions().items()} == {uuid(1): False, uuid(2): True}
    assert home.said(uuid(1)) == ["Count the quinces"]
    assert home.said(uuid(2)) == ["Pick the pears", "These: bosc\nanjou"]
    assert home.sessions()[uuid(2)]["project"] == "/w/app"
    assert home.total()["uncountedCalls"] == 2
    assert "(prompts only) Pick the pears" in home.run("sessions").out
    assert "Prompts only" in home.run("show", uuid(2)).out
    assert "only the prompts" in home.run("restore", uuid(2), status=1).err
    assert home.json("doctor")["problems"] == []
    log(home, logged(2, "And the plums", 3), logged(4, "Water the figs"))
    assert home.said(uuid(2))[2:] == ["And the plums"]
    assert home.said(uuid(4)) == ["Water the figs"]
    assert home.sync("--reimport")["entries"] == 0


def test_a_new_prompt_waits_for_its_transcript(home, monkeypatch):
    log(home, logged(1, "Just typed", timestamp=int(time.time() * 1000)))
    assert home.sessions() == {}
    monkeypatch.setattr("moorage.ingest.prompt_logs._YOUNGEST_MS", 0)
    log(home, logged(2, "Another"))
    assert home.said(uuid(1)) == ["Just typed"]


@pytest.mark.usefixtures("on_each_backend")
def test_a_transcript_that_turns_up_takes_the_place_of_the_prompts(home):
    log(home, logged(1, "Count the quinces"))
    home.sync()
    transcript = claude(home.claude, 1, [])
    assert home.said(uuid(1)) == ["Count the quinces"]  # an empty file is no reason to drop them
    append(transcript, claude_lines(1, [prompt(1, "Count the quinces"), reply(2, "Seven.")]))
    assert home.said(uuid(1)) == ["Count the quinces", "Seven."]
    session = home.sessions()[uuid(1)]
    assert session["promptsOnly"] is False
    assert session["eventCount"] == 2
    assert session["uncountedCalls"] == 0
    assert len(home.hits("quinces")) == 1
    assert home.sync("--reimport")["entries"] == 0
    assert home.json("doctor")["problems"] == []


@pytest.mark.parametrize("has_transcript", [True, False])
def test_the_log_does_not_bring_back_an_erased_session(home, has_transcript):
    log(home, logged(1, MARKER))
    transcript = claude(home.claude, 1, [prompt(1, MARKER)]) if has_transcript else None
    home.run("erase", uuid(1), "--yes")
    if transcript:
        transcript.unlink()
        with closing(apsw.Connection(str(home.store))) as store:
            store.execute("UPDATE erased_sessions SET erased_at = NULL")  # as for an erasure by the first release
    home.sync("--reimport")
    assert home.sessions() == {}
    assert traces(home) == []


def test_erased_prompts_do_not_come_back_in_a_transcript_that_turns_up(home):
    log(home, logged(1, MARKER))
    home.run("erase", uuid(1), "--yes")
    claude(home.claude, 1, [prompt(1, MARKER)])
    assert home.sessions() == {}
    assert traces(home) == []
