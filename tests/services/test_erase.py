import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import apsw
import pytest

import moorage
from moorage.core.codec import zstd
from moorage.ingest import commit_thread
from moorage.platform.machine import host_name
from moorage.store import connect
from tests.support.fleet import KILLED_AT
from tests.support.home import COMMAND, append, contents, tree, wait_until, write
from tests.support.traces import MARKER, traces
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
    prompt,
    reply,
    turns,
    uuid,
)

ONE, TWO = uuid(1), uuid(2)
SECRET = [
    {"type": "queue-operation", "content": MARKER},
    prompt(1, f"my key is {MARKER}"),
    reply(2, f"I saw {MARKER}"),
    {"type": "ai-title", "aiTitle": f"About {MARKER}"},
]


def totals(home):
    return [home.json("cost", "--by", by) for by in ("day", "model", "agent")]


def erase(home, *arguments):
    return home.json("erase", "--yes", *arguments)


@pytest.fixture
def secret(home):
    """A session with the marker in every kind of place, and another without it."""
    path = claude(home.claude, 1, SECRET)
    side = path.with_suffix("")
    write(side / "tool-results/out.txt", f"printed {MARKER}".encode())
    write(side / "tool-results/shot.png", f"pixels {MARKER}".encode())
    write(side / "custom-title.json", json.dumps({"customTitle": MARKER}).encode())
    write(side / "subagents/agent-a1.jsonl", claude_lines(1, [prompt(50, MARKER), reply(51, MARKER)]))
    write(side / "subagents/agent-a1.meta.json", json.dumps({"description": MARKER}).encode())
    claude(home.claude, 2, turns(101, 2))
    return path


@pytest.mark.usefixtures("on_each_backend")
def test_an_erased_session_is_nowhere_stays_away_and_leaves_the_totals(home, secret):
    home.run("rename", ONE, f"{MARKER} again")
    before, theirs = totals(home), tree(home.claude)
    assert {"blocks", "titles"} <= set(traces(home))
    done = home.run("erase", ONE, "--yes", "--json")
    report = json.loads(done.data)
    assert report["sessions"] == 2
    assert report["archivedSessions"] == 2
    assert report["bytes"] > 0
    assert str(secret) in report["agentFiles"]
    assert "left 6 files in the agents" in done.err
    assert traces(home) == []
    assert list(home.sessions()) == [TWO]
    assert totals(home) == before
    assert tree(home.claude) == theirs
    assert set(home.costs("session")) == {TWO, "(erased)"}
    moved = home.claude / "projects/-elsewhere"
    secret.parent.rename(moved)
    for sync in (["sync"], ["sync", "--reimport"], ["sync", moved]):
        home.run(*sync)
        assert traces(home) == []
        assert list(home.sessions()) == [TWO]
        assert totals(home) == before
    assert home.said(TWO)[0] == "question101"


