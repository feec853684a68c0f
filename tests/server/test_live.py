"""Following the agents' files, the stream, the sweep's timer, and a server's start and end."""

import json
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import IncompleteRead

import apsw
import pytest

import moorage
from tests.support.api import serving
from tests.support.home import append, wait_until, write
from tests.support.servers import Postgres
from tests.support.traces import MARKER
from tests.support.transcripts import claude, claude_lines, codex, codex_header, codex_turn, jsonl, prompt, turns, uuid

NO_RESCAN = {"server.watcher:_RESCAN_SECONDS": "3600"}
WATCHING = {
    "watching": ([], {}),
    "polling": (["--poll"], {}),
    "failing to watch": ([], {"platform.file_events:watchfiles": "type('', (), {'watch': lambda *a, **k: open('/')})"}),
}


def say(path, number, text):
    append(path, claude_lines(1, [prompt(number, text)]))


@pytest.mark.parametrize("how", WATCHING)
def test_what_agents_write_reaches_the_stream(home, how):
    flags, patches = WATCHING[how]
    with serving(home, *flags, patches=patches | NO_RESCAN) as server, server.catch_up().stream() as stream:
        path = claude(home.claude, 1, [prompt(1, "in a new agent's folder")])
        assert stream.next()["text"] == "in a new agent's folder"
        line = claude_lines(1, [prompt(2, "in two writes")])
        append(path, line[:50])
        time.sleep(0.2)
        append(path, line[50:])
        assert [(event["sessionId"], event["seq"]) for event in stream.until("in two writes")] == [(uuid(1), 2)]
        write(path.with_suffix("") / "subagents/agent-a1.jsonl", claude_lines(1, [prompt(50, "in a subagent")]))
        assert stream.until("in a subagent")[-1]["sessionId"] == "a1"
        write(path.with_suffix("") / "tool-results/out.txt", b"a saved quince")
        wait_until(lambda: server.get("/v1/search?q=quince")["hits"])
        codex(home.codex, uuid(2), [codex_header(uuid(2)), *codex_turn(1, "in Codex", 100)])
        stream.until("in Codex")
        write(home.codex / "session_index.jsonl", jsonl([{"id": uuid(2), "thread_name": "Named"}]))
        wait_until(lambda: server.listed()[uuid(2)]["title"] == "Named")
        shutil.rmtree(home.claude)
        time.sleep(0.3)
        claude(home.claude, 3, [prompt(70, "in a folder that was made again")])
        stream.until("in a folder that was made again")
        assert ("polled" in server.log) == (how == "failing to watch")


@pytest.mark.usefixtures("on_each_backend")
def test_the_stream_has_every_process_and_resumes_from_any_event_across_a_restart(home):
    path = claude(home.claude, 1, [prompt(1, "before")])
    with serving(home) as server, server.catch_up().stream() as stream, moorage.open(home.store) as store:
        opening, ids, events = stream.last_id, [], []
        session = store.create("s1")
        session.extend([f"batch{number}" for number in range(450)])
        session.set("n", 1)
        say(path, 2, "last")
        while not events or events[-1].get("text") != "last":
            events.append(stream.next())
            ids.append(stream.last_id)
        assert [event["type"] for event in events] == ["entry"] * 450 + ["commit", "entry"]
        assert stream.latest["event"] == "entry"
        assert server.stop() == 0
        assert stream.frame() is None
    say(path, 3, "while it was down")
    with serving(home) as server:
        for taken in (0, 1, 199, 200, 449, 450, 452):
            with server.stream(last_id=[opening, *ids][taken]) as stream:
                assert stream.until("while it was down")[:-1] == events[taken:]
        with server.stream(f"session={uuid(1)}", last_id=opening) as stream:
            assert stream.texts("while it was down") == ["last", "while it was down"]
        with server.stream(last_id="999999") as stream:
            assert stream.latest["event"] == "reset"
        with moorage.open(keep_changes=1) as store:
            store.create("newer").set("n", 1)
        with server.stream(f"session={uuid(1)}", last_id=opening) as stream:
            assert stream.next() == {"type": "reset"}


@pytest.mark.usefixtures("on_each_backend")
def test_an_erasure_is_announced_and_its_text_is_never_replayed(home):
    with serving(home) as server, server.catch_up().stream() as stream:
        opening, path = stream.last_id, claude(home.claude, 1, [prompt(1, MARKER)])
        first = stream.next()
        home.run("erase", uuid(1), "--yes")
        erased = stream.next()
        assert erased["type"] == "erased"
        assert erased["sessionId"] == uuid(1)
        say(path, 2, "later")
        assert stream.next()["seq"] > first["seq"]
        with server.stream(last_id=opening) as replay:
            assert [event.get("text") for event in replay.until("later")] == [None, "later"]
        home.sync("--reimport", path)
        assert [event.get("text", event["type"]) for event in stream.until("later")] == ["retracted", MARKER, "later"]


