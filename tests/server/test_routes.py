import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import apsw
import psutil
import pytest

import moorage
from tests.support.api import serving
from tests.support.home import append, wait_until
from tests.support.traces import MARKER, traces
from tests.support.transcripts import claude, claude_lines, prompt, turns, uuid

ONE = f"/v1/sessions/{uuid(1)}"
SAMPLE = "22222222-2222-4222-8222-222222222222"


@pytest.mark.usefixtures("on_each_backend")
def test_the_routes_answer_as_the_commands_do(home, fleet):
    home.add_samples()
    fleet.new()
    with serving(home) as server:
        server.catch_up()
        assert server.listed("archived=true") == home.sessions()
        assert list(server.listed("archived=true&subagents=false&agent=claude&project=shop")) == [
            each["id"] for each in home.json("sessions", "--agent", "claude")["sessions"]
        ]
        in_two_parts = server.get(f"/v1/sessions/{SAMPLE}") | server.get(f"/v1/sessions/{SAMPLE}/changes")
        assert in_two_parts == home.json("show", SAMPLE) | {"nextBefore": None}
        everything = home.json("show", SAMPLE, "--all")
        assert server.get(f"/v1/sessions/{SAMPLE}?bookkeeping=true")["totalEvents"] == everything["totalEvents"]
        assert server.get(f"/v1/sessions/{SAMPLE}/events/1") == everything["events"][0]
        for query, options in (
            ("tiny demo", []),
            ("在庫", []),
            ("# ", []),
            ("Reply \\d+:", ["--regex"]),
            ("(", ["--regex"]),
        ):
            found = server.get(f"/v1/search?q={quote(query)}&limit=5&regex={bool(options)}")
            assert found == home.json("search", "--limit", 5, *options, query)
            assert found["hits"]
        assert server.get("/v1/usage?by=model&since=2026-01-01") == home.json("cost", "--by", "model")
        assert server.get("/v1/runs") == home.json("ls")
        for missing in ("/v1/sessions/22222222", f"/v1/sessions/{SAMPLE}/events/9999", "/v1/nothing"):
            assert list(server.get(missing, 404)) == ["error"]


@pytest.mark.usefixtures("on_each_backend")
def test_the_list_has_resident_sessions_and_the_archive_has_the_rest(home, fleet):
    for number in range(1, 5):
        at = {"timestamp": time.time() - 3600} if number == 2 else {}
        touched = claude(home.claude, number, [prompt(number, "words", **at)])
    fleet.new()
    fleet.alter(1, agent="claude", session_id=uuid(3))
    home.configure("[history]\nretention_days = 9000\nmax_bytes = '2GB'")
    with serving(home) as server:
        assert set(server.catch_up().listed()) == {uuid(2), uuid(3)}
        assert "archive" not in server.get("/v1/sessions")
        append(touched, claude_lines(4, turns(11, 1)))  # whose times are months ago
        wait_until(lambda: set(server.listed()) == {uuid(2), uuid(3), uuid(4)})
        archived = {name for name, session in server.listed("archived=true").items() if not session["resident"]}
        archive = server.get("/v1/sessions?archived=true")["archive"]
        assert archived == {uuid(1)}
        assert archive["bytes"] > 0
        assert archive["maxBytes"] == 2 * 10**9
        assert archive["retentionDays"] == 9000
        preview = server.get("/v1/erasure")
        assert preview["sessions"] == 4
        assert preview["archivedSessions"] == 1
        assert server.delete("/v1/sessions") == preview
        assert server.listed("archived=true") == {}


@pytest.mark.usefixtures("on_each_backend")
def test_the_list_pages_through_sessions_with_equal_timestamps(home):
    with moorage.open(home.store, clock=lambda: 1e9) as store:
        names = {store.create(f"a/b {number}?é").id for number in range(7)}
    with serving(home) as server:
        seen, page = [], {"nextCursor": ""}
        while (cursor := page["nextCursor"]) is not None:
            page = server.get("/v1/sessions?archived=true&limit=3" + (f"&cursor={cursor}" if cursor else ""))
            seen += [session["id"] for session in page["sessions"]]
        assert sorted(seen) == sorted(names)
        assert server.get(f"/v1/sessions/{quote(seen[0], safe='')}")["session"]["id"] == seen[0]


@pytest.mark.usefixtures("on_each_backend")
def test_a_session_pages_with_no_gap_or_repeat_across_restarts_while_it_grows(home):
    path, seen, before = claude(home.claude, 1, turns(1, 650)), [], ""
    for round in range(3):
        with serving(home) as server:
            page = server.catch_up().get(ONE + before)
            assert len(page["events"]) == (300 if round == 2 else 500)
            assert page["totalEvents"] == 1300 + 2 * round
            seen, before = page["events"] + seen, f"?before={page['nextBefore']}"
            append(path, claude_lines(1, turns(2001 + 2 * round, 1)))
    assert [event["seq"] for event in seen] == list(range(1, 1301))
    assert page["oldestSeq"] == 1
    assert before == "?before=None"


@pytest.mark.usefixtures("on_each_backend")
def test_a_provisional_id_gives_way_to_the_real_one(home):
    with serving(home) as server, moorage.open(home.store) as store, server.stream("session=draft") as stream:
        session = store.create("draft", title="Kept")
        session.append("first", usage={"model": "m", "output": 7})
        session.set("n", 1)
        session.fork(id="child")
        store.create("taken")
        with pytest.raises(moorage.AlreadyExists):
            session.take_id("taken")
        session.take_id("real")
        store.get_or_create("draft").append("second")  # a writer that has not heard of it
        assert session.id == "real"
        assert store.get("real").get("n") == 1
        assert store.get("child").parent_id == "real"
        assert stream.until("second")[-1]["sessionId"] == "real"
        page = server.get("/v1/sessions/real")
        assert page == server.get("/v1/sessions/draft")
        assert [each["text"] for each in page["events"]] == ["first", "second"]
        assert page["session"]["totalTokens"] == 7
        assert set(server.listed()) == {"real", "child", "taken"}
        server.delete("/v1/sessions/real?keepShared=true")
        assert stream.next()["type"] == "erased"
        assert store.create("draft").append("again").seq > 4