CHANGES = {
    "compressed": lambda data: zstd().compress(data),
    "with other line ends": lambda data: data.replace(b"\n", b"\r\n"),
    "as UTF-16": lambda data: data.decode().encode("utf-16"),
    "cut in a line": lambda data: data[: data.index(b"I saw") + 25],
    "cut in its first line": lambda data: data[: data.index(b"\n") - 1],
    "with its title repeated": lambda data: data + jsonl([{"type": "last-prompt", "lastPrompt": MARKER}]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_erased_lines_do_not_return_from_a_file_that_has_changed(home, secret, change):
    erase(home, ONE)
    secret.write_bytes(CHANGES[change](secret.read_bytes()))
    assert list(home.sessions()) == [TWO]
    assert traces(home) == []


@pytest.mark.usefixtures("on_each_backend")
def test_later_lines_arrive_with_later_seqs_and_are_billed_once(home, secret):
    last_seq = home.json("show", ONE, "--all")["events"][-1]["seq"]
    billed = home.total()["output"]
    erase(home, ONE)
    long = "filler " * 100_000  # so that it spans blocks
    later = claude_lines(1, [prompt(3, "later"), reply(4, long), prompt(5, "last")])
    for start in range(0, len(later), 300_000):  # caught in mid-line
        append(secret, later[start : start + 300_000])
        home.sync()
    shown = home.json("show", ONE)
    assert [event["text"].strip() for event in shown["events"]] == ["later", long.strip(), "last"]
    assert shown["oldestSeq"] > last_seq
    assert shown["session"]["title"] == "later"
    assert shown["session"]["totalTokens"] == 100
    assert home.total()["output"] == billed + 100
    assert traces(home) == []
    assert len(home.hits("--regex", "later")) == 1
    assert home.sync("--reimport")["entries"] == 0

    home.remove_agents()
    for command in (
        ["restore", ONE],
        ["export", ONE, "--format", "raw"],
        ["resume", ONE, "--print", "--in", home.path],
    ):
        assert "was erased" in home.run(*command, status=3).err
    assert not home.claude.exists()


@pytest.mark.parametrize("sample", ["66666666", "44444444", "99b5"])
def test_no_later_line_of_a_real_transcript_brings_an_erased_prompt_back(home, sample):
    home.add_samples()
    [path] = [each for each in home.path.glob(f".*/**/*{sample}*.jsonl") if "subagents" not in each.parts]
    for other in [each for each in home.path.glob(".*/**/*.jsonl") if each != path]:
        other.unlink()
    data, sides = path.read_bytes(), tree(path.with_suffix(""))
    [(session, listed)] = [each for each in home.sessions().items() if sample in each[0]]
    prompts = [event for event in home.json("show", session)["events"] if event["role"] == "user"]
    cut = data.index(b"\n", data.rindex(b'"assistant"', 0, data.index(b'"assistant"') + 12)) + 1
    home.start_afresh()
    shutil.rmtree(path.with_suffix(""), ignore_errors=True)
    path.write_bytes(data[:cut])
    erase(home, "--all")
    path.write_bytes(data)
    for name, side in sides.items():
        write(path.with_suffix("") / name, side)
    assert home.sessions()[session]["eventCount"] < listed["eventCount"]
    assert traces(home, prompts[0]["text"]) == []


def test_lines_that_no_sync_has_seen_are_erased_too(home, secret):
    home.sync()
    home.configure("[history]\nenabled = false")
    append(secret, claude_lines(1, [prompt(3, f"again {MARKER}")]))
    erase(home, ONE)
    home.configure("")
    os.utime(secret)
    assert list(home.sessions()) == [TWO]
    assert traces(home) == []


def test_unseen_lines_that_cannot_be_read_first_never_come_back(home, secret, monkeypatch, caplog):
    third = claude(home.claude, 3, turns(20, 1))
    claude(home.claude, 4, turns(30, 1))
    monkeypatch.setattr("moorage.ingest.source_files._CLOCK_TICK", -1)  # or a file just written is read again
    home.sync()
    monkeypatch.setattr("moorage.ingest.progress.WaitLimit.__init__.__defaults__", (0.1,))
    append(secret, claude_lines(1, [prompt(3, "kumquat")]))
    append(third, claude_lines(3, [prompt(40, "kumquat too")]))
    with closing(connect(str(home.store))) as database, database.job_lock("sync", lambda: None):
        done = home.run("erase", ONE, "--yes", "--json", "--no-sync")
        assert f"{secret} could not be read to the end" in json.loads(done.data)["readError"]
        with moorage.open() as store:
            store.erase(uuid(3))
        assert f"{third} could not be read to the end" in caplog.text
        assert "readError" not in erase(home, uuid(4), "--no-sync")
    assert list(home.sessions()) == [TWO]
    assert traces(home) == []
    assert traces(home, "kumquat") == []
    append(secret, claude_lines(1, [prompt(5, "afterwards")]))
    assert home.said(ONE) == ["afterwards"]
    assert traces(home, "kumquat") == []


def test_a_copy_that_is_cut_short_in_an_erased_line_is_not_kept(home, secret):
    erase(home, ONE)
    path = claude(home.claude, 3, [{"type": "mode"}, SECRET[1]])
    path.write_bytes(path.read_bytes()[:-3])
    assert list(home.sessions()) == [TWO]
    assert traces(home) == []


def test_a_fork_that_comes_at_the_last_moment_stops_the_erasure(home, secret, monkeypatch):
    def fork(*arguments, **options):
        claude(home.claude, 3, [*SECRET, *turns(11, 1)])
        home.spawn("sync").communicate()

    monkeypatch.setattr("moorage.services.erase.sessions.read_to_the_end", fork)
    assert uuid(3) in home.run("erase", ONE, "--yes", status=3).err


def test_reimport_undoes_an_erasure_that_took_a_fork_too_and_brings_back_a_title(home):
    home.add_samples()
    titled = next(each for each in home.sessions("--agent", "codex").values() if each["title"] == "Shop review")
    erase(home, "--all")
    [path] = home.claude.rglob("22222222*.jsonl")
    home.sync("--reimport", path, *home.codex.rglob(f"*{titled['id']}.jsonl"))
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert sorted(each["title"] for each in home.sessions().values()) == ["Echo test", "Shop review"]
    home.run("restore", "22222222")


def test_a_partly_erased_session_resumes_from_the_agents_own_file(home, secret):
    erase(home, ONE)
    append(secret, claude_lines(1, turns(3, 1)))
    assert home.json("resume", ONE, "--in", home.path)["paths"] == [str(secret)]


@pytest.mark.usefixtures("on_each_backend")
@pytest.mark.parametrize("later", [0, 1])
def test_reimport_brings_all_back_in_order_and_bills_nothing_twice(home, secret, later):
    home.sync()
    erase(home, ONE)
    append(secret, claude_lines(1, turns(3, later)))
    before, files = totals(home), tree(home.claude)
    home.sync("--reimport", secret)
    assert home.said(ONE) == [f"my key is {MARKER}", f"I saw {MARKER}", *["question3", "answer4"] * later]
    listed = home.sessions()[ONE]
    assert totals(home) == before
    assert listed["totalTokens"] == 100 + 100 * later
    assert listed["eventCount"] == 2 + 2 * later
    append(secret, more := claude_lines(1, turns(7, 1)))
    home.sync()
    home.remove_agents()
    home.run("restore", ONE)
    assert secret.read_bytes() == files[secret.relative_to(home.claude).as_posix()] + more
    assert set(tree(home.claude)) == {name for name in files if TWO not in name}


def test_each_agents_samples_are_erased_one_by_one_and_the_totals_never_move(home):
    home.add_samples()
    before = totals(home)
    for session in home.sessions():
        if session in home.sessions():
            erase(home, session, "--keep-shared")
            for path in home.path.glob(".*/**/*.jsonl"):
                os.utime(path)
            assert session not in home.sessions()
            assert totals(home) == before
    assert home.sessions() == {}
    assert traces(home, "Considering the request") == []
    assert traces(home, "Echo test") == []
    assert not any(contents(home.store)[table] for table in ("blocks", "entries", "words", "session_titles"))


@pytest.mark.parametrize("agent", ["codex", "pi"])
def test_replies_with_no_id_are_not_billed_again_and_text_in_bookkeeping_stays_out(home, agent):
    if agent == "codex":
        echo = envelope(1, "event_msg", type="user_message", message=MARKER)
        path, more = (
            codex(home.codex, ONE, [codex_header(ONE), *codex_turn(1, MARKER, 100), echo]),
            codex_turn(9, "later", 200),
        )
        index = write(home.codex / "session_index.jsonl", jsonl([{"id": ONE, "thread_name": MARKER}]))
    else:
        path, more = pi(home.pi, ONE, pi_turn(1, MARKER)), pi_turn(9, "later")
    erase(home, ONE)
    append(path, jsonl(more))
    if agent == "codex":
        append(index, jsonl([{"id": TWO, "thread_name": "Another"}]))
    assert home.said(ONE) == ["later", "Done."]
    assert home.total()["output"] == 200
    assert traces(home) == []


@pytest.mark.usefixtures("on_each_backend")
def test_a_fork_that_shares_content_is_named_and_stops_the_erasure(home, secret):
    fork = uuid(3)
    claude(home.claude, 3, [*SECRET, *turns(11, 1)])
    before = totals(home)
    assert fork in home.run("erase", ONE, "--yes", status=3).err
    assert ONE in home.sessions()
    erase(home, ONE, "--keep-shared")
    assert {hit["sessionId"] for hit in home.hits(MARKER)} == {fork}
    assert totals(home) == before
    home.run("restore", fork)
    erase(home, fork)
    assert traces(home) == []
    assert totals(home) == before


def test_a_fork_goes_with_its_origin_or_alone(home, secret):
    for number in (3, 4):
        claude(home.claude, number, [*SECRET, *turns(number * 10 + 1, 1)])
    assert ONE in home.run("erase", uuid(4), "--yes").err  # where its copied history still is
    assert len(home.said(ONE)) == 2
    assert erase(home, ONE, uuid(3))["sessions"] == 3
    assert traces(home) == []


def test_a_fork_that_is_made_afterwards_brings_only_its_own_lines(home, secret):
    billed = home.total()["output"]
    erase(home, ONE)
    path = claude(home.claude, 3, [*SECRET, *turns(11, 1), {"type": "custom-title", "customTitle": MARKER}])
    write(path.with_suffix("") / "custom-title.json", json.dumps({"customTitle": MARKER}).encode())
    assert home.said(uuid(3)) == ["question11", "answer12"]
    assert home.total()["output"] == billed + 100
    assert traces(home) == []


@pytest.mark.usefixtures("on_each_backend")
def test_a_codex_fork_that_points_into_erased_ancestors_keeps_the_part_that_it_needs(home):
    needed, base = {}, {}
    for name in (ONE, TWO):
        path = codex(
            home.codex, name, [codex_header(name, **base), *codex_turn(len(needed) + 1, f"turn of {name}", 100)]
        )
        needed[path] = path.read_bytes()
        base = {"history_base": {"thread_id": name, "end_byte_offset": len(needed[path])}}
        append(path, jsonl(codex_turn(5 + len(needed), MARKER, 200)))
    fork = codex(home.codex, uuid(3), [codex_header(uuid(3), **base), *codex_turn(9, "the fork", 100)])
    assert uuid(3) in home.run("erase", ONE, TWO, "--yes", status=3).err
    for name in (TWO, ONE):
        erase(home, name, "--keep-shared")
    assert traces(home) == []
    home.run("restore", uuid(3))  # the agent's own, longer files will do
    home.remove_agents()
    restored = home.json("restore", uuid(3))
    assert restored["missingAncestor"] is None
    assert fork.exists()
    assert {path: path.read_bytes() for path in needed} == needed
    assert list(home.sessions()) == [uuid(3)]


@pytest.mark.usefixtures("on_each_backend")
def test_library_sessions_are_erased_whole_by_the_library_and_the_command(home):
    with moorage.open(home.store) as store:
        for name in ("s1", "s2"):
            session = store.create(name, title=MARKER, metadata={"about": MARKER})
            entry = session.append({"role": "user", "content": f"{MARKER} " * 5000}, key=MARKER)
            session.label(entry, MARKER)
            for number in range(300):  # rows that move between pages leave copies behind
                session.set(f"{MARKER}{number % 40}", f"{MARKER} " * (number % 7))
        child = session.fork(id="child")
        assert store.search(MARKER)
        store.erase("s1")
        assert "child" in home.run("erase", "s2", "--yes", status=3).err
        assert erase(home, "--all")["sessions"] == 2
        assert traces(home) == []
        with pytest.raises(moorage.NotFound):
            child.append("too late")
        assert store.create("s1").append("again").seq > 300


def test_the_library_alone_leaves_no_trace_of_a_synced_session(home, secret):
    home.sync()
    with moorage.open() as store:
        store.erase(ONE)
        assert traces(home) == []
    os.utime(secret)
    assert list(home.sessions()) == [TWO]


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"n\n", 3), (b"\n", 3), (b"", 3), (b"yesterday\n", 3)])
def test_the_command_shows_what_will_go_and_asks(home, secret, answer, status):
    home.run("pin", ONE)
    done = subprocess.run([*COMMAND, "erase", ONE], input=answer, capture_output=True)
    shown = done.stderr.decode().partition("[y/N]")[0]
    assert all(text in shown for text in ("2 sessions (2 archived)", " bytes", "4 entries", "(pinned)"))
    assert done.returncode == status
    assert (ONE in home.sessions()) == bool(status)