def test_the_index_is_merged_after_a_large_sync(home):
    for number in range(1, 4):
        claude(home.claude, number, turns(number * 10, 1))
        home.sync()
    claude(home.claude, 4, turns(100, 3))
    with closing(apsw.Connection(str(home.store))) as connection:
        pieces = "SELECT count(DISTINCT segid) FROM search_idx"
        assert connection.execute(pieces).get == 3
        with serving(home, patches={"server.watcher:_LARGE_SYNC": "5"}) as server:
            wait_until(lambda: connection.execute(pieces).get == 1)
            assert len(server.get("/v1/search?q=question*")["hits"]) == 6


def test_an_index_that_other_syncs_left_in_pieces_is_merged(home):
    for number in range(1, 7):
        claude(home.claude, number, turns(number * 10, 1))
        home.sync()
    with closing(apsw.Connection(str(home.store))) as connection:
        pieces = "SELECT count(DISTINCT segid) FROM search_idx"
        assert connection.execute(pieces).get == 6
        with serving(home):
            wait_until(lambda: connection.execute(pieces).get == 1)


def test_many_subscribers_lose_nothing_from_many_writers(home):
    def agent(number):
        path = claude(home.claude, number, [])
        for line in range(20):
            append(path, claude_lines(number, [prompt(number * 100 + line, "words")]))
            time.sleep(0.005)

    with serving(home) as server, ExitStack() as stack, ThreadPoolExecutor(10) as pool:
        streams = [stack.enter_context(server.stream()) for _ in range(30)]
        list(pool.map(agent, range(1, 11)))
        wanted = [(uuid(number), seq) for number in range(1, 11) for seq in range(1, 21)]
        for stream in streams:
            events = [stream.next() for _ in wanted]
            assert sorted(((e["sessionId"], e["seq"]) for e in events), key=lambda each: each[0]) == wanted


def test_a_quiet_stream_has_heartbeats_and_their_number_is_limited(home):
    patches = {"server.stream:HEARTBEAT_SECONDS": "0.1", "server.stream:MAX_STREAMS": "1"}
    with serving(home, patches=patches) as server:
        with server.stream() as stream:
            assert [stream.frame()[""] for _ in range(2)] == ["heartbeat"] * 2
            server.get("/v1/events", 429)

        def is_free():
            with closing(server.send("GET", "/v1/events")) as connection, connection.getresponse() as response:
                return response.status == 200

        wait_until(is_free)


def test_a_stalled_subscriber_is_dropped_and_blocks_no_other(home):
    with serving(home, patches={"server.stream:STALL_SECONDS": "0.5"}) as server, moorage.open() as store:
        with server.stream() as stalled, server.stream() as reading, ThreadPoolExecutor() as pool:
            texts = pool.submit(reading.texts, "end")
            store.create("s1").extend(["words " * 10_000] * 300 + ["x" * 70_000, "end"])
            assert len(texts.result()) == 302
            assert len(texts.result()[-2]) == 65_536
            time.sleep(1.5)
            with pytest.raises((ConnectionError, IncompleteRead, TypeError)):
                stalled.until("end")
        with server.stream(last_id=stalled.last_id) as again:
            assert again.until("end")[-2]["truncated"]


def test_settings_that_cannot_be_read_pause_capture(home):
    with serving(home) as server:
        server.catch_up()
        home.configure("[history]\nenabled = no")
        claude(home.claude, 1, [prompt(1, MARKER)])
        time.sleep(1)
        assert server.listed("archived=true") == {}
        assert "paused" in server.log


def test_history_can_be_turned_off_and_everything_says_so(home, fleet):
    path = claude(home.claude, 1, [prompt(1, "before")])
    with serving(home, "--store", home.store) as server:
        server.catch_up()
        home.configure("[history]\nenabled = false")
        say(path, 2, MARKER)
        time.sleep(1)
        assert server.get("/v1/status")["capturing"] is False
        assert server.get(f"/v1/search?q={MARKER}")["hits"] == []
    with serving(home) as server:
        assert server.get("/v1/sessions?archived=true")["archive"]["enabled"] is False
        wait_until(lambda: "history.enabled is false" in server.log)
        for command in (["sessions"], ["search", MARKER], ["cost"], ["new", "--", "sleep", "600"]):
            assert "history.enabled is false" in home.run(*command).err
        fleet.alter(1, agent="claude", session_id=uuid(1), transcript=str(path))
        fleet.run("stop", 1)
        assert home.hits(MARKER) == []
        assert "history.enabled is false" in home.run("sync").err
        assert home.hits(MARKER)
        home.configure("")
        say(path, 90, "quince")
        wait_until(lambda: server.get("/v1/search?q=quince")["hits"])