def test_an_id_that_two_users_have_is_not_guessed(home):
    with moorage.open() as store:
        for user in ("ann", "bob"):
            store.for_user(user).create("s1")
    with serving(home) as server:
        server.delete("/v1/sessions/s1", 409)
        assert server.delete("/v1/sessions/s1?user=ann")["sessions"] == 1
        assert server.get("/v1/sessions/s1")["session"]["user"] == "bob"


@pytest.mark.usefixtures("on_each_backend")
def test_delete_refuses_what_a_fork_shares_and_leaves_no_trace_while_the_server_runs(home):
    for number in (1, 2, 3):
        claude(home.claude, number, [prompt(1, MARKER), *turns(number * 10, 1)])
    with serving(home) as server:
        assert server.catch_up().get(f"/v1/search?q={MARKER}")["hits"]
        assert server.get(f"/v1/erasure?session={uuid(1)}")["sharedWith"] == [uuid(2), uuid(3)]
        assert uuid(2) in server.delete(ONE, 409)["error"]
        assert server.delete(f"{ONE}?keepShared=true")["sessions"] == 1
        assert server.delete(f"/v1/sessions/{uuid(2)}?also={uuid(3)}")["sessions"] == 2
        assert traces(home) == []
        server.delete(ONE, 404)


def test_a_scrub_that_waits_too_long_is_a_500_with_the_true_counts_and_blocks_nothing(home):
    claude(home.claude, 1, [prompt(1, MARKER)])
    home.configure("[server]\nsweep_every = '200ms'")
    with serving(home, patches={"store.scrub:READER_SECONDS": "3"}) as server, ThreadPoolExecutor() as pool:
        server.catch_up()
        with closing(apsw.Connection(str(home.store))) as reader:
            reader.execute("BEGIN; SELECT count(*) FROM sessions").fetchall()
            erasing = pool.submit(server.delete, ONE, 500)
            wait_until(lambda: not server.listed("archived=true"))
            assert not erasing.done()
            assert erasing.result()["sessions"] == 1
            assert "reading" in erasing.result()["archiveError"]
        wait_until(lambda: not traces(home))


def test_input_past_a_limit_gets_a_4xx_that_names_it(home):
    paths = [
        *(f"{ONE}?{query}" for query in ("limit=2001", "limit=0", "limit=x", "before=-1", "before=" + "9" * 30)),
        *(f"/v1/sessions?{query}" for query in ("limit=1&limit=2", "cursor=1", "archived=maybe", "since=soon")),
        *(f"/v1/search?{query}" for query in ("", "q=a&limit=2001", "q=" + "a." * 2000, "q=" + "a" * 20_000)),
        *("/v1/usage?by=colour", "/v1/usage?agent=nobody", "/v1/usage?user=%00", "/v1/sessions/%00", f"{ONE}/events/x"),
    ]
    with serving(home) as server:
        for path in paths:
            assert list(server.get(path, 414 if len(path) > 9000 else 400)) == ["error"]
        for last_id in ("x", "-1", "1.2.3", "9" * 40):
            assert server.ask("GET", "/v1/events", {"Last-Event-ID": last_id}).status == 400


def test_a_runaway_regex_is_stopped_and_blocks_nothing(home):
    claude(home.claude, 1, [prompt(1, "a" * 60)])
    path = f"/v1/search?regex=true&q={quote('(a|aa)+b')}"
    with serving(home, patches={"server.regex_search:SECONDS": "3"}) as server, ThreadPoolExecutor() as pool:
        server.catch_up()
        stuck = [pool.submit(server.get, path, 422) for _ in range(2)]
        wait_until(lambda: len(psutil.Process(server.process.pid).children()) == 2)
        server.get(path, 429)
        assert server.get(ONE)["events"]
        assert all("took over" in each.result()["error"] for each in stuck)
        assert psutil.Process(server.process.pid).children() == []


@pytest.mark.usefixtures("on_each_backend")
def test_schemathesis_finds_no_500_and_no_answer_that_the_document_does_not_describe(home):
    home.add_samples()
    (home.path / "schemathesis.toml").write_text(
        f'[dictionaries.ids]\nvalues = ["{SAMPLE}", "a81817f855d8f1ae8"]\n'
        '[parameters]\n"path.id" = { dictionary = "ids", probability = 0.5 }\n'
    )
    with serving(home, patches={"server.regex_search:SECONDS": "0.001"}) as server:
        server.catch_up()
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "-c", checks]
        command += ["-H", f"Authorization: Bearer {server.token}", "-n", "12", "--seed", "1", "--no-color"]
        # The stream never ends, erasing would leave nothing to read, and this token may not POST.
        for selection in (
            ["--exclude-path", "/v1/events", "--include-method", "GET"],
            ["--include-method", "DELETE"],
        ):
            environment = {"HOME": str(home.path), "PATH": os.defpath, "LANG": "C.UTF-8"}
            done = subprocess.run(
                [*command, *selection], cwd=home.path, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr
            assert " passed" in done.stdout, done.stdout + done.stderr
        assert server.listed("archived=true") == {}