def test_nothing_is_erased_on_a_guess_or_in_a_dry_run(home, secret):
    home.run("erase", "question", "--yes", status=1)  # which `show` would take for the start of a title
    home.run("erase", "00000000", "--yes", status=1)
    home.run("erase", TWO, "missing", "--yes", status=1)
    home.run("erase", "--yes", status=2)
    home.run("erase", TWO, "--all", "--yes", status=2)
    home.run("erase", "--all", "--yes", "--dry-run")
    assert erase(home, "--all", "--dry-run")["sessions"] == len(home.sessions()) == 3


STEPS = [
    ("moorage.store.erasure:_write_tombstones:after", False),
    ("moorage.store.erasure:delete_content:after", False),
    ("moorage.store.erasure:erase:after", False),
    ("moorage.store.scrub:finish:before", True),
    ("moorage.store.sqlite.connections:Connections.between_transactions:before", True),
    ("moorage.store.sqlite.index_purge:cut_some:after", True),
    ("moorage.store.sqlite.checkpoints:Checkpoints._truncate:before", True),
    ("moorage.store.scrub:_clear_run_folder:before", True),
    ("moorage.store.sqlite:SqliteDatabase.empty_log:before", True),
    ("moorage.store.sqlite:SqliteDatabase.empty_log:after", True),
]