@pytest.mark.parametrize("off", [None, "flag", "setting"])
def test_the_sweep_and_retention_run_on_a_timer_without_tmux(home, fleet, monkeypatch, off):
    claude(home.claude, 1, turns(1, 1))
    fleet.new()
    fleet.run("decommission", 1)
    settings = "[history]\nretention_days = 1\n[runs]\nretention = '0'\nconfirm_after = '0'\n"
    home.configure(f"{settings}[server]\nsweep_every = '100ms'\n" + ("sweep = false" if off == "setting" else ""))
    with monkeypatch.context() as patch, ExitStack() as stack:
        patch.setenv("PATH", "")
        server = stack.enter_context(serving(home, *(["--no-sweep"] if off == "flag" else []))).catch_up()
        time.sleep(1) if off else wait_until(
            lambda: "evicted runs: 1" in server.log and "Retention erased 1" in server.log
        )
        assert len(server.get("/v1/runs?all=true")["runs"]) == bool(off)
        assert len(server.listed("archived=true")) == bool(off)


@pytest.mark.usefixtures("on_each_backend")
def test_a_store_has_one_server_until_that_one_exits_or_is_killed(home):
    with serving(home) as server:
        second = home.spawn("serve", "--port", 0)
        try:
            assert server.url in second.communicate(timeout=20)[1].decode()
            assert second.returncode == 3
        finally:
            second.kill()
        other = home.run("serve", "--port", server.port, "--store", home.path / "other.db", status=1)
        assert "--port" in other.err
    with serving(home) as server:
        assert server.get("/healthz") == {"status": "ok"}


def test_sigterm_finishes_what_is_under_way_and_takes_nothing_new(home):
    claude(home.claude, 1, turns(1, 1))
    with serving(home) as server, server.catch_up().stream() as stream, ThreadPoolExecutor() as pool:
        with closing(apsw.Connection(str(home.store))) as reader:
            reader.execute("BEGIN; SELECT count(*) FROM sessions").fetchall()
            erasing = pool.submit(server.delete, "/v1/sessions")
            assert stream.next()["type"] == "erased"
            stopping = pool.submit(server.stop)
            assert stream.frame() is None
            wait_until(lambda: not is_listening(server.port))
        assert erasing.result()["sessions"] == 1
        assert stopping.result() == 0


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_database_that_goes_away_is_a_503_and_nothing_is_lost(home, needs):
    needs("initdb")
    path = claude(home.claude, 1, [prompt(1, "before")])
    with Postgres() as database, serving(home, "--store", database.url) as server, server.catch_up().stream() as stream:
        database.stop(database.abrupt)
        say(path, 2, "meanwhile")
        server.get("/v1/sessions", 503)
        wait_until(lambda: "Cannot keep history" in server.log)
        database.start()
        assert stream.next()["text"] == "meanwhile"


def test_sync_names_the_day_of_the_agents_clean_up(home):
    claude(home.claude, 1, turns(1, 1))
    for settings, days in (({}, 30), ({"cleanupPeriodDays": 3}, 3), ({"cleanupPeriodDays": 99999}, None)):
        write(home.claude / "settings.json", json.dumps(settings).encode())
        said = home.run("sync").err
        day = time.strftime("%Y-%m-%d", time.localtime(time.time() + (days or 0) * 86_400))
        assert (f"before {day}" in said and "moorage service install" in said) if days else said == ""


def test_a_line_that_the_system_does_not_report_is_found_by_polling_the_active_files(home):
    """macOS is silent while an agent holds its file open. Linux is as silent about a write through another name."""
    path = claude(home.claude, 1, [prompt(1, "first")])
    other_name = home.path / "other-name"
    other_name.hardlink_to(path)
    with (
        serving(home, patches=NO_RESCAN) as server,
        server.catch_up().stream() as stream,
        other_name.open("ab") as file,
    ):
        file.write(claude_lines(1, [prompt(2, "unreported")]))
        file.flush()
        wait_until(lambda: server.listed("archived=true")[uuid(1)]["eventCount"] == 2)
        assert stream.next()["text"] == "unreported"