@pytest.mark.parametrize(("step", "is_erased"), STEPS)
def test_a_kill_at_any_step_leaves_everything_or_nothing(fleet, home, secret, step, is_erased):
    fleet.new("--prompt", MARKER, command=["sh", "-c", "sleep 600"])
    fleet.alter(1, agent="claude", session_id=ONE)
    before, rows = totals(home), contents(home.store)
    # With a connection open, the log is not tidied away when the last one closes.
    with closing(apsw.Connection(str(home.store))) as bystander:
        bystander.execute("SELECT count(*) FROM sessions").fetchall()
        assert subprocess.run([sys.executable, "-c", KILLED_AT, step, "erase", ONE, "--yes"]).returncode == -9
        home.run("ls")
        assert traces(home) == [] if is_erased else contents(home.store) == rows
    os.utime(secret)
    assert (ONE not in home.sessions()) == is_erased
    assert totals(home) == before


def test_a_kill_in_the_middle_of_the_rewrite_is_finished_by_the_next_open(home, secret):
    claude(home.claude, 3, [reply(number, os.urandom(100_000).hex()) for number in range(200, 400)])
    home.sync()
    with closing(apsw.Connection(str(home.store))) as connection:
        connection.execute("UPDATE erasing SET has_old_pages = 1")  # as after format 1
    log = Path(f"{home.store}-wal")
    with home.spawn("erase", ONE, "--yes") as process:
        while process.poll() is None and not (log.exists() and log.stat().st_size > 2_000_000):
            pass
        process.kill()
    assert process.returncode == -9
    assert list(home.sessions()) == [uuid(3), TWO]
    assert traces(home) == []


def test_a_reader_that_holds_the_old_pages_is_reported_with_the_true_counts(home, secret, monkeypatch):
    home.sync()
    monkeypatch.setattr("moorage.store.scrub.READER_SECONDS", 0.2)
    with closing(apsw.Connection(str(home.store))) as reader:
        reader.execute("BEGIN; SELECT count(*) FROM sessions").fetchall()
        done = home.run("erase", ONE, "--yes", "--json", status=4)
        assert json.loads(done.data)["sessions"] == 2
        assert "reading" in json.loads(done.data)["archiveError"]
        assert traces(home)
        assert "may still be in the store's files" in home.run("sessions").err
        reader.execute("COMMIT")
        assert home.run("sessions", "--all").err == ""
        assert traces(home) == []


def test_a_scrub_that_fails_is_reported(home, secret, monkeypatch):
    def fail(database):
        raise moorage.StorageError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr("moorage.store.sqlite.SqliteDatabase.purge_index", fail)
        assert "disk is full" in home.run("erase", ONE, "--yes", status=4).err
    assert list(home.sessions()) == [TWO]
    assert traces(home) == []


@pytest.mark.usefixtures("on_each_backend")
def test_a_sync_that_read_the_lines_before_the_erasure_does_not_write_them_after_it(home, secret, monkeypatch):
    home.sync()
    secret.write_bytes(secret.read_bytes().replace(b"\n", b"\r\n") + claude_lines(1, turns(3, 1)))
    packing, once = commit_thread._pack, threading.Event()

    def overtaken(*arguments, **options):
        if not once.is_set():
            once.set()
            subprocess.run([*COMMAND, "erase", ONE, "--yes", "--no-sync"], capture_output=True, check=True)
        packing(*arguments, **options)

    monkeypatch.setattr(commit_thread, "_pack", overtaken)
    home.sync()
    assert list(home.sessions()) == [TWO]
    assert traces(home) == []
    assert traces(home, "question3") == []


def test_a_run_keeps_its_record_and_worktree_but_not_its_words(fleet, home, secret):
    echoing = ["sh", "-c", 'echo "$0"; sleep 600']
    run, other = (fleet.new("-w", "--prompt", text, command=echoing) for text in (MARKER, "unrelated"))
    folder = Path(fleet.alter(1, agent="claude", arguments=()).folder)
    for event in ("SessionStart", "UserPromptSubmit", "Stop"):  # only its hooks know which session it is in
        payload = json.dumps({"session_id": ONE, "hook_event_name": event, "prompt": MARKER}).encode()
        subprocess.run(["sh", folder / "hook.sh", event], input=payload, check=True)
    fleet.shows(1, MARKER)
    assert erase(home, ONE)["archivedSessions"] == 1
    assert [(each["task"], each["state"]) for each in fleet.ls().values()] == [
        (None, "active"),
        ("unrelated", "active"),
    ]
    assert fleet.ls()[1]["sessionId"] == ONE
    assert fleet.json("stop", 1)["outcome"] == "terminated"
    assert traces(home) == []
    assert os.path.isdir(run["workspace"]) is True

    Path(other["workspace"], "draft.txt").write_text("half done")
    saved = fleet.json("decommission", 2, "--force")["saved"]
    assert erase(home, "--all")["backups"] == [saved]
    assert traces(home, "unrelated") == []


def test_the_launch_files_of_an_evicted_run_go_too(fleet, home, secret):
    fleet.new("--prompt", MARKER, command=["sh", "-c", "sleep 600"])
    fleet.run("decommission", 1)
    wait_until(lambda: fleet.gc()["evicted"])
    erase(home, ONE)
    assert traces(home) == []


def test_a_row_in_the_store_cannot_have_any_other_folder_cleared(home):
    home.sync()
    precious = write(home.path / "notes/prompt", b"mine")
    with closing(apsw.Connection(str(home.store))) as connection:
        connection.execute("INSERT INTO unscrubbed VALUES (?, ?)", (host_name(), bytes(precious.parent)))
    home.sync()
    assert tree(precious.parent) == {"prompt": b"mine"}


@pytest.mark.parametrize("command", ["sessions", "sync"])
def test_a_store_that_an_erasure_emptied_says_so(home, command):
    assert "erased" not in home.run(command).err
    claude(home.claude, 1, turns(1, 1))
    erase(home, ONE)
    said = home.run(command).err
    assert "has been erased" in said
    assert "No history found" not in said
